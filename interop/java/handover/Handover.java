package interop;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * One application that keeps running while its store goes from Apache to Sprocket and back, twice. The first
 * two brokers are stopped, and the next two killed.
 *
 * <p>{@code Handover NAMESRV} asks the harness to stop and start the broker, and at the end prints an empty object, or
 * one with a {@code failure}. The harness decides which server starts.
 */
public final class Handover implements TransactionListener {
    private static final int QUEUES = 2;
    private static final int MESSAGES_PER_STAGE = 120;
    /** The harness's delay levels. The last two are longer than Sprocket and Apache take to stop on a busy machine. */
    private static final long[] LEVEL_MILLIS = {1000, 15_000, 40_000};
    private static final int APACHE_KILLED_STAGE = 2;
    private static final int LAST_STAGE = 4;
    private static final boolean HAS_TIMERS = Generation.NUMBER == 5;

    private final Fixture f;
    private final String heldTopic;
    private final TransactionMQProducer transactions;
    /** The keys of the ordinary messages, by queue and in order. */
    private final List<List<String>> sent = List.of(new ArrayList<>(), new ArrayList<>());
    private final List<String> unconsumed = new ArrayList<>();
    /** The delayed, timed and transactional messages that must arrive, each with the earliest time that it may. */
    private final Map<String, Long> held = new TreeMap<>();
    /** Those of them that a broker delivered shortly before it was killed. */
    private final Set<String> mayRepeat = new TreeSet<>();
    private final List<Long> committed = new ArrayList<>();
    /** By the stage that is to recall them. */
    private final Map<Integer, List<String>> recallHandles = new TreeMap<>();
    private volatile int stage;

    private Handover(Fixture f) {
        this.f = f;
        heldTopic = f.topic + "_held";
        transactions = new TransactionMQProducer(f.group + "_transactions");
        transactions.setTransactionListener(this);
    }

    public static void main(String[] args) {
        Harness.claimStandardOutput();
        Handover handover = new Handover(new Fixture("handover", "both", args[0]));
        try {
            handover.play();
            Harness.print(Map.of());
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            Harness.print(Map.of("failure", "in stage " + handover.stage + ": " + failure));
        }
        Runtime.getRuntime().halt(0);
    }

    private void play() throws Exception {
        f.createTopic(QUEUES);
        f.createTopic(heldTopic, 1);
        f.awaitKnown(f.start(transactions));
        if (HAS_TIMERS) {
            // The harness looks for this one at the end.
            sendTimer("next week", System.currentTimeMillis() + 7 * 86_400_000L);
        }
        while (true) {
            f.createTopic(f.topic + "_" + stage, stage + 1);
            sendAndConsume();
            settleHeldMessages();
            checkEverything();
            if (stage == LAST_STAGE) {
                return;
            }
            changeBrokerWithWorkPending();
        }
    }

    /** The group gets exactly what it has not had, and leaves a backlog for the next stage. */
    private void sendAndConsume() throws Exception {
        sendOrdinary("early");
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer member = f.start(f.member(inbox));
        inbox.awaitExactly(unconsumed.stream().map(Handover::bodyOf).toList());
        unconsumed.clear();
        committed.clear();
        for (int queue = 0; queue < QUEUES; queue++) {
            int id = queue;
            committed.add((long) sent.get(id).size());
            Check.becomes("committed offset", committed.get(id), () -> f.committedOffset(id));
        }
        member.shutdown();
        sendOrdinary("late");
    }

    private void sendOrdinary(String name) throws Exception {
        for (int n = 0; n < MESSAGES_PER_STAGE / 2; n++) {
            String key = name + "-" + stage + "-" + n;
            Message message = f.message(bodyOf(key));
            message.setKeys(key);
            message.setTags(name);
            List<String> queue = sent.get(n % QUEUES);
            Check.equal("queue offset", (long) queue.size(), f.send(message, n % QUEUES).getQueueOffset());
            queue.add(key);
            unconsumed.add(key);
        }
    }

    /** Long enough for each stage to fill several log files, and too short to be compressed. */
    private static String bodyOf(String key) {
        return key + " ".repeat(3000);
    }

    /** Work that this broker finishes, and that no later one may do again. */
    private void settleHeldMessages() throws Exception {
        long now = System.currentTimeMillis();
        sendDelayed(expect("short delay", now + 1000), 1);
        sendInTransaction(expect("committed", now), COMMIT_MESSAGE);
        sendInTransaction("rolled back " + stage, ROLLBACK_MESSAGE);
        if (HAS_TIMERS) {
            sendTimer(expect("short timer", now + 1500), now + 1500);
            for (String handle : recallHandles.getOrDefault(stage, List.of())) {
                recall(handle);
            }
        }
    }

