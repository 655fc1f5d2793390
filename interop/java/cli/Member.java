package interop;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A push consumer for the command line to look at.
 *
 * <p>{@code Member NAMESRV GROUP TOPIC TAGS} prints the topic and id of each message. It gives up on any that has the
 * tag {@code poison}, unless that has come through the retry topic. With {@code -DbrokerAssigns=true} it asks the
 * broker for its queues and its mode, which may be POP.
 */
public final class Member {
    private Member() {}

    public static void main(String[] arguments) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(arguments[1]);
        consumer.setNamesrvAddr(arguments[0]);
        consumer.subscribe(arguments[2], arguments[3]);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setMaxReconsumeTimes(0);
        consumer.setPollNameServerInterval(500);
        consumer.setHeartbeatBrokerInterval(500);
        consumer.setPersistConsumerOffsetInterval(200);
        if (Boolean.getBoolean("brokerAssigns")) {
            // Only 5.x has this method.
            consumer.getClass().getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
        }
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> consume(messages.get(0)));
        consumer.start();
    }

    private static ConsumeConcurrentlyStatus consume(MessageExt message) {
        System.out.println(message.getTopic() + " " + message.getMsgId());
        boolean fails = "poison".equals(message.getTags()) && message.getProperty("RETRY_TOPIC") == null;
        return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }
}
