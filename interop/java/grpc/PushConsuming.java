package interop;

import static interop.GrpcClients.body;
import static interop.GrpcClients.counted;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The gRPC consumer with a listener. */
final class PushConsuming {
    private PushConsuming() {}

    @Scenario
    static void failedMessageIsRetried(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 2);
        List<String> expected = new ArrayList<>(List.of("m-3 2"));
        List<String> deliveries = consume(clients, message -> counted(message).equals("m-3 1"));
        for (String body : Messages.numbered("m", 8)) {
            clients.send(body);
            expected.add(body + " 1");
        }
        Check.becomes("deliveries", sorted(expected), () -> sorted(deliveries));
        Check.becomes("committed offsets", 8L, () -> f.committedOffset(0) + f.committedOffset(1));
    }

    @Scenario
    static void hopelessMessageBecomesADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("poison");
        List<String> deliveries = consume(clients, message -> true);
        Check.becomes("dead letters", List.of("poison"), clients::deadLetters);
        Check.equal("deliveries", List.of("poison 1", "poison 2", "poison 3"), deliveries);
        Check.becomes("committed offset", 1L, () -> f.committedOffset(0));
    }

    @Scenario
    static void messageGroupsKeepTheirOrderAcrossAFailure(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 2);
        List<String> deliveries = consume(clients, message -> counted(message).equals("b-1 1"));
        for (int n = 0; n < 4; n++) {
            for (String group : List.of("a", "b", "c")) {
                clients.send(group + "-" + n, message -> message.setMessageGroup(group));
            }
        }
        Check.becomes("committed offsets", 12L, () -> f.committedOffset(0) + f.committedOffset(1));
        Check.equal("group a", List.of("a-0 1", "a-1 1", "a-2 1", "a-3 1"), ofGroup("a", deliveries));
        Check.equal("group b", List.of("b-0 1", "b-1 1", "b-1 2", "b-2 1", "b-3 1"), ofGroup("b", deliveries));
        Check.equal("group c", List.of("c-0 1", "c-1 1", "c-2 1", "c-3 1"), ofGroup("c", deliveries));
    }

    @Scenario
    static void messageGroupGoesOnAfterADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        for (String body : List.of("poison", "next")) {
            clients.send(body, message -> message.setMessageGroup("a"));
        }
        List<String> deliveries = consume(clients, message -> body(message).equals("poison"));
        Check.becomes("dead letters", List.of("poison"), clients::deadLetters);
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));
        Check.equal("deliveries", List.of("poison 1", "poison 2", "poison 3", "next 1"), deliveries);
    }

    /** Starts a consumer, and returns the list in which it notes each body and attempt. */
    private static List<String> consume(GrpcClients clients, Predicate<MessageView> fails) throws Exception {
        List<String> deliveries = new CopyOnWriteArrayList<>();
        clients.startPushConsumer(message -> {
            deliveries.add(counted(message));
            return fails.test(message) ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });
        return deliveries;
    }

    private static List<String> ofGroup(String group, List<String> deliveries) {
        return deliveries.stream().filter(delivery -> delivery.startsWith(group)).toList();
    }

    private static List<String> sorted(List<String> deliveries) {
        return deliveries.stream().sorted().toList();
    }
}
