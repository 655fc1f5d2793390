package interop;

import static interop.Scenario.Setup.ADMIN;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** The admin requests that no subcommand sends. */
final class AdminCalls {
    private static final int GET_ALL_CONSUMER_OFFSET = 43;
    private static final int GET_ALL_DELAY_OFFSET = 45;

    private AdminCalls() {}

    static RemotingCommand request(Fixture f, int code) throws Exception {
        return Fixture.instanceOf(f.admin()).getMQClientAPIImpl().getRemotingClient()
            .invokeSync(f.brokerAddress(), RemotingCommand.createRequestCommand(code, null), Fixture.TIMEOUT_MILLIS);
    }

    private static JSONObject offsetTable(Fixture f, int code) throws Exception {
        return JSON.parseObject(new String(request(f, code).getBody(), StandardCharsets.UTF_8))
            .getJSONObject("offsetTable");
    }

    @Scenario(setup = ADMIN)
    static void offsetsAreComparedAndCopied(Fixture f) throws Exception {
        List<Long> times = MqadminGroups.fallBehind(f).stream().map(MessageExt::getStoreTimestamp).toList();
        var span = f.admin().queryConsumeTimeSpan(f.topic, f.group).get(0);
        Check.equal("times", List.of(times.get(0), times.get(2), times.get(6)),
            List.of(span.getMinTimeStamp(), span.getConsumeTimeStamp(), span.getMaxTimeStamp()));
        Check.that(span.getDelayTime() > 0 && span.getDelayTime() <= System.currentTimeMillis() - times.get(3),
            "the delay is the age of the next message");

        String copy = f.group + "_copy";
        f.admin().cloneGroupOffset(f.group, copy, f.topic, true);
        JSONObject offsets = offsetTable(f, GET_ALL_CONSUMER_OFFSET);
        Check.equal("the copy's offsets", Map.of(0, 3), offsets.get(f.topic + "@" + copy));

        f.admin().updateConsumeOffset(f.brokerAddress(), f.group, f.queue(0), 5);
        Check.equal("lowest offsets", Map.of(0, 3L), Fixture.instanceOf(f.admin()).getMQClientAPIImpl()
            .queryCorrectionOffset(f.brokerAddress(), f.topic, f.group, null, Fixture.TIMEOUT_MILLIS));
    }

    @Scenario(setup = ADMIN)
    static void membersTellTheirOwnOffsets(Fixture f) throws Exception {
        f.createTopic(1);
        f.sendNumbered("seen", 3);
        String id = MqadminGroups.startAndAwait(f, f.member(new Inbox())).buildMQClientId();
        Check.becomes("offsets", Map.of(id, Map.of(f.queue(0), 3L)),
            () -> f.admin().getConsumeStatus(f.topic, f.group, ""));
    }

    @Scenario(setup = ADMIN)
    static void delayOffsetsFollowDeliveries(Fixture f) throws Exception {
        f.createTopic(1);
        Message message = f.message("later");
        message.setDelayTimeLevel(4);
        long offset = f.send(message).getQueueOffset();
        f.read(f.queue(0), 1);
        Check.becomes("level 4's offset", String.valueOf(offset + 1),
            () -> String.valueOf(offsetTable(f, GET_ALL_DELAY_OFFSET).get(4)));
    }

    @Scenario(setup = ADMIN)
    static void abandonedTransactionIsAskedAboutAgain(Fixture f) throws Exception {
        f.createTopic(1);
        var verdict = new AtomicReference<>(LocalTransactionState.UNKNOW);
        TransactionMQProducer producer = new TransactionMQProducer(f.group);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return verdict.get();
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return verdict.get();
            }
        });
        f.awaitKnown(f.start(producer));
        producer.sendMessageInTransaction(f.message("forgotten"), null);
        if (!f.againstApache) {
            Check.equal("undecided", "1",
                f.admin().fetchBrokerRuntimeStats(f.brokerAddress()).getTable().get("undecidedTransactions"));
        }

        MessageQueue abandoned = new MessageQueue("TRANS_CHECK_MAX_TIME_TOPIC", f.brokerName(), 0);
        String id = ((MessageClientExt) f.read(abandoned, 1).get(0)).getOffsetMsgId();
        verdict.set(LocalTransactionState.COMMIT_MESSAGE);
        Check.that(f.admin().resumeCheckHalfMessage(abandoned.getTopic(), id), "the transaction is opened again");
        Check.equal("bodies", Set.of("forgotten"), Set.copyOf(Messages.bodies(f.read(f.queue(0), 1))));
    }
}
