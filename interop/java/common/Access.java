package interop;

import static interop.Scenario.Setup.SECURED;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Who is let in, and who is not. That the ordinary flows work is shown by playing their scenarios with accounts. */
final class Access {
    private static final int CONSUMER_SEND_MSG_BACK = 36;
    private static final int SYSTEM_ERROR = 1;
    private static final int NO_PERMISSION = 16;

    private Access() {}

    @Scenario(setup = SECURED)
    static void strangerAndWrongKeyCanNeitherSendNorPull(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(f.message("private"));
        MessageQueue queue = f.queue(0);
        for (Account account : List.of(Account.NONE, Account.APPLICATION.withWrongKey(), Account.named("unknown"))) {
            f.account = account;
            DefaultMQProducer producer = f.start(new DefaultMQProducer(f.group));
            DefaultMQPullConsumer consumer = f.start(new DefaultMQPullConsumer(f.group));
            denied(f, "a send by " + account, () -> producer.send(f.message("forged"), queue));
            denied(f, "a pull by " + account, () -> consumer.pull(queue, "*", 0, 1));
        }
        f.account = Account.APPLICATION;
        Check.equal("stored", List.of("private"), Messages.bodies(f.read(queue, 1)));
    }

    @Scenario(setup = SECURED)
    static void limitedAccountKeepsToItsTopicsAndGroup(Fixture f) throws Exception {
        MessageQueue inbound = queueWithMessage(f, "inbound-" + Generation.NUMBER);
        MessageQueue outbound = queueWithMessage(f, "outbound-" + Generation.NUMBER);
        MessageQueue foreign = queueWithMessage(f, f.topic);
        f.account = Account.LIMITED;
        DefaultMQProducer producer = f.start(new DefaultMQProducer(f.group));
        DefaultMQPullConsumer own = f.start(new DefaultMQPullConsumer("limited-group"));
        DefaultMQPullConsumer other = f.start(new DefaultMQPullConsumer(f.group));

        Fixture.stored(producer.send(Messages.of(outbound.getTopic(), "allowed"), outbound));
        Check.equal("pulled", List.of("first"), Messages.bodies(own.pull(inbound, "*", 0, 1).getMsgFoundList()));
        for (MessageQueue queue : List.of(inbound, foreign)) {
            denied(f, "a send to " + queue, () -> producer.send(Messages.of(queue.getTopic(), "denied"), queue));
        }
        for (MessageQueue queue : List.of(outbound, foreign)) {
            denied(f, "a pull from " + queue, () -> own.pull(queue, "*", 0, 1));
        }
        denied(f, "a pull in another group", () -> other.pull(inbound, "*", 0, 1));
    }

    @Scenario(setup = SECURED, except = @Scenario.Except(apache = 4, because = "4.9 checks neither against the topic"))
    static void deniedTopicIsNotReachedByIdOrBatch(Fixture f) throws Exception {
        f.createTopic(1);
        SendResult sent = f.send(f.message("private"));
        MessageQueue queue = f.queue(0);
        f.account = Account.LIMITED;
        DefaultMQProducer producer = f.start(new DefaultMQProducer(f.group));

        denied(f, "a batch", () -> producer.send(List.of(f.message("a"), f.message("b")), queue));
        // The 5.x client names a topic, which need not be the message's.
        String allowed = "inbound-" + Generation.NUMBER;
        denied(f, "a look by offset id",
            () -> Generation.viewByOffsetId(Fixture.instanceOf(producer), allowed, sent.getOffsetMsgId()));
    }

    @Scenario(setup = SECURED)
    static void applicationFindsAMessageByKeyAndId(Fixture f) throws Exception {
        f.createTopic(1);
        Message message = f.message("wanted");
        message.setKeys("訂單-7");
        SendResult sent = f.send(message);
        var client = Fixture.instanceOf(f.producer());

        Check.becomes("by key", List.of("wanted"),
            () -> Messages.bodies(f.producer().queryMessage(f.topic, "訂單-7", 8, 0, Long.MAX_VALUE).getMessageList()));
        Check.equal("by id", "wanted", Messages.body(Generation.viewByOffsetId(client, f.topic, sent.getOffsetMsgId())));
    }

