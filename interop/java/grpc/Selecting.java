package interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;

/** The filters of gRPC consumers. */
final class Selecting {
    private static final FilterExpression BY_TAG = new FilterExpression("red || blue");
    private static final FilterExpression BY_SQL =
        new FilterExpression("size > 1 AND TAGS <> 'green'", FilterExpressionType.SQL92);

    private Selecting() {}

    @Scenario
    static void simpleConsumerSelectsByTag(Fixture f) throws Exception {
        Check.equal("messages", List.of("red-1", "red-2", "blue-3"), receive(f, BY_TAG, 3));
    }

    @Scenario
    static void simpleConsumerSelectsBySql(Fixture f) throws Exception {
        Check.equal("messages", List.of("red-2", "blue-3"), receive(f, BY_SQL, 2));
    }

    @Scenario
    static void pushConsumerSelectsByTag(Fixture f) throws Exception {
        listen(f, BY_TAG).awaitExactly(List.of("red-1 1", "red-2 1", "blue-3 1"));
    }

    @Scenario
    static void pushConsumerSelectsBySql(Fixture f) throws Exception {
        listen(f, BY_SQL).awaitExactly(List.of("red-2 1", "blue-3 1"));
    }

    private static List<String> receive(Fixture f, FilterExpression filter, int count) throws Exception {
        SimpleConsumer consumer = stock(f).simpleConsumer(f.topic, filter);
        return Views.bodies(Views.receive(consumer, count, Views.LONG));
    }

    private static Deliveries listen(Fixture f, FilterExpression filter) throws Exception {
        Deliveries deliveries = new Deliveries();
        // With one thread, a message that should have been left out comes before the last.
        stock(f).pushConsumer(
            deliveries,
            builder -> builder.setSubscriptionExpressions(Map.of(f.topic, filter)).setConsumptionThreadCount(1));
        return deliveries;
    }

    /** Each body is the message's tag and size. Both filters take the last. */
    private static GrpcClients stock(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("bare");
        for (String body : List.of("red-1", "green-2", "red-2", "blue-3")) {
            String[] parts = body.split("-");
            clients.send(body, message -> message.setTag(parts[0]).addProperty("size", parts[1]));
        }
        return clients;
    }
}
