package interop;

import static interop.Views.LONG;

import java.time.Duration;
import java.util.function.UnaryOperator;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;

/** What a gRPC client is refused, and that it can go on afterwards. */
final class Limits {
    private Limits() {}

    @Scenario
    static void unknownTopicIsNotFound(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        String unknown = f.topic + "_unknown";
        Refusal.of("a send", () -> clients.send("lost", message -> message.setTopic(unknown)))
            .hasCode(Refusal.TOPIC_NOT_FOUND);
        Refusal.of("a consumer's start", () -> clients.simpleConsumer(unknown, FilterExpression.SUB_ALL))
            .hasCode(Refusal.TOPIC_NOT_FOUND);
    }

    @Scenario
    static void topicTakesOnlyItsOwnType(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        // Apache has the client refuse these, by the types in the route. Sprocket does it itself.
        String mismatch = f.againstApache ? "%s.*\\[FIFO]" : "response-code=40014.*FIFO.*%s";
        Refusal.of("a normal message", () -> clients.send("normal")).matches(mismatch.formatted("NORMAL"));
        Refusal.of("a delayed message", () -> clients.send("delayed", delayed(Duration.ofSeconds(1))))
            .matches(mismatch.formatted("DELAY"));
        Refusal.of("a long message group", () -> clients.send("long", m -> m.setMessageGroup("g".repeat(64))))
            .hasCode(Refusal.ILLEGAL_MESSAGE_GROUP);
        clients.send("fifo", message -> message.setMessageGroup("g".repeat(63)));
        clients.awaitStored("fifo");
    }

    @Scenario
    static void malformedMessagesAreNotStored(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        Refusal.of("a reserved property", () -> clients.send("reserved", m -> m.addProperty("UNIQ_KEY", "mine")))
            .hasCode(Refusal.ILLEGAL_PROPERTY_KEY);
        Refusal.of("a separator in a property", () -> clients.send("split", m -> m.addProperty("a", "b\u0002c")))
            .hasCode(Refusal.ILLEGAL_PROPERTY_KEY);
        Refusal.of("a long property", () -> clients.send("long", m -> m.addProperty("a", "x".repeat(17 << 10))))
            .hasCode(Refusal.PROPERTIES_TOO_LARGE);
        Refusal.of("129 properties", () -> clients.send("many", properties(129))).hasCode(Refusal.PROPERTIES_TOO_LARGE);
        clients.send("fine", properties(128));
        clients.awaitStored("fine");
    }

    @Scenario
    static void delayOfTwoYearsIsRefused(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "DELAY", 1);
        Refusal.of("the send", () -> clients.send("distant", delayed(Duration.ofDays(730))))
            .hasCode(Refusal.ILLEGAL_DELIVERY_TIME);
    }

    @Scenario
    static void invisibilityIsBounded(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("hello");
        SimpleConsumer consumer = clients.simpleConsumer();
        Duration tooLong = Duration.ofHours(12).plusSeconds(1);
        Refusal.of("a receive for 9 s", () -> consumer.receive(1, Duration.ofSeconds(9)))
            .hasCode(Refusal.ILLEGAL_INVISIBLE_TIME);
        Refusal.of("a receive for over 12 h", () -> consumer.receive(1, tooLong))
            .hasCode(Refusal.ILLEGAL_INVISIBLE_TIME);
        MessageView message = Views.next(consumer);
        Refusal.of("a change to over 12 h", () -> consumer.changeInvisibleDuration(message, tooLong))
            .hasCode(Refusal.ILLEGAL_INVISIBLE_TIME);
    }

    @Scenario
    static void expiredReceiptIsRefused(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("hello");
        SimpleConsumer consumer = clients.simpleConsumer();
        MessageView expired = Views.next(consumer);
        consumer.changeInvisibleDuration(expired, Duration.ofSeconds(1));
        MessageView again = Views.next(consumer);
        Refusal.of("the ack", () -> consumer.ack(expired)).hasCode(Refusal.INVALID_RECEIPT);
        consumer.ack(again);
    }

    @Scenario
    static void malformedFilterIsRefused(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        SimpleConsumer consumer = clients.simpleConsumer();
        consumer.subscribe(f.topic, new FilterExpression("size >", FilterExpressionType.SQL92));
        Refusal.of("the receive", () -> consumer.receive(1, LONG)).hasCode(Refusal.ILLEGAL_FILTER);
    }

    private static UnaryOperator<MessageBuilder> delayed(Duration delay) {
        return message -> message.setDeliveryTimestamp(System.currentTimeMillis() + delay.toMillis());
    }

    private static UnaryOperator<MessageBuilder> properties(int count) {
        return message -> {
            Messages.numbered("p", count).forEach(name -> message.addProperty(name, "v"));
            return message;
        };
    }
}
