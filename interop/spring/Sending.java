package interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Every way in which a {@link RocketMQTemplate} sends. */
final class Sending {
    private Sending() {}

    static class Order {
        public String item;
        public int amount;
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}_typed")
    static class OrderListener extends TunedConsumer implements RocketMQListener<Order> {
        final List<String> orders = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(Order order) {
            orders.add(order.amount + " " + order.item);
        }
    }

    static void objectArrivesWithItsTagKeyAndHeaders(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Listener.Plain.class, OrderListener.class);
        Order order = new Order();
        order.item = "齒輪";
        order.amount = 3;
        SendResult sent = Stage.stored(app.template().syncSend(s.topic + ":paid", MessageBuilder.withPayload(order)
            .setHeader(RocketMQHeaders.KEYS, "order-1")
            .setHeader("note", "訂 \"a\\b\"")
            .build()));

        Check.becomes("orders", List.of("3 齒輪"), () -> app.bean(OrderListener.class).orders);
        MessageExt got = app.bean(Listener.Plain.class).await(1).get(0).message();
        Check.equal("tag", "paid", got.getTags());
        Check.equal("key", "order-1", got.getKeys());
        Check.equal("header", "訂 \"a\\b\"", got.getUserProperty("note"));
        Check.equal("unique id", sent.getMsgId(), got.getMsgId());
    }

    static void asyncAndOneWaySendsArrive(Stage s) throws Exception {
        Stage.Instance app = s.open(2, Listener.Plain.class);
        CompletableFuture<SendResult> result = new CompletableFuture<>();
        app.template().asyncSend(s.topic, "async", new SendCallback() {
            @Override
            public void onSuccess(SendResult sent) {
                result.complete(sent);
            }

            @Override
            public void onException(Throwable failure) {
                result.completeExceptionally(failure);
            }
        });
        app.template().sendOneWay(s.topic, "one-way");
        app.template().sendOneWayOrderly(s.topic, "one-way by key", "key");

        Stage.stored(result.get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS));
        app.bean(Listener.class).awaitExactly(List.of("async", "one-way", "one-way by key"));
    }

    static void batchIsStoredAsConsecutiveMessages(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Listener.Plain.class);
        List<String> bodies = Stage.numbered("item", 5);
        Stage.stored(app.template().syncSend(s.topic, bodies.stream().map(Sending::message).toList()));

        for (Listener.Delivery got : app.bean(Listener.class).await(bodies.size())) {
            Check.equal("body", bodies.get((int) got.message().getQueueOffset()), got.body());
        }
    }

    static void largeBodyStaysCompressedInTheStore(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Listener.Plain.class);
        String body = "squeeze ".repeat(50_000);
        app.template().convertAndSend(s.topic, body);

        Listener.Delivery got = app.bean(Listener.class).await(1).get(0);
        Check.equal("body", body, got.body());
        Check.that(got.message().getStoreSize() < body.length() / 10, "it is stored in under a tenth of its size");
    }

    static void hashKeyKeepsItsMessagesInOrder(Stage s) throws Exception {
        Stage.Instance app = s.open(4, Listener.Orderly.class);
        List<String> steps = Stage.numbered("step", 10);
        for (String step : steps) {
            for (String key : List.of("a", "b", "c")) {
                Stage.stored(app.template().syncSendOrderly(s.topic + ":" + key, step, key));
            }
        }

        Check.equal("steps by key", Map.of("a", steps, "b", steps, "c", steps),
            app.bean(Listener.class).await(30).stream().collect(Collectors.groupingBy(
                got -> got.message().getTags(), Collectors.mapping(Listener.Delivery::body, Collectors.toList()))));
    }

    static void delayedMessageWaitsForItsLevel(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Listener.Plain.class);
        long start = System.currentTimeMillis();
        Stage.stored(app.template().syncSend(s.topic, message("later"), Stage.TIMEOUT_MILLIS, 2));

        Check.atLeast("the wait", 3000, app.bean(Listener.class).await(1).get(0).at() - start);
    }

    static void timedMessageWaitsForItsMoment(Stage s) throws Exception {
        Stage.Instance app = s.open(1, Listener.Plain.class);
        long due = System.currentTimeMillis() + 4000;
        Stage.stored(app.template().syncSendDeliverTimeMills(s.topic, "at a time", due));
        Stage.stored(app.template().syncSendDelayTimeMills(s.topic, "in milliseconds", 4000));
        Stage.stored(app.template().syncSendDelayTimeSeconds(s.topic, "in seconds", 4));

        Listener listener = app.bean(Listener.class);
        listener.awaitExactly(List.of("at a time", "in milliseconds", "in seconds"));
        // Apache rounds a time down to its second.
        Check.atLeast("the first arrival", due - 1000, listener.await(3).get(0).at());
    }

    static Message<String> message(String body) {
        return MessageBuilder.withPayload(body).build();
    }
}
