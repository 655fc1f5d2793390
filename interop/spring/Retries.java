package interop;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;

/** What becomes of a message whose listener throws. */
final class Retries {
    private Retries() {}

    abstract static class Allergic extends Listener {
        @Override
        boolean accepts(Delivery delivery) {
            return !delivery.body().equals("poison");
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", maxReconsumeTimes = 2)
    static class Concurrent extends Allergic {}

    @RocketMQMessageListener(
        topic = "${topic}",
        consumerGroup = "${group}",
        consumeMode = ConsumeMode.ORDERLY,
        maxReconsumeTimes = 2,
        suspendCurrentQueueTimeMillis = 100)
    static class Orderly extends Allergic {}

    @RocketMQMessageListener(topic = "%DLQ%${group}", consumerGroup = "${group}_dead")
    static class DeadLetters extends Listener {}

    static void failingMessageComesBackLaterThenBecomesADeadLetter(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Concurrent.class, DeadLetters.class);
        SendResult sent = Stage.stored(app.template().syncSend(s.topic, "poison"));

        Listener.Delivery letter = app.bean(DeadLetters.class).await(1).get(0);
        Check.equal("dead letter", "poison", letter.body());
        Check.equal("unique id", sent.getMsgId(), letter.message().getMsgId());
        Listener listener = app.bean(Concurrent.class);
        Check.equal("attempts", List.of(0, 1, 2), listener.attempts());
        List<Listener.Delivery> tries = listener.await(3);
        Check.atLeast("the wait for retry 1", 1000, tries.get(1).at() - tries.get(0).at());
        Check.atLeast("the wait for retry 2", 2000, tries.get(2).at() - tries.get(1).at());
    }

    static void orderlyListenerRetriesInPlaceThenMovesOn(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Orderly.class, DeadLetters.class);
        for (String body : List.of("before", "poison", "after")) {
            Stage.stored(app.template().syncSend(s.topic, body));
        }

        app.bean(DeadLetters.class).awaitExactly(List.of("poison"));
        Check.becomes(
            "deliveries", List.of("before", "poison", "poison", "poison", "after"), app.bean(Orderly.class)::bodies);
    }
}
