package interop;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;

/** The gRPC clients of one topic, which know this one address of their cluster. They end with the JVM. */
record AccessPoint(String address, String topic) {
    /** The least that a receive may ask for. */
    static final Duration SHORTEST_INVISIBILITY = Duration.ofSeconds(10);

    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    static String text(MessageView message) {
        return StandardCharsets.UTF_8.decode(message.getBody()).toString();
    }

    MessageBuilder message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(StandardCharsets.UTF_8));
    }

    /** It makes one attempt, because a second would hide a failed send. */
    ProducerBuilder producer() {
        return PROVIDER.newProducerBuilder().setClientConfiguration(configuration()).setTopics(topic).setMaxAttempts(1);
    }

    SimpleConsumer simpleConsumer(String group) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(configuration()).setConsumerGroup(group)
            .setSubscriptionExpressions(everything()).setAwaitDuration(Duration.ofSeconds(5)).build();
    }

    void startPushConsumer(String group, MessageListener listener) throws ClientException {
        PROVIDER.newPushConsumerBuilder().setClientConfiguration(configuration()).setConsumerGroup(group)
            .setSubscriptionExpressions(everything()).setMessageListener(listener).build();
    }

    private ClientConfiguration configuration() {
        Duration timeout = Duration.ofMillis(Fixture.TIMEOUT_MILLIS);
        return ClientConfiguration.newBuilder().setEndpoints(address).setRequestTimeout(timeout).build();
    }

    private Map<String, FilterExpression> everything() {
        return Map.of(topic, FilterExpression.SUB_ALL);
    }
}
