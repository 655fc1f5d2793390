package interop;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** What clients build on top of sending and consuming. */
final class Messaging {
    private Messaging() {}

    @Scenario
    static void requestGetsItsReply(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox requests = f.consume();
        DefaultMQProducer requester = f.start(new DefaultMQProducer(f.group + "_requester"));
        f.awaitKnown(requester);
        CompletableFuture<Message> reply = new CompletableFuture<>();
        // The 5.3 client reports an empty reply as soon as the request is stored, so its blocking form is no use.
        requester.request(f.message("ping"), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                if (message != null) {
                    reply.complete(message);
                }
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, Check.PATIENCE_MILLIS);

        Message request = requests.await(1).get(0).message();
        Check.equal("request", "ping", Messages.body(request));
        f.send(MessageUtil.createReplyMessage(request, "pong".getBytes(StandardCharsets.UTF_8)));
        Check.equal("reply", "pong", Messages.body(reply.get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS)));
    }

    @Scenario(except = @Scenario.Except(apache = 4, clients = 5, because = "4.9 stores no MSG_REGION to trace by"))
    static void traceRecordsSendingAndConsuming(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(f.group, true, null);
        consumer.subscribe(f.topic, "*");
        consumer.registerMessageListener(inbox.concurrently());
        f.start(consumer);
        SendResult sent = Fixture.stored(f.start(new DefaultMQProducer(f.group, true, null)).send(f.message("traced")));
        Check.equal("region", "DefaultRegion", sent.getRegionId());
        inbox.awaitExactly(List.of("traced"));

        Check.becomes("traced steps", List.of("Pub", "SubAfter", "SubBefore"), () ->
            Lookups.byKey(f, "RMQ_SYS_TRACE_TOPIC", sent.getMsgId()).stream()
                .flatMap(body -> List.of(body.split("\u0002")).stream())
                .filter(step -> step.contains(sent.getMsgId()))
                .map(step -> step.split("\u0001")[0])
                .sorted()
                .toList());
    }

    @Scenario
    static void namespacesKeepTopicsAndRetriesApart(Fixture f) throws Exception {
        Inbox blue = new Inbox(message -> message.getReconsumeTimes() == 1);
        Inbox green = new Inbox();
        sendAndConsumeIn(f, "blue", blue);
        sendAndConsumeIn(f, "green", green);

        blue.awaitExactly(List.of("for blue", "for blue"));
        green.awaitExactly(List.of("for green"));
        Check.equal("the topic an application sees", f.topic, blue.deliveries().get(1).topic());
        f.read(new MessageQueue("%RETRY%blue%" + f.group, f.brokerName(), 0), 1);
    }

    private static void sendAndConsumeIn(Fixture f, String namespace, Inbox inbox) throws Exception {
        f.createTopic(namespace + "%" + f.topic, 1);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(f.group);
        consumer.setNamespace(namespace);
        consumer.subscribe(f.topic, "*");
        consumer.registerMessageListener(inbox.concurrently());
        f.start(consumer);
        DefaultMQProducer producer = new DefaultMQProducer(f.group);
        producer.setNamespace(namespace);
        Fixture.stored(f.start(producer).send(f.message("for " + namespace)));
    }
}
