package interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** One scenario's applications. Their annotations find its names in {@code ${topic}} and {@code ${group}}. */
final class Stage {
    static final int TIMEOUT_MILLIS = 20_000;

    /** Spring Boot sets up logging for the whole JVM each time an application starts. */
    private static final Object STARTING = new Object();

    /** A running instance of {@link Application}. */
    record Instance(ConfigurableApplicationContext context) {
        <T> T bean(Class<T> type) {
            return context.getBean(type);
        }

        RocketMQTemplate template() {
            return bean(RocketMQTemplate.class);
        }

        void stop() {
            context.close();
        }
    }

    final String topic;
    final String group;

    private final String namesrv;
    private final List<Instance> instances = new ArrayList<>();
    private final List<String> properties = new ArrayList<>();

    Stage(String namesrv, String topic) {
        this.namesrv = namesrv;
        this.topic = topic;
        this.group = topic + "_group";
    }

    void close() {
        instances.forEach(Instance::stop);
    }

    /** Adds to the properties of the applications that start from now on. */
    Stage with(String... settings) {
        properties.addAll(List.of(settings));
        return this;
    }

    /** Creates the topic, and starts the first application. */
    Instance open(int queues, Class<?>... beans) throws Exception {
        DefaultMQProducer operator = new DefaultMQProducer(group + "_operator");
        operator.setNamesrvAddr(namesrv);
        Application.tune(operator);
        operator.start();
        try {
            // Apache's name server can miss one of two topics that are created at once.
            Check.becomes("routed queues", queues, () -> {
                operator.createTopic("TBW102", topic, queues, Map.of());
                return operator.fetchPublishMessageQueues(topic).size();
            });
        } finally {
            operator.shutdown();
        }
        return start(beans);
    }

    Instance start(Class<?>... beans) {
        SpringApplicationBuilder application = new SpringApplicationBuilder(Application.class)
            .sources(beans)
            .web(WebApplicationType.NONE)
            .bannerMode(Banner.Mode.OFF)
            .registerShutdownHook(false)
            .properties(
                "topic=" + topic,
                "group=" + group,
                "rocketmq.name-server=" + namesrv,
                "rocketmq.producer.group=" + group + "_producer",
                "rocketmq.producer.send-message-timeout=" + TIMEOUT_MILLIS,
                // A retry would hide a failed send.
                "rocketmq.producer.retry-times-when-send-failed=0",
                "rocketmq.producer.retry-times-when-send-async-failed=0")
            .properties(properties.toArray(String[]::new));
        synchronized (STARTING) {
            Instance instance = new Instance(application.run());
            instances.add(instance);
            return instance;
        }
    }

    MessageQueue queue(int id) {
        return new MessageQueue(topic, "broker-a", id);
    }

    /** Sends numbered bodies to the queues in turn, and returns them. */
    List<String> sendNumbered(Instance sender, String prefix, int count) {
        List<String> bodies = numbered(prefix, count);
        bodies.forEach(body -> stored(sender.template().syncSend(topic, body)));
        return bodies;
    }

    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(n -> "%s %02d".formatted(prefix, n)).toList();
    }

    static SendResult stored(SendResult result) {
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }
}
