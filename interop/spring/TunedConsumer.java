package interop;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;

/** A listener whose consumer reads from the first message, and has short timers. */
abstract class TunedConsumer implements RocketMQPushConsumerLifecycleListener {
    private DefaultMQPushConsumer consumer;

    @Override
    public void prepareStart(DefaultMQPushConsumer starting) {
        consumer = starting;
        Application.tune(consumer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    }

    long queuesHeld(String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> queue.getTopic().equals(topic))
            .count();
    }
}
