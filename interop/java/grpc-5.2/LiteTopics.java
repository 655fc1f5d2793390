package interop;

import static interop.GrpcClients.PROVIDER;

/** Sprocket has none, and has to say so. It creates no topic of type LITE, so these try one without a type. */
final class LiteTopics {
    /** The status for what is unsupported, with a text that names the feature. */
    private static final String EXPLANATION = "response-code=50500.*lite topics";

    private LiteTopics() {}

    @Scenario
    static void liteMessageIsRefused(Fixture f) throws Exception {
        f.createTopic(1);
        GrpcClients clients = new GrpcClients(f);
        Refusal.of("the send", () -> clients.send("hello", message -> message.setLiteTopic("a"))).matches(EXPLANATION);
        clients.awaitStored();
    }

    @Scenario
    static void liteConsumersAreRefused(Fixture f) throws Exception {
        f.createTopic(1);
        GrpcClients clients = new GrpcClients(f);
        Refusal.of("a push consumer", () -> clients.closing(PROVIDER.newLitePushConsumerBuilder()
                .setClientConfiguration(clients.patient().build())
                .setConsumerGroup(f.group)
                .bindTopic(f.topic)
                .setMessageListener(new Deliveries())
                .build()).subscribeLite("a"))
            .matches(EXPLANATION);
        Refusal.of("a simple consumer", () -> clients.closing(PROVIDER.newLiteSimpleConsumerBuilder()
                .setClientConfiguration(clients.patient().build())
                .setConsumerGroup(f.group)
                .bindTopic(f.topic)
                .setAwaitDuration(GrpcClients.POLL)
                .build()).subscribeLite("a"))
            .matches(EXPLANATION);
    }
}
