package interop;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** One scenario's topic, group and clients. Each client has its own connections, as a separate process would. */
final class Fixture {
    static final int TIMEOUT_MILLIS = 20_000;

    /** Keeps apart the clients that play the same scenario on one broker. */
    private static final String PREFIX = System.getProperty("interop.prefix", "j" + Generation.NUMBER);
    private static final AtomicInteger INSTANCES = new AtomicInteger();

    /** Apache's name server can miss a topic that is created at the same moment as another, or as a retry topic. */
    private static final Object CREATING_TOPICS = new Object();

    final String topic;
    final String group;
    final boolean againstApache;
    /** What clients sign with, from the next one that starts. */
    Account account = Account.ARE_REQUIRED ? Account.APPLICATION : Account.NONE;
    /** The same for the admin tools. */
    Account operator = Account.ARE_REQUIRED ? Account.OPERATOR : Account.NONE;

    private final String namesrv;
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();
    private DefaultMQAdminExt admin;
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer reader;
    private String brokerName;

    Fixture(String scenario, String server, String namesrv) {
        this.topic = PREFIX + "-" + scenario.replace('/', '_');
        this.group = topic + "_group";
        this.againstApache = server.startsWith("apache");
        this.namesrv = namesrv;
    }

    void close() {
        shutdowns.forEach(Runnable::run);
    }

    /** For a client that this class does not know. */
    void onClose(Runnable shutdown) {
        shutdowns.push(shutdown);
    }

    // Clients that are ready to use, started on first use.

    DefaultMQAdminExt admin() throws Exception {
        if (admin == null) {
            admin = configure(new DefaultMQAdminExt(TIMEOUT_MILLIS));
            admin.start();
            shutdowns.push(admin::shutdown);
        }
        return admin;
    }

    DefaultMQProducer producer() throws Exception {
        if (producer == null) {
            producer = start(new DefaultMQProducer(group));
        }
        return producer;
    }

    /** Reads queues directly, in a group of its own. */
    DefaultMQPullConsumer reader() throws Exception {
        if (reader == null) {
            reader = start(new DefaultMQPullConsumer(topic + "_reader"));
        }
        return reader;
    }

    /** For the calls that only the client's internals offer. */
    static MQClientInstance instanceOf(ClientConfig client) {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(client);
    }

    // Clients that the scenario sets up itself.

    <P extends DefaultMQProducer> P start(P client) throws Exception {
        configure(client).setSendMsgTimeout(TIMEOUT_MILLIS);
        // A retry would hide a failed send.
        client.setRetryTimesWhenSendFailed(0);
        client.setRetryTimesWhenSendAsyncFailed(0);
        client.start();
        shutdowns.push(client::shutdown);
        return client;
    }

    DefaultMQPullConsumer start(DefaultMQPullConsumer client) throws Exception {
        configure(client).setConsumerPullTimeoutMillis(TIMEOUT_MILLIS);
        return start(client, client::start, client::shutdown);
    }

    DefaultLitePullConsumer start(DefaultLitePullConsumer client) throws Exception {
        configure(client).setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        return start(client, client::start, client::shutdown);
    }

    DefaultMQPushConsumer start(DefaultMQPushConsumer client) throws Exception {
        configure(client).setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        client.setConsumeThreadMin(2);
        client.setConsumeThreadMax(2);
        client.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        return start(client, client::start, client::shutdown);
    }

    private <C> C start(C consumer, Check.Action start, Runnable shutdown) throws Exception {
        synchronized (CREATING_TOPICS) {
            start.run();
        }
        shutdowns.push(shutdown);
        return consumer;
    }

    private <C extends ClientConfig> C configure(C client) {
        client.setNamesrvAddr(namesrv);
        client.setClientIP("127.0.0.1");
        client.setInstanceName(ProcessHandle.current().pid() + "-" + INSTANCES.incrementAndGet());
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        client.setPollNameServerInterval(Integer.getInteger("interop.pollNameServerInterval", 1000));
        client.setHeartbeatBrokerInterval(1000);
        client.setPersistConsumerOffsetInterval(500);
        RPCHook signing = (client instanceof DefaultMQAdminExt ? operator : account).hook();
        if (signing != null) {
            // As the client would on starting, had its constructor been given the hook.
            MQClientManager.getInstance().getOrCreateMQClientInstance(client, signing);
        }
        return client;
    }

