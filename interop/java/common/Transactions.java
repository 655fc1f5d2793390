package interop;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

final class Transactions {
    /** The harness's {@code transactionCheckMax}. */
    private static final int CHECK_LIMIT = 3;

    private Transactions() {}

    /** An application whose messages say how it decides them: at once, and when the broker checks back. */
    private static final class Application implements TransactionListener {
        private final Fixture f;
        private final TransactionMQProducer producer;
        private final List<MessageExt> checks = new CopyOnWriteArrayList<>();

        Application(Fixture f) throws Exception {
            this.f = f;
            f.createTopic(1);
            producer = new TransactionMQProducer(f.group);
            producer.setTransactionListener(this);
            f.awaitKnown(f.start(producer));
        }

        SendResult send(String body, LocalTransactionState atOnce, LocalTransactionState onCheck) throws Exception {
            Message message = f.message(body);
            message.putUserProperty("onCheck", onCheck.name());
            return Fixture.stored(producer.sendMessageInTransaction(message, atOnce));
        }

        List<MessageExt> checksOf(String body) {
            return checks.stream().filter(check -> Messages.body(check).equals(body)).toList();
        }

        /** Returns when a later transaction has been checked and committed, so earlier ones have had their turn. */
        void awaitCheckRound(List<String> committedBefore) throws Exception {
            send("marker", UNKNOW, COMMIT_MESSAGE);
            List<String> stored = Messages.bodies(f.read(f.queue(0), committedBefore.size() + 1));
            Check.equal("committed", committedBefore, stored.stream().filter(body -> !body.equals("marker")).toList());
        }

        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object atOnce) {
            return (LocalTransactionState) atOnce;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            checks.add(message);
            return LocalTransactionState.valueOf(message.getUserProperty("onCheck"));
        }
    }

    @Scenario
    static void commitDeliversOnce(Fixture f) throws Exception {
        Application application = new Application(f);
        SendResult sent = application.send("paid", COMMIT_MESSAGE, UNKNOW);

        MessageExt delivered = f.consume().await(1).get(0).message();
        Check.equal("body", "paid", Messages.body(delivered));
        Check.equal("unique id", sent.getMsgId(), delivered.getMsgId());
        application.awaitCheckRound(List.of("paid"));
    }

    @Scenario
    static void rollbackDeliversNothing(Fixture f) throws Exception {
        Application application = new Application(f);
        // Were the rollback lost, the check would commit the message.
        application.send("cancelled", ROLLBACK_MESSAGE, COMMIT_MESSAGE);
        application.awaitCheckRound(List.of());
    }

    @Scenario
    static void checkBackSettlesAnUndecidedMessage(Fixture f) throws Exception {
        Application application = new Application(f);
        application.send("dropped", UNKNOW, ROLLBACK_MESSAGE);
        SendResult sent = application.send("kept", UNKNOW, COMMIT_MESSAGE);

        Check.equal("committed", List.of("kept"), Messages.bodies(f.read(f.queue(0), 1)));
        MessageExt check = application.checksOf("kept").get(0);
        Check.equal("topic in the check", f.topic, check.getTopic());
        Check.equal("transaction id in the check", sent.getMsgId(), check.getTransactionId());
        application.awaitCheckRound(List.of("kept"));
        Check.atLeast("the number of checks of the dropped message", 1, application.checksOf("dropped").size());
    }

    @Scenario
    static void messageIsSetAsideAtTheCheckLimit(Fixture f) throws Exception {
        Application application = new Application(f);
        SendResult sent = application.send("undecided", UNKNOW, UNKNOW);

        MessageQueue setAside = new MessageQueue("TRANS_CHECK_MAX_TIME_TOPIC", f.brokerName(), 0);
        Check.soon(() -> Check.that(
            f.readAll(setAside).stream().anyMatch(message -> message.getMsgId().equals(sent.getMsgId())),
            "the message is set aside"));
        application.awaitCheckRound(List.of());
        Check.equal("checks", CHECK_LIMIT, application.checksOf("undecided").size());
    }
}
