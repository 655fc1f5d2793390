package interop;

import static interop.Views.LONG;
import static interop.Views.SHORT;
import static interop.Views.bodies;
import static interop.Views.counted;
import static interop.Views.next;
import static interop.Views.receive;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The gRPC consumer that receives and acknowledges by itself. */
final class SimpleConsuming {
    private SimpleConsuming() {}

    @Scenario
    static void messageArrivesWhole(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        long start = System.currentTimeMillis();
        String id = clients.send("訂單", message -> message.setTag("paid").setKeys("a", "b").addProperty("size", "3"));
        SimpleConsumer consumer = clients.simpleConsumer();
        MessageView message = next(consumer);

        Check.equal("delivery", "訂單 1", counted(message));
        Check.equal("id", id, message.getMessageId().toString());
        Check.equal("topic", f.topic, message.getTopic());
        Check.equal("tag", Optional.of("paid"), message.getTag());
        Check.equal("keys", List.of("a", "b"), Views.keys(message));
        Check.equal("properties", Map.of("size", "3"), message.getProperties());
        Check.atLeast("its birth", start, message.getBornTimestamp());
        Check.atLeast("the present", message.getBornTimestamp(), System.currentTimeMillis());
        Check.that(!message.getBornHost().isEmpty(), "it names the host that it came from");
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

        MessageView again = next(consumer);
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
            MessageView message = next(consumer);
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
    static void receiveWaitsAndIsEmptyOrWokenByASend(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 2);
        clients.producer();
        SimpleConsumer consumer = clients.simpleConsumer();
        long start = System.currentTimeMillis();
        Check.equal("messages in an empty topic", List.of(), consumer.receive(32, LONG));
        Check.atLeast("the wait", GrpcClients.POLL.toMillis() - 1000, System.currentTimeMillis() - start);

        SimpleConsumer patient = clients.simpleConsumer(builder -> builder.setAwaitDuration(Duration.ofSeconds(20)));
        CompletableFuture<List<MessageView>> waiting = patient.receiveAsync(32, LONG);
        // Nothing shows a client that its receive is held. A send that overtakes it is found all the same.
        Thread.sleep(500);
        clients.send("awaited");
        Check.equal("messages", List.of("awaited"), bodies(waiting.get(15, TimeUnit.SECONDS)));
    }

    @Scenario
    static void asynchronousCallsDoTheSame(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("acknowledged");
        clients.send("released");
        clients.awaitStored("acknowledged", "released");
        SimpleConsumer consumer = clients.simpleConsumer();
        List<MessageView> received = consumer.receiveAsync(32, LONG).get();
        Check.equal("messages", List.of("acknowledged", "released"), bodies(received));

        // The first would return before the second, if its ack did not work with the receipt that the change gave.
        consumer.changeInvisibleDurationAsync(received.get(0), SHORT).get();
        consumer.ackAsync(received.get(0)).get();
        consumer.changeInvisibleDurationAsync(received.get(1), SHORT.plusSeconds(1)).get();
        Check.equal("redelivery", "released 2", counted(next(consumer)));
    }

    @Scenario
    static void orderedGroupGetsNothingMoreUntilItAcknowledges(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        for (String body : List.of("first", "second")) {
            clients.send(body, message -> message.setMessageGroup("a"));
        }
        SimpleConsumer consumer = clients.simpleConsumer();
        MessageView first = next(consumer);
        Check.equal("delivery", "first 1", counted(first));
        Check.equal("message group", Optional.of("a"), first.getMessageGroup());
        Check.equal("messages before the ack", List.of(), bodies(consumer.receive(1, LONG)));

        consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));
        MessageView again = next(consumer);
        Check.equal("redelivery", "first 2", counted(again));
        consumer.ack(again);
        Check.equal("delivery after the ack", "second 1", counted(next(consumer)));
    }

    @Scenario
    static void subscriptionsChangeWhileItRuns(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        String other = f.topic + "_other";
        f.createTopic(other, 1);
        clients.send("here");
        clients.send("there", message -> message.setTopic(other));
        SimpleConsumer consumer = clients.simpleConsumer();
        Check.equal("delivery", "here 1", counted(next(consumer)));

        MessageView message = next(consumer.subscribe(other, FilterExpression.SUB_ALL).unsubscribe(f.topic));
        Check.equal("delivery", "there 1", counted(message));
        Check.equal("topic", other, message.getTopic());
    }
}