    private void changeBrokerWithWorkPending() throws Exception {
        if (stage == APACHE_KILLED_STAGE) {
            held.keySet().stream().filter(body -> body.contains("delay") || body.contains("timer"))
                .filter(body -> body.endsWith(body.startsWith("short") ? " " + stage : " " + (stage - 1)))
                .forEach(mayRepeat::add);
        }
        int level = stage == 0 ? 3 : 2;
        long due = System.currentTimeMillis() + LEVEL_MILLIS[level - 1];
        sendDelayed(expect("crossing delay", due), level);
        sendInTransaction(expect("undecided", 0), UNKNOW);
        if (HAS_TIMERS) {
            sendTimer(expect("crossing timer", due + 1500), due + 1500);
            // Due before that one, so it would be seen if it were delivered.
            recall(sendTimer("recalled " + stage, due));
            // The harness counts what is pending at the end. Apache puts a whole second into the slot before.
            long wholeSecond = due / 1000 * 1000 + 3_600_000;
            for (int by = stage + 1; by <= Math.min(stage + 2, LAST_STAGE); by++) {
                String handle = sendTimer("set in stage " + stage + " and recalled in " + by, wholeSecond);
                recallHandles.computeIfAbsent(by, unused -> new ArrayList<>()).add(handle);
            }
        }

        Harness.order(stage >= APACHE_KILLED_STAGE ? Harness.Broker.KILL : Harness.Broker.STOP);
        Check.that(System.currentTimeMillis() < due, "the broker has stopped before the delay is over");
        stage++;
        Harness.order(Harness.Broker.START);

        for (int queue = 0; queue < QUEUES; queue++) {
            int id = queue;
            Check.equal("offset after the change", committed.get(id), Check.eventually(() -> f.committedOffset(id)));
        }
        Check.soon(() -> f.producer().maxOffset(f.queue(0)));
    }

    private void checkEverything() throws Exception {
        // Sprocket keeps a checksum beside each tag's hash, which Apache's filter must not mind.
        List<String> late = sent.get(0).stream().filter(key -> key.startsWith("late")).map(Handover::bodyOf).toList();
        Check.soon(() -> Check.that(late.equals(Messages.bodies(f.readAll(f.queue(0), "late"))), "a tag filter works"));
        MessageQueue heldQueue = new MessageQueue(heldTopic, f.brokerName(), 0);
        Check.becomes("held messages", held.keySet(), () -> new TreeSet<>(Messages.bodies(f.readAll(heldQueue))));
        for (var copies : f.readAll(heldQueue).stream().collect(Collectors.groupingBy(Messages::body)).entrySet()) {
            String body = copies.getKey();
            Check.that(copies.getValue().size() == 1 || mayRepeat.contains(body), body + " arrives once");
            Check.atLeast("the arrival of " + body, held.get(body), copies.getValue().get(0).getStoreTimestamp());
        }
        for (int queue = 0; queue < QUEUES; queue++) {
            List<String> keys = sent.get(queue);
            List<MessageExt> stored = f.read(f.queue(queue), keys.size());
            Check.equal("bodies", keys.stream().map(Handover::bodyOf).toList(), Messages.bodies(stored));
            for (String key : keys) {
                Check.equal("found by key " + key, Set.of(bodyOf(key)), Set.copyOf(Lookups.byKey(f, f.topic, key)));
            }
        }
        for (int made = 0; made <= stage; made++) {
            String topic = f.topic + "_" + made;
            Check.becomes("queues of " + topic, made + 1, () -> f.routedQueues(topic));
        }
    }

    private String expect(String name, long notBefore) {
        held.put(name + " " + stage, notBefore);
        return name + " " + stage;
    }

    private void sendDelayed(String body, int level) throws Exception {
        Message message = Messages.of(heldTopic, body);
        message.setDelayTimeLevel(level);
        f.send(message);
    }

    /** Returns the handle that recalls it. */
    private String sendTimer(String body, long due) throws Exception {
        Message message = Messages.of(heldTopic, body);
        message.getProperties().put("TIMER_DELIVER_MS", Long.toString(due));
        return (String) optional(f.send(message), "getRecallHandle");
    }

    private void recall(String handle) throws Exception {
        optional(f.producer(), "recallMessage", heldTopic, handle);
    }

    /** Calls what only the 5.x client has. */
    private static Object optional(Object target, String method, String... arguments) throws Exception {
        Class<?>[] types = Arrays.stream(arguments).map(Object::getClass).toArray(Class<?>[]::new);
        return target.getClass().getMethod(method, types).invoke(target, (Object[]) arguments);
    }

    private void sendInTransaction(String body, LocalTransactionState decision) throws Exception {
        Fixture.stored(transactions.sendMessageInTransaction(Messages.of(heldTopic, body), decision));
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
        return (LocalTransactionState) decision;
    }

    /** Commits whatever an earlier broker left, so a decision that was forgotten shows as a message too many. */
    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return Messages.body(message).endsWith(" " + stage) ? UNKNOW : COMMIT_MESSAGE;
    }
}
