package interop;

import static interop.AccessPoint.SHORTEST_INVISIBILITY;
import static interop.AccessPoint.text;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toSet;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.producer.RecallMessageHandle;

/**
 * A cluster of Sprocket's broker and Apache's, through Sprocket's endpoint. It is run as {@link Main} is. The
 * properties {@code interop.endpoint} and {@code interop.proxy} name that endpoint and Apache's proxy.
 */
public final class MixedBrokers {
    private static final Set<String> BOTH = Set.of("apache", "sprocket");
    /** One for each queue of the two brokers. */
    private static final int ROUND = 2 * Masters.QUEUES;
    private static final int RETRIES = 1;
    private static final Duration LONG = Duration.ofMinutes(10);

    private final Fixture f;
    private final Masters masters;
    private final AccessPoint clients;

    private MixedBrokers(Fixture f, String topicType) throws Exception {
        this.f = f;
        masters = new Masters(f);
        masters.createTopic(f.topic, topicType);
        masters.createGroup(f.group, topicType.equals("FIFO"), RETRIES);
        clients = new AccessPoint(System.getProperty("interop.endpoint"), f.topic);
    }

    public static void main(String[] args) throws InterruptedException {
        Main.run(List.of(MixedBrokers.class), args);
    }

    @Scenario
    static void messagesArriveWhole(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "NORMAL");
        Producer producer = cluster.clients.producer().build();
        List<String> bodies = Messages.numbered("訂單", ROUND);
        List<String> sent = new ArrayList<>();
        for (String body : bodies) {
            var message = cluster.clients.message(body).setTag("paid").setKeys("key").addProperty("size", "3");
            sent.add(producer.send(message.build()).getMessageId() + " " + body + " paid [key] 3");
        }
        Check.equal("stored", sorted(sent), sorted(cluster.awaitOnBoth(f.topic, bodies).stream()
            .map(it -> "%s %s %s [%s] %s".formatted(MessageClientIDSetter.getUniqID(it), Messages.body(it),
                it.getTags(), it.getKeys(), it.getProperty("size")))
            .toList()));
        List<String> deliveries = cluster.consume(ConsumeResult.SUCCESS, it -> "%s %s %s %s %s".formatted(
            it.getMessageId(), text(it), it.getTag().orElse(""), it.getKeys(), it.getProperties().get("size")));
        Check.becomes("deliveries", sorted(sent), () -> sorted(deliveries));
    }

    @Scenario
    static void messageGroupsKeepTheirOrderAndTheProxysQueues(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "FIFO");
        Producer sprocket = cluster.clients.producer().build();
        Producer proxy = new AccessPoint(System.getProperty("interop.proxy"), f.topic).producer().build();
        // Java's hash code is of UTF-16, and negative for some of these.
        List<String> groups = join(Messages.numbered("order", 16), Messages.numbered("訂單𝄞", 16));
        List<String> bodies = new ArrayList<>();
        for (Producer producer : List.of(sprocket, proxy, sprocket)) {
            for (String group : groups) {
                String body = group + " " + bodies.size();
                producer.send(cluster.clients.message(body).setMessageGroup(group).build());
                bodies.add(body);
            }
        }
        Map<String, Set<String>> queues = cluster.awaitOnBoth(f.topic, bodies).stream().collect(groupingBy(
            it -> firstWord(Messages.body(it)), mapping(it -> it.getBrokerName() + " " + it.getQueueId(), toSet())));
        queues.values().removeIf(used -> used.size() == 1);
        Check.equal("message groups in several queues", Map.of(), queues);

        List<String> deliveries = cluster.consume(ConsumeResult.SUCCESS, AccessPoint::text);
        Check.becomes("deliveries", byFirstWord(bodies), () -> byFirstWord(deliveries));
    }

    @Scenario
    static void delayedMessagesArriveUnlessRecalled(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "DELAY");
        Producer producer = cluster.clients.producer().build();
        // Apache's timers keep whole seconds.
        long due = (System.currentTimeMillis() / 1000 + 20) * 1000;
        Set<String> recalledFrom = new HashSet<>();
        for (String body : Messages.numbered("recalled", ROUND)) {
            // Before the others, so that it would show among them.
            var receipt = producer.send(cluster.clients.message(body).setDeliveryTimestamp(due - 2000).build());
            String handle = receipt.getRecallHandle();
            Check.equal("recalled id", receipt.getMessageId(), producer.recallMessage(f.topic, handle).getMessageId());
            recalledFrom.add(((RecallMessageHandle.HandleV1) RecallMessageHandle.decodeHandle(handle)).getBrokerName());
        }
        Check.equal("the brokers of the recalled messages", BOTH, recalledFrom);
        List<String> kept = Messages.numbered("kept", ROUND);
        for (String body : kept) {
            producer.send(cluster.clients.message(body).setDeliveryTimestamp(due).build());
        }
        List<String> deliveries =
            cluster.consume(ConsumeResult.SUCCESS, it -> text(it) + (System.currentTimeMillis() < due ? " early" : ""));
        Check.becomes("deliveries", kept, () -> sorted(deliveries));
        cluster.awaitOnBoth(f.topic, kept);
    }

    @Scenario
    static void transactionsAreDecidedOrCheckedBack(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "TRANSACTION");
        // It contradicts the producer, so a decision that did not reach its broker shows.
        Producer producer = cluster.clients.producer()
            .setTransactionChecker(
                it -> text(it).startsWith("committed") ? TransactionResolution.ROLLBACK : TransactionResolution.COMMIT)
            .build();
        // Brokers check the oldest first.
        for (String fate : List.of("rolled-back", "committed", "undecided")) {
            for (String body : Messages.numbered(fate, ROUND)) {
                Transaction transaction = producer.beginTransaction();
                producer.send(cluster.clients.message(body).build(), transaction);
                if (fate.equals("committed")) {
                    transaction.commit();
                } else if (fate.equals("rolled-back")) {
                    transaction.rollback();
                }
            }
        }
        List<String> expected = join(Messages.numbered("committed", ROUND), Messages.numbered("undecided", ROUND));
        cluster.awaitOnBoth(f.topic, expected);
        List<String> deliveries = cluster.consume(ConsumeResult.SUCCESS, AccessPoint::text);
        Check.becomes("deliveries", expected, () -> sorted(deliveries));
    }

    @Scenario
    static void shortenedInvisibilityBringsMessagesBack(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "NORMAL");
        List<String> bodies = cluster.sendRounds("shortened");
        SimpleConsumer consumer = cluster.clients.simpleConsumer(f.group);
        for (MessageView message : receive(consumer, attempts(bodies, 1))) {
            consumer.changeInvisibleDuration(message, Duration.ofSeconds(1));
        }
        for (MessageView message : receive(consumer, attempts(bodies, 2))) {
            consumer.ack(message);
        }
    }

    @Scenario
    static void acknowledgedAndExtendedMessagesStayAway(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "NORMAL");
        List<String> bodies = cluster.sendRounds("acknowledged", "extended", "left");
        SimpleConsumer consumer = cluster.clients.simpleConsumer(f.group);
        List<String> expected = sorted(join(attempts(bodies, 1), attempts(Messages.numbered("left", ROUND), 2)));
        List<String> deliveries = new ArrayList<>();
        Check.Action receiveOnce = () -> {
            for (MessageView message : consumer.receive(32, SHORTEST_INVISIBILITY)) {
                deliveries.add(counted(message));
                if (text(message).startsWith("extended")) {
                    consumer.changeInvisibleDuration(message, LONG);
                } else if (text(message).startsWith("acknowledged") || message.getDeliveryAttempt() > 1) {
                    consumer.ack(message);
                }
            }
        };
        repeatUntil(receiveOnce, deliveries, expected.size());
        // The consumer asks the brokers in turn, and neither may have more.
        receiveOnce.run();
        receiveOnce.run();
        Check.equal("deliveries", expected, sorted(deliveries));
    }

    @Scenario
    static void hopelessMessagesBecomeDeadLetters(Fixture f) throws Exception {
        MixedBrokers cluster = new MixedBrokers(f, "NORMAL");
        List<String> bodies = cluster.sendRounds("poison");
        List<String> deliveries = cluster.consume(ConsumeResult.FAILURE, MixedBrokers::counted);
        cluster.awaitOnBoth(MixAll.getDLQTopic(f.group), bodies);
        Check.equal("deliveries", sorted(join(attempts(bodies, 1), attempts(bodies, 2))), sorted(deliveries));
    }

    /** Sends a round of numbered bodies for each prefix, and returns them once they are stored. */
    private List<String> sendRounds(String... prefixes) throws Exception {
        Producer producer = clients.producer().build();
        List<String> bodies = Stream.of(prefixes).flatMap(prefix -> Messages.numbered(prefix, ROUND).stream()).toList();
        for (String body : bodies) {
            producer.send(clients.message(body).build());
        }
        awaitOnBoth(f.topic, bodies);
        return bodies;
    }

    /** Until the topic holds exactly these. Of the bodies that share a prefix, each broker must have some. */
    private List<MessageExt> awaitOnBoth(String topic, List<String> bodies) throws Exception {
        List<MessageExt> stored = Check.eventually(() -> {
            List<MessageExt> found = masters.read(topic);
            Check.equal("the messages in " + topic, sorted(bodies), sorted(Messages.bodies(found)));
            return found;
        });
        stored.stream()
            .collect(groupingBy(it -> Messages.body(it).split("-")[0], mapping(MessageExt::getBrokerName, toSet())))
            .forEach((prefix, brokers) -> Check.equal("the brokers with " + prefix + " in " + topic, BOTH, brokers));
        return stored;
    }

    /** Starts a push consumer, and returns the list in which it notes each delivery. */
    private List<String> consume(ConsumeResult result, Function<MessageView, String> note) throws Exception {
        List<String> notes = new CopyOnWriteArrayList<>();
        clients.startPushConsumer(f.group, message -> {
            notes.add(note.apply(message));
            return result;
        });
        return notes;
    }

    private static List<MessageView> receive(SimpleConsumer consumer, List<String> expected) throws Exception {
        List<MessageView> received = new ArrayList<>();
        repeatUntil(() -> received.addAll(consumer.receive(32, LONG)), received, expected.size());
        Check.equal("deliveries", expected, sorted(received.stream().map(MixedBrokers::counted).toList()));
        return received;
    }

    /** Until the list is that long, or patience ends. Unlike {@link Check#soon} it lets no failed call pass. */
    private static void repeatUntil(Check.Action step, List<?> list, int size) throws Exception {
        long deadline = System.currentTimeMillis() + Check.PATIENCE_MILLIS;
        while (list.size() < size && System.currentTimeMillis() < deadline) {
            step.run();
        }
    }

    private static String counted(MessageView message) {
        return text(message) + " " + message.getDeliveryAttempt();
    }

    private static List<String> attempts(List<String> bodies, int attempt) {
        return bodies.stream().map(body -> body + " " + attempt).toList();
    }

    private static Map<String, List<String>> byFirstWord(List<String> bodies) {
        return bodies.stream().collect(groupingBy(MixedBrokers::firstWord));
    }

    private static String firstWord(String body) {
        return body.split(" ")[0];
    }

    private static List<String> join(List<String> first, List<String> second) {
        return Stream.concat(first.stream(), second.stream()).toList();
    }

    private static List<String> sorted(List<String> texts) {
        return texts.stream().sorted().toList();
    }
}
