package interop;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.message.MessageConst;

/** What has to outlast a server's own timers, which no setting shortens. Here the passing of time is the subject. */
final class Lasting {
    /** A push consumer's message is first hidden for 60 s. */
    private static final Duration PAST_THE_FIRST_LEASE = Duration.ofSeconds(75);

    private Lasting() {}

    @Scenario
    static void slowListenerKeepsItsMessage(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("slow");
        Deliveries deliveries = holdFirstAttempt(clients, false);
        // Past the end of the renewed lease, when a message would return if its first receipt no longer served.
        Thread.sleep(60_000);
        Check.equal("deliveries", List.of("slow 1"), deliveries.all());
    }

    @Scenario
    static void slowListenerCanStillAskForARetry(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        clients.send("slow");
        Deliveries deliveries = holdFirstAttempt(clients, true);
        long failed = System.currentTimeMillis();
        deliveries.awaitExactly(List.of("slow 1", "slow 2"));
        Check.that(System.currentTimeMillis() - failed < 20_000, "the retry does not wait for the lease to end");
    }

    @Scenario
    static void slowListenerKeepsItsPlaceInTheOrder(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "FIFO", 1);
        clients.send("slow", message -> message.setMessageGroup("a"));
        Deliveries deliveries = holdFirstAttempt(clients, false);
        clients.send("next", message -> message.setMessageGroup("a"));
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));
        Check.equal("deliveries", List.of("slow 1", "next 1"), deliveries.all());
    }

    @Scenario
    static void uncheckedTransactionIsCommittedAfterAMinute(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        Producer producer = clients.transactionalProducer(message -> TransactionResolution.ROLLBACK);
        Transaction transaction = GrpcClients.begin(
            producer, clients.message("late").addProperty(MessageConst.PROPERTY_CHECK_IMMUNITY_TIME_IN_SECONDS, "600"));
        Thread.sleep(60_000);
        transaction.commit();
        clients.awaitStored("late");
    }

    /** Returns when the listener is done with the message "slow", and has not been given it again meanwhile. */
    private static Deliveries holdFirstAttempt(GrpcClients clients, boolean fails) throws Exception {
        CompletableFuture<Boolean> verdict = new CompletableFuture<>();
        Deliveries deliveries = new Deliveries(message -> Views.counted(message).equals("slow 1") && verdict.join());
        clients.pushConsumer(deliveries);
        clients.pushConsumer(deliveries);
        deliveries.awaitExactly(List.of("slow 1"));
        Thread.sleep(PAST_THE_FIRST_LEASE.toMillis());
        Check.equal("deliveries while the listener works", List.of("slow 1"), deliveries.all());
        verdict.complete(fails);
        return deliveries;
    }
}
