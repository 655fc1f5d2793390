package interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.command.CommandUtil;

/** Every master of the cluster, as seen over remoting. */
record Masters(Fixture f) {
    static final int QUEUES = 4;

    void createTopic(String topic, String type) throws Exception {
        TopicConfig config = new TopicConfig(topic, QUEUES, QUEUES, 6);
        config.setAttributes(Map.of("+message.type", type));
        Set<String> addresses = addresses();
        // Apache's broker can fail to register a topic that is created at the same moment as another.
        synchronized (Masters.class) {
            for (String address : addresses) {
                f.admin().createAndUpdateTopicConfig(address, config);
            }
            Check.becomes("routed queues", QUEUES * addresses.size(), () -> queues(topic).size());
        }
    }

    /** A failed message returns after a second, {@code retries} times. */
    void createGroup(String group, boolean isOrdered, int retries) throws Exception {
        CustomizedRetryPolicy backoff = new CustomizedRetryPolicy();
        backoff.setNext(new long[] {1000});
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.getGroupRetryPolicy().setCustomizedRetryPolicy(backoff);
        config.setGroupName(group);
        config.setRetryMaxTimes(retries);
        config.setConsumeMessageOrderly(isOrdered);
        for (String address : addresses()) {
            f.admin().createAndUpdateSubscriptionGroupConfig(address, config);
        }
    }

    /** All that they hold of a topic now, each queue in its order. */
    List<MessageExt> read(String topic) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        for (MessageQueue queue : queues(topic)) {
            messages.addAll(f.readAll(queue));
        }
        return messages;
    }

    private Set<MessageQueue> queues(String topic) throws Exception {
        return Fixture.instanceOf(f.admin()).getMQAdminImpl().fetchSubscribeMessageQueues(topic);
    }

    private Set<String> addresses() throws Exception {
        return CommandUtil.fetchMasterAddrByClusterName(f.admin(), Mqadmin.CLUSTER);
    }
}
