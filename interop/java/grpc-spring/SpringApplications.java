package interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;

/** A fixture's applications on the v5 starter. Annotations find its group in {@code ${group}}. */
final class SpringApplications {
    static final int TIMEOUT_SECONDS = Fixture.TIMEOUT_MILLIS / 1000;

    /** Spring Boot sets up logging for the whole JVM each time an application starts. */
    private static final Object STARTING = new Object();

    @EnableAutoConfiguration
    static class Wiring {}

    private SpringApplications() {}

    /** The application signs as the fixture's account. */
    static ConfigurableApplicationContext start(Fixture f, Class<?>... beans) {
        Map<String, Object> properties = new HashMap<>();
        for (String client : List.of("producer", "simple-consumer", "push-consumer")) {
            String prefix = "rocketmq." + client;
            properties.put(prefix + ".endpoints", GrpcClients.ENDPOINT);
            properties.put(prefix + ".topic", f.topic);
            properties.put(prefix + ".request-timeout", TIMEOUT_SECONDS);
            if (!f.account.equals(Account.NONE)) {
                properties.put(prefix + ".access-key", f.account.accessKey());
                properties.put(prefix + ".secret-key", f.account.secretKey());
            }
        }
        // A retry would hide a failed send.
        properties.put("rocketmq.producer.max-attempts", 1);
        properties.put("rocketmq.simple-consumer.consumer-group", f.group);
        properties.put("rocketmq.simple-consumer.tag", "*");
        properties.put("group", f.group);

        SpringApplication application = new SpringApplication(Wiring.class);
        application.addPrimarySources(List.of(beans));
        application.setDefaultProperties(properties);
        application.setBannerMode(Banner.Mode.OFF);
        application.setRegisterShutdownHook(false);
        synchronized (STARTING) {
            return new GrpcClients(f).closing(application.run());
        }
    }

    static RocketMQClientTemplate template(ConfigurableApplicationContext application) {
        return application.getBean("rocketMQClientTemplate", RocketMQClientTemplate.class);
    }
}
