package interop;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** A fixture's gRPC clients. gRPC has no administration, so the topic and group are made over remoting. */
final class GrpcClients {
    /** The group's {@code retryMaxTimes}. */
    static final int RETRIES = 2;

    private static final long BACKOFF_MILLIS = 1000;
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final ClientConfiguration CONFIGURATION = ClientConfiguration.newBuilder()
        .setEndpoints(System.getProperty("interop.endpoint"))
        .setRequestTimeout(Duration.ofMillis(Fixture.TIMEOUT_MILLIS))
        .build();

    private final Fixture f;
    private final Producer producer;

    /** The group of a FIFO topic consumes in order. */
    GrpcClients(Fixture f, String topicType, int queues) throws Exception {
        this.f = f;
        Generation.createTypedTopic(f, topicType, queues);
        SubscriptionGroupConfig group = new SubscriptionGroupConfig();
        group.setGroupName(f.group);
        group.setConsumeMessageOrderly(topicType.equals("FIFO"));
        group.setRetryMaxTimes(RETRIES);
        CustomizedRetryPolicy backoff = new CustomizedRetryPolicy();
        backoff.setNext(new long[] {BACKOFF_MILLIS});
        group.getGroupRetryPolicy().setCustomizedRetryPolicy(backoff);
        f.admin().createAndUpdateSubscriptionGroupConfig(f.brokerAddress(), group);
        // A retry would hide a failed send.
        producer = closing(PROVIDER.newProducerBuilder()
            .setClientConfiguration(CONFIGURATION).setTopics(f.topic).setMaxAttempts(1).build());
    }

    /** Returns the message's id. */
    String send(String body, UnaryOperator<MessageBuilder> options) throws Exception {
        MessageBuilder message =
            PROVIDER.newMessageBuilder().setTopic(f.topic).setBody(body.getBytes(StandardCharsets.UTF_8));
        return producer.send(options.apply(message).build()).getMessageId().toString();
    }

    String send(String body) throws Exception {
        return send(body, message -> message);
    }

    SimpleConsumer simpleConsumer() throws Exception {
        return closing(PROVIDER.newSimpleConsumerBuilder()
            .setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(f.group)
            .setSubscriptionExpressions(Map.of(f.topic, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(5))
            .build());
    }

    void startPushConsumer(MessageListener listener) throws Exception {
        closing(PROVIDER.newPushConsumerBuilder()
            .setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(f.group)
            .setSubscriptionExpressions(Map.of(f.topic, FilterExpression.SUB_ALL))
            .setConsumptionThreadCount(4)
            .setMessageListener(listener)
            .build());
    }

    /** Fails until there is one. */
    List<String> deadLetters() throws Exception {
        return Messages.bodies(f.readAll(new MessageQueue(MixAll.getDLQTopic(f.group), f.brokerName(), 0)));
    }

    static String body(MessageView message) {
        return StandardCharsets.UTF_8.decode(message.getBody()).toString();
    }

    /** Its body and its attempt, which counts from 1. */
    static String counted(MessageView message) {
        return body(message) + " " + message.getDeliveryAttempt();
    }

    private <C extends Closeable> C closing(C client) {
        // In the background, because a push consumer first waits for its long polls to end.
        f.onClose(() -> new Thread(() -> {
            try {
                client.close();
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }).start());
        return client;
    }
}
