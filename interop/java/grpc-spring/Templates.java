package interop;

import static interop.SpringApplications.start;
import static interop.SpringApplications.template;
import static interop.Views.LONG;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.annotation.ExtConsumerResetConfiguration;
import org.apache.rocketmq.client.annotation.ExtProducerResetConfiguration;
import org.apache.rocketmq.client.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQTransactionChecker;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** The starter's template, which sends, receives and acknowledges. */
final class Templates {
    record Order(int number) {}

    @RocketMQTransactionListener
    static class Checker implements RocketMQTransactionChecker {
        @Override
        public TransactionResolution check(MessageView message) {
            return Views.body(message).equals("checked") ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN;
        }
    }

    @ExtProducerResetConfiguration(
        accessKey = "${rocketmq.producer.access-key:}",
        secretKey = "${rocketmq.producer.secret-key:}",
        requestTimeout = SpringApplications.TIMEOUT_SECONDS)
    static class SecondProducer extends RocketMQClientTemplate {}

    @ExtConsumerResetConfiguration(
        accessKey = "${rocketmq.simple-consumer.access-key:}",
        secretKey = "${rocketmq.simple-consumer.secret-key:}",
        consumerGroup = "${group}",
        tag = "paid",
        filterExpressionType = "tag",
        requestTimeout = SpringApplications.TIMEOUT_SECONDS)
    static class SecondConsumer extends RocketMQClientTemplate {}

    private Templates() {}

    @Scenario
    static void everyKindOfPayloadArrives(Fixture f) throws Exception {
        new GrpcClients(f, "NORMAL", 1);
        RocketMQClientTemplate template = template(start(f));
        Message<String> headed =
            MessageBuilder.withPayload("訂單").setHeader("rocketmq_KEYS", "a").setHeader("size", 3).build();
        SendReceipt receipt = template.syncSendNormalMessage(f.topic + ":paid", headed);
        template.syncSendNormalMessage(f.topic, "bytes".getBytes(StandardCharsets.UTF_8));
        template.syncSendNormalMessage(f.topic, new Order(7));
        template.convertAndSend(f.topic, "converted");
        template.asyncSendNormalMessage(f.topic, "async", null).get();

        List<MessageView> received = Views.receive(template.getSimpleConsumer(), 5, LONG);
        Check.equal("bodies", List.of("訂單", "bytes", "{\"number\":7}", "converted", "async"), Views.bodies(received));
        MessageView first = received.get(0);
        Check.equal("id", receipt.getMessageId(), first.getMessageId());
        Check.equal("tag", Optional.of("paid"), first.getTag());
        Check.equal("keys", List.of("a"), Views.keys(first));
        Check.equal("header", "3", first.getProperties().get("size"));
    }

    @Scenario
    static void onlyWhatIsNotAcknowledgedReturns(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        RocketMQClientTemplate template = template(start(f));
        String[] bodies = {"acknowledged", "acknowledged later", "left"};
        for (String body : bodies) {
            template.syncSendNormalMessage(f.topic, body);
        }
        clients.awaitStored(bodies);
        List<MessageView> received = template.receive(32, Views.SHORT);
        Check.equal("bodies", List.of(bodies), Views.bodies(received));
        template.ack(received.get(0));
        template.ackAsync(received.get(1)).get();
        Check.equal("redelivery", "left 2", Views.counted(Views.next(template.getSimpleConsumer())));
    }

    @Scenario
    static void delayedMessagesWait(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "DELAY", 1);
        RocketMQClientTemplate template = template(start(f));
        template.syncSendDelayMessage(f.topic, "tomorrow", Duration.ofHours(23));
        template.asyncSendDelayMessage(f.topic, "soon", Duration.ofSeconds(3), null).get();
        template.syncSendDelayMessage(f.topic, "later", Duration.ofSeconds(5));
        clients.awaitStored("soon", "later");
    }

    @Scenario
    static void transactionsAreDecidedOrCheckedBack(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        RocketMQClientTemplate template = template(start(f, Checker.class));
        template.sendMessageInTransaction(f.topic, "rolled back").getTransaction().rollback();
        template.sendMessageInTransaction(f.topic, "committed").getTransaction().commit();
        clients.awaitStored("committed");
        template.sendMessageInTransaction(f.topic, "checked");
        clients.awaitStored("committed", "checked");
    }

    @Scenario
    static void furtherTemplatesHaveClientsOfTheirOwn(Fixture f) throws Exception {
        new GrpcClients(f, "NORMAL", 1);
        ConfigurableApplicationContext application = start(f, SecondProducer.class, SecondConsumer.class);
        for (String tag : List.of("open", "paid")) {
            application.getBean(SecondProducer.class).syncSendNormalMessage(f.topic + ":" + tag, tag);
        }
        MessageView message = Views.next(application.getBean(SecondConsumer.class).getSimpleConsumer());
        Check.equal("delivery", "paid 1", Views.counted(message));
    }
}
