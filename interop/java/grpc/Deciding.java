package interop;

import static interop.GrpcClients.begin;
import static interop.Views.body;
import static interop.Views.counted;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Transactions over gRPC. */
final class Deciding {
    private Deciding() {}

    @Scenario
    static void messageIsHiddenUntilItsCommit(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        Producer producer = clients.transactionalProducer(message -> TransactionResolution.UNKNOWN);
        Transaction earlier = producer.beginTransaction();
        SendReceipt receipt = producer.send(clients.message("earlier").addProperty("size", "3").build(), earlier);
        begin(producer, clients.message("later")).commit();
        clients.awaitStored("later");
        earlier.commit();

        List<MessageView> received = Views.receive(clients.simpleConsumer(), 2, Views.LONG);
        Check.equal("messages", List.of("later", "earlier"), Views.bodies(received));
        Check.equal("id", receipt.getMessageId(), received.get(1).getMessageId());
        Check.equal("property", "3", received.get(1).getProperties().get("size"));
    }

    @Scenario
    static void rollbackEndsTheTransaction(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        AtomicBoolean rolledBack = new AtomicBoolean();
        // If the rollback left its transaction open, this would commit it before the next.
        Producer producer = clients.transactionalProducer(
            message -> rolledBack.get() ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN);
        begin(producer, clients.message("rolled back")).rollback();
        rolledBack.set(true);
        begin(producer, clients.message("checked"));
        clients.awaitStored("checked");
    }

    @Scenario
    static void checkBackDecidesWhatWasLeftOpen(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        Map<String, MessageView> asked = new ConcurrentHashMap<>();
        Producer producer = clients.transactionalProducer(message -> {
            boolean isFirst = asked.putIfAbsent(body(message), message) == null;
            if (body(message).equals("unwanted")) {
                // Were the rollback lost, there would be a second question.
                return isFirst ? TransactionResolution.ROLLBACK : TransactionResolution.COMMIT;
            }
            return isFirst ? TransactionResolution.UNKNOWN : TransactionResolution.COMMIT;
        });
        begin(producer, clients.message("unwanted"));
        SendReceipt receipt = producer.send(
            clients.message("wanted").setTag("paid").setKeys("a").addProperty("size", "3").build(),
            producer.beginTransaction());
        Check.equal("delivery", "wanted 1", counted(Views.next(clients.simpleConsumer())));
        clients.awaitStored("wanted");

        Check.that(asked.containsKey("unwanted"), "the producer was asked about both");
        MessageView question = asked.get("wanted");
        Check.equal("id", receipt.getMessageId(), question.getMessageId());
        Check.equal("topic", f.topic, question.getTopic());
        Check.equal("tag", Optional.of("paid"), question.getTag());
        Check.equal("keys", List.of("a"), Views.keys(question));
        Check.equal("property", "3", question.getProperties().get("size"));
    }

    @Scenario
    static void anotherProducerIsAskedWhenTheSenderHasLeft(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        try (Producer sender = clients.transactionalProducer(message -> TransactionResolution.UNKNOWN)) {
            begin(sender, clients.message("orphan"));
        }
        clients.transactionalProducer(message -> TransactionResolution.COMMIT);
        clients.awaitStored("orphan");
    }

    @Scenario
    static void senderCommitsAfterSeveralChecks(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "TRANSACTION", 1);
        AtomicInteger checks = new AtomicInteger();
        Producer producer = clients.transactionalProducer(message -> {
            checks.incrementAndGet();
            return TransactionResolution.UNKNOWN;
        });
        Transaction transaction = begin(producer, clients.message("late"));
        Check.soon(() -> Check.atLeast("the number of checks", 2, checks.get()));
        clients.awaitStored();
        transaction.commit();
        clients.awaitStored("late");
    }
}
