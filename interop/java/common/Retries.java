package interop;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

final class Retries {
    private static final int CONSUMER_SEND_MSG_BACK = 36;

    private Retries() {}

    @Scenario
    static void failedMessageComesBackLaterEachTime(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox(message -> message.getReconsumeTimes() == 2);
        Wiretap wiretap = new Wiretap();
        DefaultMQPushConsumer consumer = wiretap.consumer(f.group);
        consumer.subscribe(f.topic, "fragile");
        consumer.registerMessageListener(inbox.concurrently());
        f.start(consumer);
        Message message = f.message("third time lucky");
        message.setTags("fragile");
        message.putUserProperty("note", "kept");
        SendResult sent = f.send(message);

        List<Inbox.Delivery> deliveries = inbox.await(3);
        Check.equal("attempts", List.of(0, 1, 2), attempts(inbox));
        // After a failed send-back the client quietly sends the retry itself.
        Check.equal("accepted send-backs", 2, wiretap.successes(CONSUMER_SEND_MSG_BACK).size());
        for (Inbox.Delivery retry : deliveries.subList(1, 3)) {
            Check.equal("topic", f.topic, retry.topic());
            Check.equal("body", "third time lucky", retry.body());
            Check.equal("unique id", sent.getMsgId(), retry.message().getMsgId());
            Check.equal("origin", sent.getOffsetMsgId(), retry.message().getProperty("ORIGIN_MESSAGE_ID"));
            Check.equal("property", "kept", retry.message().getUserProperty("note"));
        }
        for (int retry = 1; retry <= 2; retry++) {
            long waited = deliveries.get(retry).at() - deliveries.get(retry - 1).at();
            Check.atLeast("the wait for retry " + retry, Delays.LEVEL_MILLIS.get(2 + retry), waited);
        }
    }

    @Scenario
    static void messageOutOfRetriesBecomesADeadLetter(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox(message -> false);
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.setMaxReconsumeTimes(2);
        f.start(consumer);
        SendResult sent = f.send(f.message("poison"));

        MessageExt letter = deadLetter(f, "poison");
        Check.equal("attempts", List.of(0, 1, 2), attempts(inbox));
        Check.equal("unique id", sent.getMsgId(), letter.getMsgId());
    }

    @Scenario
    static void negativeDelayLevelSkipsTheRetries(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.concurrently().consumeMessage(messages, context);
            context.setDelayLevelWhenNextConsume(-1);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        f.start(consumer);
        f.send(f.message("hopeless"));

        deadLetter(f, "hopeless");
        Check.equal("attempts", List.of(0), attempts(inbox));
    }

    @Scenario
    static void orderlyConsumerRetriesInPlaceThenMovesOn(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox(message -> !Messages.body(message).equals("poison"));
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.registerMessageListener(inbox.orderly());
        consumer.setMaxReconsumeTimes(2);
        consumer.setSuspendCurrentQueueTimeMillis(100);
        f.start(consumer);
        for (String body : List.of("before", "poison", "after")) {
            f.send(f.message(body));
        }

        deadLetter(f, "poison");
        Check.becomes("deliveries", List.of("before", "poison", "poison", "poison", "after"), inbox::bodies);
    }

    private static List<Integer> attempts(Inbox inbox) {
        return inbox.deliveries().stream().map(Inbox.Delivery::reconsumeTimes).toList();
    }

    private static MessageExt deadLetter(Fixture f, String body) throws Exception {
        String topic = "%DLQ%" + f.group;
        Check.becomes("routed dead-letter queues", 1, () -> f.routedQueues(topic));
        MessageExt letter = f.read(new MessageQueue(topic, f.brokerName(), 0), 1).get(0);
        Check.equal("dead letter", body, Messages.body(letter));
        Check.equal("its first topic", f.topic, letter.getProperty("RETRY_TOPIC"));
        return letter;
    }
}
