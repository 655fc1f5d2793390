package interop;

import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Who is let in over gRPC. These need a server with accounts. */
final class Credentials {
    /** What {@link Account#LIMITED} may use. */
    private static final String INBOUND = "inbound-5";
    private static final String OUTBOUND = "outbound-5";
    private static final String GROUP = "limited-group";

    private Credentials() {}

    @Scenario
    static void wrongSecretIsRefused(Fixture f) throws Exception {
        cannotStart(f, Account.APPLICATION.withWrongKey());
    }

    @Scenario
    static void unknownAccountIsRefused(Fixture f) throws Exception {
        cannotStart(f, Account.named("stranger"));
    }

    @Scenario
    static void unsignedClientIsRefused(Fixture f) throws Exception {
        cannotStart(f, Account.NONE);
    }

    @Scenario
    static void deniedTopicIsRefused(Fixture f) throws Exception {
        cannotStart(f, Account.LIMITED);
    }

    @Scenario
    static void publisherMaySendOnlyWhereItIsAllowed(Fixture f) throws Exception {
        GrpcClients clients = limited(f);
        Producer producer = clients.closing(
            GrpcClients.PROVIDER.newProducerBuilder().setClientConfiguration(clients.patient().build()).build());
        producer.send(clients.message("allowed").setTopic(OUTBOUND).build());
        // It may see this topic's route, so it is the send itself that is refused.
        Refusal.of("a send to a topic for reading", () -> producer.send(clients.message("x").setTopic(INBOUND).build()))
            .hasCode(Refusal.UNAUTHORIZED);
    }

    @Scenario
    static void subscriberMayReceiveOnlyWhereItIsAllowed(Fixture f) throws Exception {
        GrpcClients clients = limited(f);
        SimpleConsumer consumer = clients.simpleConsumer(builder ->
            builder.setConsumerGroup(GROUP).setSubscriptionExpressions(GrpcClients.everythingIn(INBOUND)));
        // Every version of the client plays this on the one topic, and may get another's message.
        f.account = Account.APPLICATION;
        clients.send("allowed", message -> message.setTopic(INBOUND));
        Check.equal("message", "allowed", Views.body(Views.next(consumer)));

        consumer.subscribe(OUTBOUND, FilterExpression.SUB_ALL).unsubscribe(INBOUND);
        Refusal.of("a receive from a topic for writing", () -> consumer.receive(1, Views.LONG))
            .hasCode(Refusal.UNAUTHORIZED);
    }

    private static void cannotStart(Fixture f, Account account) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        f.account = account;
        Refusal.of("a producer", clients::producer).hasCode(Refusal.UNAUTHORIZED);
        Refusal.of("a simple consumer", clients::simpleConsumer).hasCode(Refusal.UNAUTHORIZED);
        Refusal.of("a push consumer", () -> clients.pushConsumer(new Deliveries())).hasCode(Refusal.UNAUTHORIZED);
    }

    private static GrpcClients limited(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        f.createTopic(INBOUND, 1);
        f.createTopic(OUTBOUND, 1);
        f.account = Account.LIMITED;
        return clients;
    }
}