    @Scenario(setup = SECURED)
    static void failedMessageIsHandedBack(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox(message -> message.getReconsumeTimes() == 1);
        DefaultMQPushConsumer consumer = f.start(f.member(inbox));
        // After a refused send-back the client quietly sends the retry itself.
        Wiretap wiretap = new Wiretap();
        Fixture.instanceOf(consumer).getMQClientAPIImpl().getRemotingClient().registerRPCHook(wiretap);
        f.send(f.message("twice"));

        inbox.awaitExactly(List.of("twice", "twice"));
        Check.equal("accepted send-backs", 1, wiretap.successes(CONSUMER_SEND_MSG_BACK).size());
    }

    @Scenario(setup = SECURED)
    static void clientWithoutTlsIsTurnedAway(Fixture f) throws Exception {
        f.createTopic(1);
        DefaultMQProducer producer = new DefaultMQProducer(f.group);
        Check.that(producer.isUseTLS(), "the other clients use TLS");
        producer.setUseTLS(false);
        f.start(producer);

        Check.refused("a route in plain text", Exception.class, () -> producer.send(f.message("plain")));
        String broker = f.brokerAddress();
        Check.refused("a request in plain text", Exception.class,
            () -> Fixture.instanceOf(producer).getMQClientAPIImpl().getBrokerRuntimeInfo(broker, 3000));
        Check.equal("offset of the first message", 0L, f.send(f.message("encrypted")).getQueueOffset());
    }

    @Scenario(setup = SECURED)
    static void mqadminNeedsAnAdminAccount(Fixture f) throws Exception {
        String broker = f.brokerAddress();
        for (Account account : List.of(Account.NONE, Account.OPERATOR.withWrongKey(), Account.APPLICATION)) {
            f.operator = account;
            Mqadmin.attempt(f, "updateTopic -b %s -t %s", broker, f.topic).has("CODE: " + refusal(f) + " ");
        }
        f.operator = Account.OPERATOR;
        Mqadmin.run(f, "topicList").lacks(f.topic);
        Mqadmin.run(f, "updateTopic -b %s -t %s", broker, f.topic).has("success");
    }

    /** The tools of 5.3 no longer have these commands. */
    @Scenario(setup = SECURED)
    static void mqadminAddsChangesAndDeletesAnAccount(Fixture f) throws Exception {
        f.createTopic(1);
        String broker = f.brokerAddress();
        f.account = Account.named("newcomer");
        String update = "updateAclConfig -b %s -a newcomer -s newcomer-secret -i DENY -u DENY -t %s=%s";
        Check.Action send = () -> f.send(f.message("hello"), 0);
        denied(f, "a send before there is an account", send);

        Mqadmin.run(f, update, broker, f.topic, "PUB").has("success");
        Check.soon(send);
        Mqadmin.run(f, update, broker, f.topic, "SUB").has("success");
        Check.soon(() -> denied(f, "a send after the change", send));
        Mqadmin.run(f, update, broker, f.topic, "PUB|SUB").has("success");
        Check.soon(send);
        Mqadmin.run(f, "deleteAclConfig -b %s -a newcomer", broker).has("success");
        Check.soon(() -> denied(f, "a send after the deletion", send));

        Mqadmin.run(f, "updateGlobalWhiteAddr -b %s -g 192.0.2.*", broker).has("success");
        Mqadmin.run(f, "clusterAclConfigVersion -b %s", broker).row(Mqadmin.CLUSTER, "broker-a", broker);
        denied(f, "a send from an address that is not listed", send);
    }

    private static MessageQueue queueWithMessage(Fixture f, String topic) throws Exception {
        f.createTopic(topic, 1);
        f.send(Messages.of(topic, "first"));
        MessageQueue queue = new MessageQueue(topic, f.brokerName(), 0);
        f.read(queue, 1);
        return queue;
    }

    private static void denied(Fixture f, String what, Check.Action action) throws Exception {
        int code = Check.refused(what, MQBrokerException.class, action).getResponseCode();
        Check.equal("response code for " + what, refusal(f), code);
    }

    /** Sprocket answers as Apache 5 does. */
    private static int refusal(Fixture f) {
        return f.againstApache ? SYSTEM_ERROR : NO_PERMISSION;
    }
}
