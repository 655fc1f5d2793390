package interop;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The push consumer that works on several message groups of one queue at once, and so acknowledges out of order. */
final class Accelerating {
    private Accelerating() {}

    @Scenario
    static void messageGroupOvertakesASlowOne(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        String[] bodies = {"a-0", "b-0", "a-1", "b-1"};
        for (String body : bodies) {
            clients.send(body, message -> message.setMessageGroup(body.substring(0, 1)));
        }
        clients.awaitStored(bodies);
        CompletableFuture<Boolean> fails = new CompletableFuture<>();
        Deliveries deliveries = new Deliveries(message -> Views.body(message).equals("a-0") && fails.join());
        clients.pushConsumer(deliveries, builder -> builder.setEnableFifoConsumeAccelerator(true));
        deliveries.awaitExactly(List.of("a-0 1", "b-0 1", "b-1 1"));

        fails.complete(false);
        Check.becomes("committed offset", 4L, () -> f.committedOffset(0));
        Check.equal("group a", List.of("a-0 1", "a-1 1"), deliveries.startingWith("a"));
        Check.equal("group b", List.of("b-0 1", "b-1 1"), deliveries.startingWith("b"));
    }
}
