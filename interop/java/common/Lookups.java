package interop;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

final class Lookups {
    private static final int NO_MESSAGE = 208;

    private Lookups() {}

    @Scenario
    static void seekByTimeFindsTheMessageStoredThen(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = sendApartInTime(f, 5);

        for (MessageExt message : stored) {
            long found = f.reader().searchOffset(f.queue(0), message.getStoreTimestamp());
            Check.equal("offset at a message's own time", message.getQueueOffset(), found);
        }
        long first = stored.get(0).getStoreTimestamp();
        Check.equal("offset before the first", 0L, f.reader().searchOffset(f.queue(0), first - 60_000));
        Check.equal("earliest store time", first, f.reader().earliestMsgStoreTime(f.queue(0)));
    }

    /** Fills the topic's only queue with messages that each have a store time of their own. */
    static List<MessageExt> sendApartInTime(Fixture f, int count) throws Exception {
        for (String body : Messages.numbered("timed", count)) {
            f.send(f.message(body));
            Thread.sleep(20);
        }
        return f.read(f.queue(0), count);
    }

    @Scenario
    static void queryByKeyFindsEveryMessageWithIt(Fixture f) throws Exception {
        f.createTopic(2);
        for (String body : Messages.numbered("order", 6)) {
            Message message = f.message(body);
            message.setKeys(List.of(body, body.matches(".*[024]") ? "偶數" : "odd"));
            f.send(message);
        }
        Check.becomes("by a shared key", List.of("order-0", "order-2", "order-4"), () -> byKey(f, f.topic, "偶數"));
        Check.becomes("by its own key", List.of("order-5"), () -> byKey(f, f.topic, "order-5"));

        var unknown = Check.refused("an unknown key", MQClientException.class, () -> byKey(f, f.topic, "order-6"));
        Check.equal("response code", NO_MESSAGE, unknown.getResponseCode());
        long hourAgo = System.currentTimeMillis() - 3_600_000;
        var early = Check.refused("an earlier time range", MQClientException.class,
            () -> f.admin().queryMessage(f.topic, "odd", 32, 0, hourAgo));
        Check.equal("response code", NO_MESSAGE, early.getResponseCode());
    }

    /** Bodies, sorted. */
    static List<String> byKey(Fixture f, String topic, String key) throws Exception {
        List<MessageExt> found = f.admin().queryMessage(topic, key, 32, 0, Long.MAX_VALUE).getMessageList();
        return Messages.bodies(found).stream().sorted().toList();
    }

    @Scenario
    static void queryByUniqueKeyFindsTheMessage(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendNumbered("other", 3);
        SendResult sent = f.send(f.message("wanted"));

        // Not viewMessage: that first reads the key as an offset id, and connects to whatever address it spells.
        var queries = Fixture.instanceOf(f.admin()).getMQAdminImpl();
        MessageExt found = Check.eventually(() -> queries.queryMessageByUniqKey(f.topic, sent.getMsgId()));
        Check.equal("body", "wanted", Messages.body(found));
        Check.equal("unique id", sent.getMsgId(), found.getMsgId());
    }

    @Scenario
    static void queryByOffsetIdFindsTheMessage(Fixture f) throws Exception {
        f.createTopic(1);
        f.sendNumbered("other", 3);
        SendResult sent = f.send(f.message("wanted"));

        MessageExt found = byOffsetId(f, sent.getOffsetMsgId());
        Check.equal("body", "wanted", Messages.body(found));
        Check.equal("offset", 3L, found.getQueueOffset());
    }

    static MessageExt byOffsetId(Fixture f, String id) throws Exception {
        return Generation.viewByOffsetId(Fixture.instanceOf(f.admin()), f.topic, id);
    }
}
