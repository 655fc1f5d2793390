package interop;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that the 5.x client spells in its own way. */
final class Generation {
    static final int NUMBER = 5;
    static final List<Class<?>> OWN_SCENARIOS = List.of(
        Dashboard.class, MqadminOfFive.class, Membership.class, PopCalls.class, PopConsuming.class, PopOrder.class,
        Timers.class);

    private Generation() {}

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    /** {@code type} is a value of the attribute {@code message.type}. */
    static void createTypedTopic(Fixture f, String type, int queues) throws Exception {
        TopicConfig config = new TopicConfig(f.topic, queues, queues, 6);
        config.setAttributes(Map.of("+message.type", type));
        f.createTopic(config);
    }

    static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic);
    }

    static MessageExt viewByOffsetId(MQClientInstance client, String topic, String id) throws Exception {
        return client.getMQAdminImpl().viewMessage(topic, id);
    }

    static long committedOffset(MQClientInstance client, String broker, String group, MessageQueue queue)
        throws Exception {
        QueryConsumerOffsetRequestHeader request = new QueryConsumerOffsetRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(queue.getTopic());
        request.setQueueId(queue.getQueueId());
        return client.getMQClientAPIImpl().queryConsumerOffset(broker, request, Fixture.TIMEOUT_MILLIS);
    }
}
