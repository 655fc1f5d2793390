package interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

final class Delays {
    /** The harness's {@code messageDelayLevel}. */
    static final Map<Integer, Long> LEVEL_MILLIS = Map.of(1, 1000L, 2, 3000L, 3, 1000L, 4, 2000L);

    private Delays() {}

    @Scenario
    static void delayLevelHoldsAMessageBack(Fixture f) throws Exception {
        waitsAtLeast(f, 2, LEVEL_MILLIS.get(2));
    }

    @Scenario
    static void levelBeyondTheLastCountsAsTheLast(Fixture f) throws Exception {
        waitsAtLeast(f, 99, LEVEL_MILLIS.get(4));
    }

    private static void waitsAtLeast(Fixture f, int level, long millis) throws Exception {
        f.createTopic(2);
        Inbox inbox = f.consume();
        // A consumer that is still starting would make an early message look late enough.
        inbox.awaitExactly(f.sendNumbered("prompt", 2));
        Message message = f.message("delayed");
        message.setTags("later");
        message.setDelayTimeLevel(level);
        SendResult sent = f.send(message, 1);

        inbox.awaitExactly(List.of("prompt-0", "prompt-1", "delayed"));
        Inbox.Delivery delivery = inbox.first("delayed");
        MessageExt delivered = delivery.message();
        Check.atLeast("the delay", millis, delivery.at() - delivered.getBornTimestamp());
        Check.equal("topic", f.topic, delivery.topic());
        Check.equal("queue", 1, delivered.getQueueId());
        Check.equal("tag", "later", delivered.getTags());
        Check.equal("unique id", sent.getMsgId(), delivered.getMsgId());
    }
}
