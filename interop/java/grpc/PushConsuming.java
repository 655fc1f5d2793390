package interop;

import static interop.Views.body;
import static interop.Views.counted;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The gRPC consumer with a listener. */
final class PushConsuming {
    private PushConsuming() {}

    @Scenario
    static void failedMessageIsRetried(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 2);
        List<String> expected = new ArrayList<>(List.of("m-3 2"));
        Deliveries deliveries = consume(clients, message -> counted(message).equals("m-3 1"));
        for (String body : Messages.numbered("m", 8)) {
            clients.send(body);
            expected.add(body + " 1");
        }
        deliveries.awaitExactly(expected);
        Check.becomes("committed offsets", 8L, () -> f.committedOffset(0) + f.committedOffset(1));
    }

    @Scenario
    static void hopelessMessageBecomesADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("poison");
        Deliveries deliveries = consume(clients, message -> true);
        Check.becomes("dead letters", List.of("poison"), clients::deadLetters);
        Check.equal("deliveries", List.of("poison 1", "poison 2", "poison 3"), deliveries.all());
        Check.becomes("committed offset", 1L, () -> f.committedOffset(0));
    }

    @Scenario
    static void messageGroupsKeepTheirOrderAcrossAFailure(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 2);
        Deliveries deliveries = consume(clients, message -> counted(message).equals("b-1 1"));
        for (int n = 0; n < 4; n++) {
            for (String group : List.of("a", "b", "c")) {
                clients.send(group + "-" + n, message -> message.setMessageGroup(group));
            }
        }
        Check.becomes("committed offsets", 12L, () -> f.committedOffset(0) + f.committedOffset(1));
        Check.equal("group a", List.of("a-0 1", "a-1 1", "a-2 1", "a-3 1"), deliveries.startingWith("a"));
        Check.equal("group b", List.of("b-0 1", "b-1 1", "b-1 2", "b-2 1", "b-3 1"), deliveries.startingWith("b"));
        Check.equal("group c", List.of("c-0 1", "c-1 1", "c-2 1", "c-3 1"), deliveries.startingWith("c"));
    }

    @Scenario
    static void messageGroupGoesOnAfterADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        for (String body : List.of("poison", "next")) {
            clients.send(body, message -> message.setMessageGroup("a"));
        }
        Deliveries deliveries = consume(clients, message -> body(message).equals("poison"));
        Check.becomes("dead letters", List.of("poison"), clients::deadLetters);
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));
        Check.equal("deliveries", List.of("poison 1", "poison 2", "poison 3", "next 1"), deliveries.all());
    }

    @Scenario
    static void retryWaitsForTheBackoffOfItsGroup(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        List<Long> times = new CopyOnWriteArrayList<>();
        consume(clients, message -> times.add(System.currentTimeMillis()) && message.getDeliveryAttempt() == 1);
        clients.send("flaky");
        Check.becomes("deliveries", 2, times::size);
        Check.atLeast("the wait", GrpcClients.BACKOFF_MILLIS, times.get(1) - times.get(0));
    }

    @Scenario
    static void membersGetEachMessageOnce(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 4);
        Deliveries deliveries = consume(clients, message -> false);
        clients.pushConsumer(deliveries);
        List<String> expected = new ArrayList<>();
        for (String body : Messages.numbered("m", 100)) {
            clients.send(body);
            expected.add(body + " 1");
        }
        deliveries.awaitExactly(expected);
    }

    @Scenario
    static void subscriptionIsAddedWhileItRuns(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        String other = f.topic + "_other";
        f.createTopic(other, 1);
        Deliveries deliveries = new Deliveries();
        PushConsumer consumer = clients.pushConsumer(deliveries);
        consumer.subscribe(other, FilterExpression.SUB_ALL);
        clients.send("here");
        clients.send("there", message -> message.setTopic(other));
        deliveries.awaitExactly(List.of("here 1", "there 1"));
    }

    private static Deliveries consume(GrpcClients clients, Predicate<MessageView> fails) throws Exception {
        Deliveries deliveries = new Deliveries(fails);
        clients.pushConsumer(deliveries);
        return deliveries;
    }
}
