package interop;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

final class Transactions {
    private Transactions() {}

    /** Decides as the sender's argument says, and when the broker checks back, as a header says. */
    @RocketMQTransactionListener
    static class Ledger implements RocketMQLocalTransactionListener {
        final Set<RocketMQLocalTransactionState> checked = ConcurrentHashMap.newKeySet();

        @Override
        @SuppressWarnings("rawtypes") // The starter's interface has them.
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object decision) {
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            var decision = RocketMQLocalTransactionState.valueOf(message.getHeaders().get("onCheck", String.class));
            checked.add(decision);
            return decision;
        }
    }

    private static final RocketMQLocalTransactionState COMMIT = RocketMQLocalTransactionState.COMMIT;
    private static final RocketMQLocalTransactionState ROLLBACK = RocketMQLocalTransactionState.ROLLBACK;
    private static final RocketMQLocalTransactionState UNKNOWN = RocketMQLocalTransactionState.UNKNOWN;

    static void onlyACommittedMessageIsDelivered(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Ledger.class, Listener.Plain.class);
        transact(s, app, "rolled back", ROLLBACK, UNKNOWN);
        transact(s, app, "committed", COMMIT, UNKNOWN);
        awaitOnlyTheCommit(s, app);
    }

    static void undecidedMessageIsSettledByACheckBack(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Ledger.class, Listener.Plain.class);
        transact(s, app, "rolled back", UNKNOWN, ROLLBACK);
        transact(s, app, "committed", UNKNOWN, COMMIT);
        Check.becomes("answers to check-backs", Set.of(ROLLBACK, COMMIT), () -> app.bean(Ledger.class).checked);
        awaitOnlyTheCommit(s, app);
    }

    private static void transact(
        Stage s, Stage.Instance app, String body, RocketMQLocalTransactionState first, Object onCheck) {
        Message<String> message = MessageBuilder.withPayload(body).setHeader("onCheck", onCheck.toString()).build();
        Stage.stored(app.template().sendMessageInTransaction(s.topic, message, first));
    }

    private static void awaitOnlyTheCommit(Stage s, Stage.Instance app) throws Exception {
        app.bean(Listener.class).awaitExactly(List.of("committed"));
        Check.equal("offset of the next message", 1L, app.template().syncSend(s.topic, "next").getQueueOffset());
    }
}
