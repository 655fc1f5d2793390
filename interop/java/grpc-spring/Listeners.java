package interop;

import static interop.SpringApplications.TIMEOUT_SECONDS;
import static interop.SpringApplications.start;
import static interop.SpringApplications.template;

import java.util.List;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.MessageBuilder;

/** The starter's annotated push consumers. */
final class Listeners {
    /** It never takes "poison", and takes "flaky" at the second attempt. */
    abstract static class Fussy extends Deliveries implements RocketMQListener {
        Fussy() {
            super(message -> Views.body(message).equals("poison") || Views.counted(message).equals("flaky 1"));
        }
    }

    @RocketMQMessageListener(consumerGroup = "${group}", tag = "*", requestTimeout = TIMEOUT_SECONDS)
    static class Everything extends Fussy {}

    @RocketMQMessageListener(consumerGroup = "${group}", tag = "red", requestTimeout = TIMEOUT_SECONDS)
    static class ByTag extends Fussy {}

    @RocketMQMessageListener(
        consumerGroup = "${group}_sql",
        tag = "size > 1",
        filterExpressionType = "sql92",
        requestTimeout = TIMEOUT_SECONDS)
    static class BySql extends Fussy {}

    private Listeners() {}

    @Scenario
    static void failuresAreRetriedUpToADeadLetter(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 2);
        ConfigurableApplicationContext application = start(f, Everything.class);
        for (String body : List.of("fine", "flaky", "poison")) {
            template(application).syncSendNormalMessage(f.topic, body);
        }
        Check.becomes("dead letters", List.of("poison"), clients::deadLetters);
        application.getBean(Everything.class)
            .awaitExactly(List.of("fine 1", "flaky 1", "flaky 2", "poison 1", "poison 2", "poison 3"));
    }

    @Scenario
    static void messageGroupKeepsItsOrder(Fixture f) throws Exception {
        new GrpcClients(f, "FIFO", 2);
        ConfigurableApplicationContext application = start(f, Everything.class);
        RocketMQClientTemplate template = template(application);
        template.syncSendFifoMessage(f.topic, "first", "a");
        template.asyncSendFifoMessage(f.topic, "flaky", "a", null).get();
        template.syncSendFifoMessage(f.topic, "last", "a");
        List<String> expected = List.of("first 1", "flaky 1", "flaky 2", "last 1");
        Check.becomes("deliveries", expected, application.getBean(Everything.class)::all);
    }

    @Scenario
    static void eachListenerSelectsForItself(Fixture f) throws Exception {
        new GrpcClients(f, "NORMAL", 1);
        ConfigurableApplicationContext application = start(f, ByTag.class, BySql.class);
        for (String body : List.of("green-1", "red-1", "green-2", "red-2")) {
            String[] parts = body.split("-");
            template(application).syncSendNormalMessage(
                f.topic + ":" + parts[0], MessageBuilder.withPayload(body).setHeader("size", parts[1]).build());
        }
        application.getBean(ByTag.class).awaitExactly(List.of("red-1 1", "red-2 1"));
        application.getBean(BySql.class).awaitExactly(List.of("green-2 1", "red-2 1"));
    }
}
