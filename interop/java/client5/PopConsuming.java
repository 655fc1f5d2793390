package interop;

import static interop.Mqadmin.CLUSTER;
import static interop.PopClient.NO_POP;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RequestCode;

/** The push consumer in POP mode. */
final class PopConsuming {
    /** How long the client hides a message that has failed for the first time. */
    private static final long FIRST_RETRY_MILLIS = 10_000;

    private PopConsuming() {}

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void membersShareOneQueue(Fixture f) throws Exception {
        prepare(f, 1, "POP");
        List<Inbox> inboxes = List.of(new Inbox(), new Inbox(), new Inbox());
        for (Inbox inbox : inboxes) {
            join(f, f.member(inbox));
        }
        List<String> sent = new ArrayList<>();
        Check.soon(() -> {
            sent.addAll(f.sendNumbered("round-" + sent.size(), 6));
            inboxes.forEach(inbox -> Check.atLeast("a member's share", 5, inbox.bodies().size()));
        });
        Check.becomes("bodies", sent.stream().sorted().toList(),
            () -> inboxes.stream().flatMap(inbox -> inbox.bodies().stream()).sorted().toList());
        inboxes.forEach(PopConsuming::expectPopped);
        Check.becomes("committed offset", (long) sent.size(), () -> f.committedOffset(0));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void failedMessageReturnsWithItsCount(Fixture f) throws Exception {
        prepare(f, 1, "POP");
        f.sendNumbered("m", 3);
        Inbox inbox = new Inbox(message -> !Messages.body(message).equals("m-1") || message.getReconsumeTimes() > 0);
        join(f, f.member(inbox));

        inbox.awaitExactly(List.of("m-0", "m-1", "m-1", "m-2"));
        expectPopped(inbox);
        Inbox.Delivery failed = inbox.first("m-1");
        Inbox.Delivery again = inbox.deliveries().get(3);
        Check.equal("counts", List.of(0, 1), List.of(failed.reconsumeTimes(), again.reconsumeTimes()));
        Check.equal("topic", f.topic, again.topic());
        Check.equal("message id", failed.message().getMsgId(), again.message().getMsgId());
        Check.atLeast("the wait", FIRST_RETRY_MILLIS, again.at() - failed.at());
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void tagsFilter(Fixture f) throws Exception {
        expectFiltered(f, MessageSelector.byTag("red || blue"), List.of("red", "blue"));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void sqlFilters(Fixture f) throws Exception {
        expectFiltered(f, MessageSelector.bySql("letters > 3 AND TAGS <> 'blue'"), List.of("green", "yellow"));
    }

    private static void expectFiltered(Fixture f, MessageSelector selector, List<String> expected) throws Exception {
        prepare(f, 1, "POP");
        for (String colour : List.of("red", "green", "blue", "yellow", "tan")) {
            Message message = f.message(colour);
            message.setTags(colour);
            message.putUserProperty("letters", Integer.toString(colour.length()));
            f.send(message);
        }
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer member = f.member(inbox);
        member.subscribe(f.topic, selector);
        join(f, member);
        Check.becomes("committed offset", 5L, () -> f.committedOffset(0));
        inbox.awaitExactly(expected);
        expectPopped(inbox);
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void modeChangesUnderTrafficAndSkipsNothing(Fixture f) throws Exception {
        prepare(f, 2, "PULL");
        Inbox inbox = new Inbox();
        for (int members = 0; members < 2; members++) {
            DefaultMQPushConsumer member = f.member(inbox);
            // The client drops what it pops while it changes to pull. That must come back within the scenario.
            member.setPopInvisibleTime(5000);
            join(f, member);
        }
        List<String> sent = new ArrayList<>();
        sendUntil(f, sent, inbox, message -> PopClient.receipt(message) == null);
        setMode(f, "POP");
        sendUntil(f, sent, inbox, message -> PopClient.receipt(message) != null);
        setMode(f, "PULL");
        sendUntil(f, sent, inbox, message -> PopClient.receipt(message) == null);
        inbox.awaitAll(sent);
    }

    /** Sends until the last 20 deliveries are new, and all of this kind. */
    private static void sendUntil(Fixture f, List<String> sent, Inbox inbox, Predicate<MessageExt> kind)
        throws Exception {
        int before = inbox.deliveries().size();
        Check.soon(() -> {
            sent.addAll(f.sendNumbered("round-" + sent.size(), 4));
            List<Inbox.Delivery> all = inbox.deliveries();
            Check.atLeast("the number of deliveries", before + 20, all.size());
            Check.that(all.stream().skip(all.size() - 20).map(Inbox.Delivery::message).allMatch(kind),
                "the group consumes in its mode");
        });
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void runningGroupIsRewound(Fixture f) throws Exception {
        prepare(f, 1, "POP");
        List<MessageExt> stored = Lookups.sendApartInTime(f, 3);
        Inbox inbox = new Inbox();
        join(f, f.member(inbox));
        inbox.awaitExactly(Messages.bodies(stored));
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));

        Mqadmin.run(f, "resetOffsetByTime -g %s -t %s -s %d", f.group, f.topic, stored.get(1).getStoreTimestamp());
        inbox.awaitExactly(List.of("timed-0", "timed-1", "timed-2", "timed-1", "timed-2"));
        expectPopped(inbox);
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void backlogIsSkipped(Fixture f) throws Exception {
        prepare(f, 1, "POP");
        f.sendNumbered("old", 4);
        f.read(f.queue(0), 4);
        new PopClient(f).take(1);
        Mqadmin.run(f, "resetOffsetByTime -g %s -t %s -s now", f.group, f.topic);

        Inbox inbox = new Inbox();
        join(f, f.member(inbox));
        List<String> fresh = f.sendNumbered("fresh", 1);
        Check.becomes("committed offset", 5L, () -> f.committedOffset(0));
        inbox.awaitExactly(fresh);
    }

    /** With such a listener the client does not ask the broker for its mode. It locks its queues and pulls. */
    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void orderlyListenerGoesOnPulling(Fixture f) throws Exception {
        prepare(f, 1, "POP");
        List<String> sent = f.sendNumbered("m", 5);
        Inbox inbox = new Inbox();
        Wiretap wiretap = new Wiretap();
        DefaultMQPushConsumer member = wiretap.consumer(f.group);
        member.subscribe(f.topic, "*");
        member.registerMessageListener(inbox.orderly());
        join(f, member);

        Check.becomes("bodies", sent, inbox::bodies);
        Check.becomes("committed offset", 5L, () -> f.committedOffset(0));
        Check.atLeast("the number of pulls", 1, wiretap.successes(RequestCode.PULL_MESSAGE).size());
        Check.equal("queries for an assignment", List.of(), wiretap.successes(RequestCode.QUERY_ASSIGNMENT));
    }

    private static void prepare(Fixture f, int queues, String mode) throws Exception {
        f.createTopic(queues);
        Mqadmin.run(f, "updateSubGroup -c %s -g %s", CLUSTER, f.group);
        setMode(f, mode);
    }

    private static void setMode(Fixture f, String mode) throws Exception {
        Mqadmin.run(f, "setConsumeMode -c %s -t %s -g %s -m %s", CLUSTER, f.topic, f.group, mode).has("success");
    }

    /** Starts a member that asks the broker for its queues and mode. */
    private static void join(Fixture f, DefaultMQPushConsumer member) throws Exception {
        member.setClientRebalance(false);
        f.start(member);
    }

    private static void expectPopped(Inbox inbox) {
        Check.that(inbox.deliveries().stream().allMatch(delivery -> PopClient.receipt(delivery.message()) != null),
            "every message has a receipt");
    }
}
