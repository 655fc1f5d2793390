package interop;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.support.MessageBuilder;

/** What applications build on top of sending and consuming. */
final class Messaging {
    private Messaging() {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", replyTimeout = Stage.TIMEOUT_MILLIS)
    static class Responder extends TunedConsumer implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String request) {
            return "re: " + request;
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", enableMsgTrace = true)
    static class Traced extends Listener {}

    static void replyListenerAnswersRequests(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Responder.class);
        CompletableFuture<String> reply = new CompletableFuture<>();
        // Without both a callback and a hash key, this client stops waiting as soon as the request is stored.
        app.template().sendAndReceive(s.topic, "ping", new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String answer) {
                reply.complete(answer);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, "key", Check.PATIENCE_MILLIS);
        Check.equal("reply", "re: ping", reply.get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS));
    }

    static void traceRecordsSendingAndConsuming(Stage s) throws Exception {
        Stage.Instance app = s.with("rocketmq.producer.enable-msg-trace=true").open(1, Traced.class);
        String id = Stage.stored(app.template().syncSend(s.topic, "traced")).getMsgId();
        app.bean(Listener.class).awaitExactly(List.of("traced"));

        Check.becomes("traced steps", List.of("Pub", "SubAfter", "SubBefore"), () ->
            byKey(app, "RMQ_SYS_TRACE_TOPIC", id).stream()
                .flatMap(body -> List.of(body.split("\u0002")).stream())
                .filter(step -> step.contains(id))
                .map(step -> step.split("\u0001")[0])
                .sorted()
                .toList());
    }

    static void producerLooksMessagesUpByKeyAndId(Stage s) throws Exception {
        Stage.Instance app = s.open(1);
        s.sendNumbered(app, "other", 2);
        SendResult sent = Stage.stored(app.template().syncSend(
            s.topic, MessageBuilder.withPayload("wanted").setHeader(RocketMQHeaders.KEYS, "order-7").build()));

        DefaultMQProducer producer = app.template().getProducer();
        Check.becomes("by key", List.of("wanted"), () -> byKey(app, s.topic, "order-7"));
        Check.equal("by offset id", "wanted", Listener.body(producer.viewMessage(s.topic, sent.getOffsetMsgId())));
        Check.becomes("the queue's end", 3L, () -> producer.maxOffset(s.queue(0)));
    }

    private static List<String> byKey(Stage.Instance app, String topic, String key) throws Exception {
        return app.template().getProducer().queryMessage(topic, key, 32, 0, Long.MAX_VALUE).getMessageList().stream()
            .map(Listener::body)
            .toList();
    }
}
