package interop;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;

/** Records what it is handed. A subclass's annotation says what it listens to, and how. */
abstract class Listener extends TunedConsumer implements RocketMQListener<MessageExt> {
    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}")
    static class Plain extends Listener {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends Listener {}

    /** The client changes a message that it retries, so what may change is copied. */
    record Delivery(MessageExt message, String body, int attempt, long at) {}

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();

    boolean accepts(Delivery delivery) {
        return true;
    }

    @Override
    public void onMessage(MessageExt message) {
        long now = System.currentTimeMillis();
        Delivery delivery = new Delivery(message, body(message), message.getReconsumeTimes(), now);
        deliveries.add(delivery);
        if (!accepts(delivery)) {
            throw new IllegalStateException("the scenario refuses " + delivery.body());
        }
    }

    static String body(MessageExt message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    /** In order of arrival. */
    List<String> bodies() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    List<Integer> attempts() {
        return deliveries.stream().map(Delivery::attempt).toList();
    }

    List<Delivery> await(int count) throws Exception {
        Check.becomes("deliveries", count, deliveries::size);
        return List.copyOf(deliveries);
    }

    /** Waits for these bodies, each as often as it is listed, in any order, and no others. */
    void awaitExactly(List<String> expected) throws Exception {
        Check.becomes("bodies", expected.stream().sorted().toList(), () -> bodies().stream().sorted().toList());
    }
}
