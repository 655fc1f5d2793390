package interop;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;

final class Membership {
    private static final int HEART_BEAT = 34;
    private static final int QUERY_ASSIGNMENT = 400;
    private static final String WITHOUT_SUB = "\"withoutSub\":true";

    private Membership() {}

    @Scenario(except = @Scenario.Except(apache = 4, because = "4.9 has no heartbeat v2"))
    static void shortHeartbeatsLeaveTheSubscriptionIntact(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        Wiretap wiretap = new Wiretap();
        DefaultMQPushConsumer consumer = wiretap.consumer(f.group);
        consumer.setUseHeartbeatV2(true);
        consumer.subscribe(f.topic, "wanted");
        consumer.registerMessageListener(inbox.concurrently());
        f.start(consumer);

        Check.soon(() -> Check.atLeast("the number of heartbeats without subscriptions", 3,
            wiretap.successes(HEART_BEAT).stream().filter(beat -> beat.body().contains(WITHOUT_SUB)).count()));
        var subscriptions = f.admin().examineConsumerConnectionInfo(f.group).getSubscriptionTable();
        Check.equal("tags", Set.of("wanted"), subscriptions.get(f.topic).getTagsSet());
        Filters.sendTagged(f, "other", "wanted");
        inbox.awaitExactly(List.of("wanted"));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = "4.9 does not serve request 400"))
    static void brokerAssignsQueuesToMembers(Fixture f) throws Exception {
        f.createTopic(4);
        Wiretap wiretap = new Wiretap();
        Inbox firstInbox = new Inbox();
        Inbox secondInbox = new Inbox();
        DefaultMQPushConsumer first = assignedMember(f, wiretap, firstInbox);
        DefaultMQPushConsumer second = assignedMember(f, wiretap, secondInbox);

        Groups.awaitEvenSplit(f, first, firstInbox, second, secondInbox);
        Check.atLeast("the number of assignments by the broker", 2, wiretap.successes(QUERY_ASSIGNMENT).size());
    }

    private static DefaultMQPushConsumer assignedMember(Fixture f, Wiretap wiretap, Inbox inbox) throws Exception {
        DefaultMQPushConsumer consumer = wiretap.consumer(f.group);
        consumer.setClientRebalance(false);
        consumer.subscribe(f.topic, "*");
        consumer.registerMessageListener(inbox.concurrently());
        return f.start(consumer);
    }
}
