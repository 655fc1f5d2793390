package interop;

import java.util.List;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;

/** How a gRPC client gets started. */
final class Connecting {
    private Connecting() {}

    @Scenario
    static void untouchedClientsSendAndReceive(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        // The first connection of a JVM loads so many classes that it can miss the default timeout.
        clients.producer();
        ClientConfiguration untouched = clients.defaults().build();
        SimpleConsumer consumer = clients.simpleConsumer(builder -> builder.setClientConfiguration(untouched));
        // The server has to end its wait before the client's deadline, which is only 3 s later.
        Check.equal("messages in an empty topic", List.of(), consumer.receive(1, Views.LONG));
        roundTrip(clients, untouched);
    }

    @Scenario
    static void plainTextWorksOnTheSamePort(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        roundTrip(clients, clients.patient().enableSsl(false).build());
    }

    @Scenario
    static void remotingPortOfTheBrokerTakesGrpcToo(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        roundTrip(clients, clients.patient().setEndpoints(f.brokerAddress()).build());
    }

    @Scenario
    static void unknownGroupIsCreated(Fixture f) throws Exception {
        Generation.createTypedTopic(f, "NORMAL", 1);
        GrpcClients clients = new GrpcClients(f);
        clients.send("hello");
        Check.equal("delivery", "hello 1", Views.counted(Views.next(clients.simpleConsumer())));
        // A listing can miss a group while others are being created.
        Check.soon(() -> Check.that(
            f.admin().getAllSubscriptionGroup(f.brokerAddress(), Fixture.TIMEOUT_MILLIS)
                .getSubscriptionGroupTable().containsKey(f.group),
            "the broker lists the group"));
    }

    @Scenario
    static void consumerShowsInMqadmin(Fixture f) throws Exception {
        PushConsumer consumer = new GrpcClients(f, "NORMAL", 1).pushConsumer(new Deliveries());
        Check.soon(() -> Mqadmin.run(f, "consumerConnection -g %s", f.group).row("JAVA").row(f.topic, "*"));
        Check.soon(() -> Mqadmin.run(f, "consumerStatus -g %s", f.group).has("Rebalance OK"));
        consumer.close();
        Check.soon(() -> Mqadmin.attempt(f, "consumerConnection -g %s", f.group).has("not online"));
    }

    private static void roundTrip(GrpcClients clients, ClientConfiguration configuration) throws Exception {
        Deliveries deliveries = new Deliveries();
        clients.pushConsumer(deliveries, builder -> builder.setClientConfiguration(configuration));
        Producer producer =
            clients.closing(GrpcClients.PROVIDER.newProducerBuilder().setClientConfiguration(configuration).build());
        producer.send(clients.message("hello").build());
        deliveries.awaitExactly(List.of("hello 1"));
    }
}
