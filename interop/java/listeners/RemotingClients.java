package interop;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Applications that each have an address to start from. The harness's listeners/clients.py gives the {@link Orders}. */
public final class RemotingClients implements Orders {
    private final Map<String, Application> applications = new HashMap<>();

    public static void main(String[] args) throws Exception {
        Harness.claimStandardOutput();
        new RemotingClients().obey("ready");
    }

    @Override
    public Object carryOut(String verb, String rest) throws Exception {
        JSONObject order = JSON.parseObject(rest);
        String name = order.getString("application");
        if (verb.equals("open")) {
            applications.put(name, new Application(name, order));
            return "done";
        }
        try {
            return applications.get(name).carryOut(verb, order);
        } catch (MQClientException failure) {
            // A producer's own message only counts its attempts.
            throw failure.getCause() instanceof Exception cause ? cause : failure;
        }
    }

    private static final class Application implements TransactionListener {
        private final Fixture f;
        private final String topic;
        private final boolean tls;
        private final List<String> checked = new CopyOnWriteArrayList<>();
        private TransactionMQProducer producer;
        private Inbox inbox;

        Application(String name, JSONObject order) {
            f = new Fixture(name, "sprocket", order.getString("address"));
            f.account = new Account(order.getString("access_key"), order.getString("secret_key"));
            topic = order.getString("topic");
            tls = order.getBooleanValue("tls");
        }

        Object carryOut(String verb, JSONObject order) throws Exception {
            return switch (verb) {
                case "send" -> send(order.getString("body"), order.getBooleanValue("undecided"));
                case "join" -> join(order);
                case "received" -> inbox.deliveries().stream().map(Application::describe).toList();
                case "checked" -> checked;
                case "by-key" -> Lookups.byKey(f, topic, order.getString("key"));
                case "by-id" -> Messages.body(
                    Fixture.instanceOf(f.admin()).getMQAdminImpl().queryMessageByUniqKey(topic, order.getString("id")));
                case "by-offset-id" -> Messages.body(
                    Generation.viewByOffsetId(Fixture.instanceOf(f.admin()), topic, order.getString("id")));
                case "mqadmin" -> Mqadmin.run(f, "%s", order.getString("command")).text();
                case "close" -> {
                    f.close();
                    yield "done";
                }
                default -> throw new IllegalArgumentException("no such order: " + verb);
            };
        }

        private Object send(String body, boolean undecided) throws Exception {
            if (producer == null) {
                producer = new TransactionMQProducer(f.group);
                producer.setTransactionListener(this);
                producer.setUseTLS(tls);
                f.start(producer);
            }
            Message message = Messages.of(topic, body);
            message.setKeys(body);
            if (undecided) {
                return Map.of("id", Fixture.stored(producer.sendMessageInTransaction(message, null)).getMsgId());
            }
            SendResult sent = Fixture.stored(producer.send(message));
            return Map.of("id", sent.getMsgId(), "offset_id", sent.getOffsetMsgId());
        }

        private Object join(JSONObject order) throws Exception {
            boolean failsOnce = order.getBooleanValue("fails_once");
            inbox = new Inbox(message -> !failsOnce || message.getReconsumeTimes() > 0);
            DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(order.getString("group"));
            consumer.subscribe(topic, "*");
            consumer.registerMessageListener(inbox.concurrently());
            consumer.setClientRebalance(!order.getBooleanValue("asks_broker"));
            consumer.setUseTLS(tls);
            f.start(consumer);
            // The client's own timer for this starts only after 10 s.
            var timer = Executors.newSingleThreadScheduledExecutor();
            var running = consumer.getDefaultMQPushConsumerImpl();
            timer.scheduleWithFixedDelay(running::persistConsumerOffset, 0, 300, TimeUnit.MILLISECONDS);
            f.onClose(timer::shutdown);
            return "done";
        }

        private static Map<String, Object> describe(Inbox.Delivery delivery) {
            boolean popped = PopClient.receipt(delivery.message()) != null;
            return Map.of("body", delivery.body(), "retries", delivery.reconsumeTimes(), "popped", popped);
        }

        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.UNKNOW;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            checked.add(Messages.body(message));
            return LocalTransactionState.COMMIT_MESSAGE;
        }
    }
}
