package interop;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.PushConsumerBuilder;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumerBuilder;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/**
 * A fixture's gRPC clients, which sign as its account. gRPC has no administration, so the topic and group are made over
 * remoting.
 */
final class GrpcClients {
    /** The group's {@code retryMaxTimes}. */
    static final int RETRIES = 2;
    static final long BACKOFF_MILLIS = 1000;
    /** The least that a server waits for a message. */
    static final Duration POLL = Duration.ofSeconds(5);
    static final String ENDPOINT = System.getProperty("interop.endpoint");
    static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    private final Fixture f;
    private Producer producer;

    /** Creates nothing. */
    GrpcClients(Fixture f) {
        this.f = f;
    }

    /** The group of a FIFO topic consumes in order. */
    GrpcClients(Fixture f, String topicType, int queues) throws Exception {
        this(f);
        Generation.createTypedTopic(f, topicType, queues);
        SubscriptionGroupConfig group = new SubscriptionGroupConfig();
        group.setGroupName(f.group);
        group.setConsumeMessageOrderly(topicType.equals("FIFO"));
        group.setRetryMaxTimes(RETRIES);
        CustomizedRetryPolicy backoff = new CustomizedRetryPolicy();
        backoff.setNext(new long[] {BACKOFF_MILLIS});
        group.getGroupRetryPolicy().setCustomizedRetryPolicy(backoff);
        f.admin().createAndUpdateSubscriptionGroupConfig(f.brokerAddress(), group);
    }

    /** Nothing but the endpoint and the credentials. */
    ClientConfigurationBuilder defaults() {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(ENDPOINT);
        if (!f.account.equals(Account.NONE)) {
            builder.setCredentialProvider(
                new StaticSessionCredentialsProvider(f.account.accessKey(), f.account.secretKey()));
        }
        return builder;
    }

    /** The default timeout of 3 s is too short for many clients that start together on a busy machine. */
    ClientConfigurationBuilder patient() {
        return defaults().setRequestTimeout(Duration.ofMillis(Fixture.TIMEOUT_MILLIS));
    }

    // Producers.

    Producer producer() throws Exception {
        if (producer == null) {
            producer = producer(builder -> builder);
        }
        return producer;
    }

    Producer producer(UnaryOperator<ProducerBuilder> options) throws Exception {
        // A retry would hide a failed send.
        ProducerBuilder builder = PROVIDER.newProducerBuilder()
            .setClientConfiguration(patient().build()).setTopics(f.topic).setMaxAttempts(1);
        return closing(options.apply(builder).build());
    }

    Producer transactionalProducer(TransactionChecker checker) throws Exception {
        return producer(builder -> builder.setTransactionChecker(checker));
    }

    /** Sends a message, and leaves its transaction open. */
    static Transaction begin(Producer sender, MessageBuilder message) throws Exception {
        Transaction transaction = sender.beginTransaction();
        sender.send(message.build(), transaction);
        return transaction;
    }

    MessageBuilder message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(f.topic).setBody(body.getBytes(StandardCharsets.UTF_8));
    }

    /** Returns the message's id. */
    String send(String body, UnaryOperator<MessageBuilder> options) throws Exception {
        return producer().send(options.apply(message(body)).build()).getMessageId().toString();
    }

    String send(String body) throws Exception {
        return send(body, message -> message);
    }

    // Consumers.

    SimpleConsumer simpleConsumer() throws Exception {
        return simpleConsumer(builder -> builder);
    }

    SimpleConsumer simpleConsumer(UnaryOperator<SimpleConsumerBuilder> options) throws Exception {
        SimpleConsumerBuilder builder = PROVIDER.newSimpleConsumerBuilder()
            .setClientConfiguration(patient().build())
            .setConsumerGroup(f.group)
            .setSubscriptionExpressions(everythingIn(f.topic))
            .setAwaitDuration(POLL);
        return closing(options.apply(builder).build());
    }

    SimpleConsumer simpleConsumer(String topic, FilterExpression filter) throws Exception {
        return simpleConsumer(builder -> builder.setSubscriptionExpressions(Map.of(topic, filter)));
    }

    PushConsumer pushConsumer(MessageListener listener) throws Exception {
        return pushConsumer(listener, builder -> builder);
    }

    PushConsumer pushConsumer(MessageListener listener, UnaryOperator<PushConsumerBuilder> options) throws Exception {
        PushConsumerBuilder builder = PROVIDER.newPushConsumerBuilder()
            .setClientConfiguration(patient().build())
            .setConsumerGroup(f.group)
            .setSubscriptionExpressions(everythingIn(f.topic))
            .setMessageListener(listener);
        return closing(options.apply(builder).build());
    }

    /** A consumer keeps the map that it is given, and changes it as it subscribes. */
    static Map<String, FilterExpression> everythingIn(String topic) {
        return new HashMap<>(Map.of(topic, FilterExpression.SUB_ALL));
    }

    <C extends Closeable> C closing(C client) {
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

    // What the broker holds.

    /** Waits until the topic's first queue holds these bodies and no others. */
    void awaitStored(String... bodies) throws Exception {
        Check.equal("stored messages", List.of(bodies), Messages.bodies(f.read(f.queue(0), bodies.length)));
    }

    /** Fails until there is one. */
    List<String> deadLetters() throws Exception {
        return Messages.bodies(f.readAll(new MessageQueue(MixAll.getDLQTopic(f.group), f.brokerName(), 0)));
    }
}
