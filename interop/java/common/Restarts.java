package interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentSkipListMap;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

final class Restarts {
    private Restarts() {}

    @Scenario(setup = Scenario.Setup.EXCLUSIVE)
    static void groupResumesAfterACleanRestart(Fixture f) throws Exception {
        f.createTopic(1);
        Groups.consumeAndLeave(f, f.sendNumbered("consumed", 5));
        List<String> waiting = f.sendNumbered("waiting", 5);

        Harness.order(Harness.Broker.STOP);
        Harness.order(Harness.Broker.START);

        Check.equal("committed offset", 5L, f.committedOffset(0));
        f.consume().awaitExactly(waiting);
        Check.equal("next offset", 10L, f.send(f.message("next")).getQueueOffset());
    }

    @Scenario(setup = Scenario.Setup.EXCLUSIVE)
    static void acknowledgedMessagesSurviveAKillAndClientsCarryOn(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        DefaultMQProducer producer = f.producer();
        Map<Long, String> acknowledged = new ConcurrentSkipListMap<>();
        CompletableFuture<Void> load = CompletableFuture.runAsync(() -> sendUntilFailure(f, producer, acknowledged));
        Check.soon(() -> Check.atLeast("the number of acknowledged messages", 200, acknowledged.size()));

        Harness.order(Harness.Broker.KILL);
        load.get();
        Harness.order(Harness.Broker.START);

        List<String> after = f.sendNumbered("after", 5);
        inbox.awaitAll(after);
        inbox.awaitAll(List.copyOf(acknowledged.values()));
        List<String> stored = Messages.bodies(f.readAll(f.queue(0)));
        for (var message : acknowledged.entrySet()) {
            String body = message.getValue();
            Check.equal("body at offset " + message.getKey(), body, stored.get(message.getKey().intValue()));
            Check.that(Lookups.byKey(f, f.topic, body).contains(body), body + " is found by its key");
        }
    }

    @Scenario(setup = Scenario.Setup.EXCLUSIVE, except = {
        @Scenario.Except(apache = 4, because = "the consumer skips the messages that get the lost ones' offsets"),
        @Scenario.Except(apache = 5, because = "the consumer skips the messages that get the lost ones' offsets")})
    static void runningConsumerGetsAllThatIsSentAfterARestore(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        inbox.awaitAll(f.sendNumbered("kept", 5));
        Harness.order(Harness.Broker.STOP);
        Harness.order(Harness.Broker.BACK_UP);
        Harness.order(Harness.Broker.START);
        inbox.awaitAll(f.sendNumbered("lost", 5));

        Harness.order(Harness.Broker.STOP);
        Harness.order(Harness.Broker.RESTORE);
        Harness.order(Harness.Broker.START);

        inbox.awaitAll(f.sendNumbered("new", 10));
    }

    private static void sendUntilFailure(Fixture f, DefaultMQProducer producer, Map<Long, String> acknowledged) {
        for (int n = 0; ; n++) {
            Message message = f.message("load-" + n);
            message.setKeys("load-" + n);
            try {
                acknowledged.put(Fixture.stored(producer.send(message)).getQueueOffset(), "load-" + n);
            } catch (Exception brokerIsGone) {
                return;
            }
        }
    }
}
