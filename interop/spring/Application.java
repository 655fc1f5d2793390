package interop;

import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;

/** The starter's auto-configuration does all the wiring. Each scenario adds its own listeners. */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableAutoConfiguration
class Application {
    private static final AtomicInteger INSTANCES = new AtomicInteger();

    @Bean
    static BeanPostProcessor clientTuner() {
        return new BeanPostProcessor() {
            @Override
            public Object postProcessBeforeInitialization(Object bean, String name) {
                if (bean instanceof ClientConfig client) {
                    tune(client);
                }
                if (bean instanceof DefaultLitePullConsumer consumer) {
                    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
                }
                return bean;
            }
        };
    }

    /** Gives a client connections of its own, as in a separate process, and timers that the starter cannot set. */
    static void tune(ClientConfig client) {
        client.setInstanceName(ProcessHandle.current().pid() + "-" + INSTANCES.incrementAndGet());
        client.setMqClientApiTimeout(Stage.TIMEOUT_MILLIS);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
        client.setPersistConsumerOffsetInterval(500);
    }
}
