package interop;

import static interop.GrpcClients.counted;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The gRPC consumer that receives and acknowledges by itself. */
final class SimpleConsuming {
    /** The least that a receive may ask for. */
    private static final Duration SHORT = Duration.ofSeconds(10);
    private static final Duration LONG = Duration.ofMinutes(10);

    private SimpleConsuming() {}

    @Scenario
    static void messageArrivesWhole(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        String id = clients.send("訂單", message -> message.setTag("paid").setKeys("a", "b").addProperty("size", "3"));
        SimpleConsumer consumer = clients.simpleConsumer();
        MessageView message = receive(consumer, 1, LONG).get(0);

        Check.equal("delivery", "訂單 1", counted(message));
        Check.equal("id", id, message.getMessageId().toString());
        Check.equal("topic", f.topic, message.getTopic());
        Check.equal("tag", Optional.of("paid"), message.getTag());
        Check.equal("keys", List.of("a", "b"), message.getKeys().stream().sorted().toList());
        Check.equal("properties", Map.of("size", "3"), message.getProperties());
        consumer.ack(message);
        Check.becomes("committed offset", 1L, () -> f.committedOffset(0));
    }

    @Scenario
    static void onlyTheUnacknowledgedMessageReturns(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        for (String body : List.of("acknowledged", "extended", "left")) {
            clients.send(body);
        }
        SimpleConsumer consumer = clients.simpleConsumer();
        long start = System.currentTimeMillis();
        List<MessageView> received = receive(consumer, 3, SHORT);
        consumer.ack(received.get(0));
        consumer.changeInvisibleDuration(received.get(1), LONG);

        MessageView again = receive(consumer, 1, LONG).get(0);
        Check.equal("redelivery", "left 2", counted(again));
        Check.atLeast("the wait", SHORT.toMillis(), System.currentTimeMillis() - start);
        Check.equal("further messages", List.of(), consumer.receive(32, LONG));
        consumer.ack(again);
        consumer.ack(received.get(1));
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));
    }

    @Scenario
    static void attemptsAreCountedUpToADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("poison");
        SimpleConsumer consumer = clients.simpleConsumer();
        long due = 0;
        for (int attempt = 1; attempt <= GrpcClients.RETRIES + 1; attempt++) {
            MessageView message = receive(consumer, 1, LONG).get(0);
            Check.equal("delivery", "poison " + attempt, counted(message));
            Check.atLeast("its time", due, System.currentTimeMillis());
            due = System.currentTimeMillis() + 1000;
            consumer.changeInvisibleDuration(message, Duration.ofSeconds(1));
        }
        // A dead letter is made during a receive.
        List<MessageView> further = new ArrayList<>();
        Check.becomes("dead letters", List.of("poison"), () -> {
            further.addAll(consumer.receive(1, LONG));
            return clients.deadLetters();
        });
        Check.equal("further deliveries", List.of(), further);
    }

    @Scenario
    static void highestPriorityComesFirst(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "PRIORITY", 3);
        for (int priority : List.of(0, 2, 1)) {
            clients.send("level-" + priority, message -> message.setPriority(priority));
            f.read(f.queue(priority), 1);
        }
        SimpleConsumer consumer = clients.simpleConsumer();
        for (int priority : List.of(2, 1, 0)) {
            MessageView message = receive(consumer, 1, LONG).get(0);
            Check.equal("delivery", "level-" + priority + " 1", counted(message));
            Check.equal("priority", Optional.of(priority), message.getPriority());
            consumer.ack(message);
        }
    }

    private static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws Exception {
        List<MessageView> received = new ArrayList<>();
        Check.becomes("received messages", count, () -> {
            received.addAll(consumer.receive(count - received.size(), invisible));
            return received.size();
        });
        return received;
    }
}