    /** A member of the group that subscribes to the whole topic. It is not started yet. */
    DefaultMQPushConsumer member(Inbox inbox) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener(inbox.concurrently());
        return consumer;
    }

    /** Starts a member and returns what it receives. */
    Inbox consume() throws Exception {
        Inbox inbox = new Inbox();
        start(member(inbox));
        return inbox;
    }

    /** The queues of the topic that a member holds now. */
    Set<Integer> queuesOf(DefaultMQPushConsumer member) {
        return member.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(queue -> queue.getTopic().equals(topic))
            .map(MessageQueue::getQueueId)
            .collect(Collectors.toSet());
    }

    /** Returns once a heartbeat has told the broker how to reach this producer. */
    void awaitKnown(DefaultMQProducer client) throws Exception {
        // A client sends heartbeats only to brokers that it has seen in a route.
        instanceOf(client).updateTopicRouteInfoFromNameServer(topic);
        Check.soon(() -> Check.that(
            admin().examineProducerConnectionInfo(client.getProducerGroup(), topic).getConnectionSet().stream()
                .anyMatch(connection -> connection.getClientId().equals(client.buildMQClientId())),
            "the broker knows the producer"));
    }

    // Topics.

    String brokerName() throws Exception {
        if (brokerName == null) {
            brokerName = admin().examineBrokerClusterInfo().getBrokerAddrTable().keySet().iterator().next();
        }
        return brokerName;
    }

    String brokerAddress() throws Exception {
        return admin().examineBrokerClusterInfo().getBrokerAddrTable().get(brokerName()).getBrokerAddrs().get(0L);
    }

    void createTopic(int queues) throws Exception {
        createTopic(topic, queues);
    }

    void createTopic(String name, int queues) throws Exception {
        createTopic(new TopicConfig(name, queues, queues, 6));
    }

    void createTopic(TopicConfig config) throws Exception {
        String broker = brokerAddress();
        synchronized (CREATING_TOPICS) {
            admin().createAndUpdateTopicConfig(broker, config);
        }
        Check.becomes("routed queues", config.getWriteQueueNums(), () -> routedQueues(config.getTopicName()));
    }

    int routedQueues(String name) throws Exception {
        return admin().examineTopicRouteInfo(name).getQueueDatas().get(0).getWriteQueueNums();
    }

    MessageQueue queue(int id) throws Exception {
        return new MessageQueue(topic, brokerName(), id);
    }

    // Messages.

    Message message(String body) {
        return Messages.of(topic, body);
    }

    SendResult send(Message message) throws Exception {
        return stored(producer().send(message));
    }

    SendResult send(Message message, int queueId) throws Exception {
        return stored(producer().send(message, queue(queueId)));
    }

    /** Sends numbered bodies to the queues in turn, and returns them. */
    List<String> sendNumbered(String prefix, int count) throws Exception {
        List<String> bodies = Messages.numbered(prefix, count);
        int queues = producer().fetchPublishMessageQueues(topic).size();
        for (int n = 0; n < count; n++) {
            send(message(bodies.get(n)), n % queues);
        }
        return bodies;
    }

    static SendResult stored(SendResult result) {
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Everything in a queue now. */
    List<MessageExt> readAll(MessageQueue queue) throws Exception {
        return readAll(queue, "*");
    }

    List<MessageExt> readAll(MessageQueue queue, String tags) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        PullResult result = reader().pull(queue, tags, 0, 32);
        while (result.getPullStatus() == PullStatus.FOUND) {
            messages.addAll(result.getMsgFoundList());
            result = reader().pull(queue, tags, result.getNextBeginOffset(), 32);
        }
        Check.equal("status at the queue's end", PullStatus.NO_NEW_MSG, result.getPullStatus());
        return messages;
    }

    /** Waits until a queue holds exactly this many messages. Apache acknowledges a message before it can be read. */
    List<MessageExt> read(MessageQueue queue, int count) throws Exception {
        return Check.eventually(() -> {
            List<MessageExt> messages = readAll(queue);
            Check.equal("messages in " + queue.getTopic(), count, messages.size());
            return messages;
        });
    }

    /** The group's offset as the broker has it. */
    long committedOffset(int queueId) throws Exception {
        return Generation.committedOffset(instanceOf(admin()), brokerAddress(), group, queue(queueId));
    }

    /** Sends to a new topic and consumes from it, for scenarios that differ only in how they connect. */
    List<Inbox.Delivery> roundTrip() throws Exception {
        createTopic(2);
        Inbox inbox = consume();
        inbox.awaitExactly(sendNumbered("訂單 \"a\\b\"", 6));
        return inbox.deliveries();
    }
}
