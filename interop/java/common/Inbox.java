package interop;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** Records what a push consumer is handed. */
final class Inbox {
    /** The client changes a message that it retries, so what may change is copied. */
    record Delivery(MessageExt message, String topic, int reconsumeTimes, long at) {
        String body() {
            return Messages.body(message);
        }
    }

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private final Predicate<MessageExt> accepts;

    Inbox() {
        this(message -> true);
    }

    /** An inbox that asks for a retry of each message it does not accept. */
    Inbox(Predicate<MessageExt> accepts) {
        this.accepts = accepts;
    }

    MessageListenerConcurrently concurrently() {
        return (messages, context) ->
            take(messages) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    MessageListenerOrderly orderly() {
        return (messages, context) ->
            take(messages) ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    }

    private boolean take(List<MessageExt> messages) {
        for (MessageExt message : messages) {
            long now = System.currentTimeMillis();
            deliveries.add(new Delivery(message, message.getTopic(), message.getReconsumeTimes(), now));
        }
        return messages.stream().allMatch(accepts);
    }

    List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    /** In order of arrival. */
    List<String> bodies() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    List<Delivery> await(int count) throws Exception {
        Check.soon(() -> Check.atLeast("the number of deliveries", count, deliveries.size()));
        return deliveries();
    }

    /** Waits for these bodies, each as often as it is listed, in any order, and no others. */
    void awaitExactly(List<String> expected) throws Exception {
        Check.becomes("bodies", expected.stream().sorted().toList(), () -> bodies().stream().sorted().toList());
    }

    /** Waits for these bodies, where redelivery is allowed. */
    void awaitAll(List<String> expected) throws Exception {
        Check.becomes("missing bodies", List.of(), () -> {
            List<String> received = bodies();
            return expected.stream().filter(body -> !received.contains(body)).toList();
        });
    }

    Delivery first(String body) {
        return deliveries.stream().filter(delivery -> delivery.body().equals(body)).findFirst().orElseThrow();
    }
}
