package interop;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;

final class Filters {
    private static final int SUBSCRIPTION_PARSE_FAILED = 23;

    private Filters() {}

    @Scenario
    static void pushConsumerGetsOnlyItsTags(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.subscribe(f.topic, "paid || 已發貨");
        f.start(consumer);
        sendTagged(f, "created", "paid", "cancelled", "已發貨", "closed");
        f.send(f.message("no tag"));

        Check.becomes("committed offset", 6L, () -> f.committedOffset(0));
        inbox.awaitExactly(List.of("paid", "已發貨"));
    }

    /** The client filters by tag too, so only a pull of one message shows that the broker does. */
    @Scenario
    static void brokerSkipsOtherTags(Fixture f) throws Exception {
        f.createTopic(1);
        sendTagged(f, "a", "a", "b", "a");
        f.read(f.queue(0), 4);

        PullResult found = f.reader().pull(f.queue(0), "b", 0, 1);
        Check.equal("bodies", List.of("b"), Messages.bodies(found.getMsgFoundList()));
        PullResult none = f.reader().pull(f.queue(0), "c", 0, 32);
        Check.equal("status", PullStatus.NO_MATCHED_MSG, none.getPullStatus());
        Check.equal("next offset", 4L, none.getNextBeginOffset());
    }

    static void sendTagged(Fixture f, String... tags) throws Exception {
        for (String tag : tags) {
            Message message = f.message(tag);
            message.setTags(tag);
            f.send(message);
        }
    }

    @Scenario
    static void sql92SelectsByPropertyForAPushConsumer(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.subscribe(f.topic, MessageSelector.bySql("TAGS = 'order' AND price BETWEEN 10 AND 30"));
        f.start(consumer);
        sendOrders(f);

        inbox.awaitExactly(List.of("eu-10", "us-25"));
        f.send(order(f, "eu", "30"));
        inbox.awaitExactly(List.of("eu-10", "us-25", "eu-30"));
    }

    @Scenario
    static void sql92TreatsAMissingPropertyAsUnknown(Fixture f) throws Exception {
        f.createTopic(1);
        sendOrders(f);
        f.read(f.queue(0), 5);
        // The client sends no selector until the answer to a heartbeat has shown it the broker's version.
        Check.soon(() -> f.reader().pull(f.queue(0), MessageSelector.bySql("price > 0"), 0, 1));

        selects(f, "price > 9 AND region <> 'us'", "eu-10", "cn-99");
        selects(f, "region IN ('eu', 'cn') AND NOT (price >= 99)", "eu-5", "eu-10");
        selects(f, "region IS NULL", "null-null");
        selects(f, "NOT (region = 'eu')", "us-25", "cn-99");
        selects(f, "region NOT IN ('eu', 'us')", "cn-99");
        selects(f, "price < 10 OR TAGS = 'order'", "eu-5", "eu-10", "null-null", "us-25", "cn-99");
        selects(f, "price NOT BETWEEN 6 AND 25.5", "eu-5", "cn-99");
    }

    private static void selects(Fixture f, String selector, String... bodies) throws Exception {
        PullResult result = f.reader().pull(f.queue(0), MessageSelector.bySql(selector), 0, 32);
        Check.equal("status of " + selector, PullStatus.FOUND, result.getPullStatus());
        Check.equal(selector, List.of(bodies), Messages.bodies(result.getMsgFoundList()));
    }

    private static void sendOrders(Fixture f) throws Exception {
        f.send(order(f, "eu", "5"));
        f.send(order(f, "eu", "10"));
        f.send(order(f, null, null));
        f.send(order(f, "us", "25"));
        f.send(order(f, "cn", "99"));
    }

    private static Message order(Fixture f, String region, String price) {
        Message message = f.message(region + "-" + price);
        message.setTags("order");
        if (region != null) {
            message.putUserProperty("region", region);
            message.putUserProperty("price", price);
        }
        return message;
    }

    @Scenario
    static void badSelectorStopsTheConsumerFromStarting(Fixture f) throws Exception {
        f.createTopic(1);
        DefaultMQPushConsumer consumer = f.member(new Inbox());
        consumer.subscribe(f.topic, MessageSelector.bySql("price > AND region"));

        MQClientException refusal = Check.refused("the selector", MQClientException.class, () -> f.start(consumer));
        consumer.shutdown();
        Check.equal("response code", SUBSCRIPTION_PARSE_FAILED, refusal.getResponseCode());
    }
}
