package interop;

import static interop.Views.LONG;
import static interop.Views.counted;
import static interop.Views.next;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The gRPC producer. */
final class Publishing {
    private static final int LARGEST_BODY = 4 << 20;

    private Publishing() {}

    @Scenario
    static void asynchronousSendsArriveUnderTheirIds(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 4);
        Map<String, CompletableFuture<SendReceipt>> receipts = new HashMap<>();
        for (String body : Messages.numbered("m", 100)) {
            receipts.put(body, clients.producer().sendAsync(clients.message(body).build()));
        }
        for (MessageView message : Views.receive(clients.simpleConsumer(), receipts.size(), LONG)) {
            Check.equal("id", receipts.remove(Views.body(message)).get().getMessageId(), message.getMessageId());
        }
        for (int queue = 0; queue < 4; queue++) {
            Check.atLeast("messages in queue " + queue, 1, f.readAll(f.queue(queue)).size());
        }
    }

    @Scenario
    static void largestBodyArrivesAndALargerIsRefused(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        // The client knows the limit only from the server's settings.
        Refusal.of("a byte too many", () -> clients.send("x".repeat(LARGEST_BODY + 1))).matches("=" + LARGEST_BODY);
        byte[] body = new byte[LARGEST_BODY];
        new Random(1).nextBytes(body);
        clients.send("replaced", message -> message.setBody(body));
        Views.checkBody(body, next(clients.simpleConsumer()));
    }

    @Scenario
    static void delayedMessageWaitsForItsMoment(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "DELAY", 1);
        SimpleConsumer consumer = clients.simpleConsumer();
        clients.producer();
        long moment = System.currentTimeMillis() + 4000;
        String id = clients.send("due", message -> message.setDeliveryTimestamp(moment));

        MessageView message = next(consumer);
        // Apache's timers round down to a second, and fire a second early.
        Check.atLeast("its arrival", f.againstApache ? moment - 2000 : moment, System.currentTimeMillis());
        Check.equal("delivery", "due 1", counted(message));
        Check.equal("id", id, message.getMessageId().toString());
        Check.equal("its moment", Optional.of(moment), message.getDeliveryTimestamp());
    }

    @Scenario
    static void topicWithoutATypeTakesEveryType(Fixture f) throws Exception {
        f.createTopic(1);
        GrpcClients clients = new GrpcClients(f);
        clients.send("normal");
        clients.send("fifo", message -> message.setMessageGroup("a"));
        Producer producer = clients.transactionalProducer(message -> TransactionResolution.UNKNOWN);
        GrpcClients.begin(producer, clients.message("committed")).commit();
        clients.send("delayed", message -> message.setDeliveryTimestamp(System.currentTimeMillis() + 1000));
        List<MessageView> received = Views.receive(clients.simpleConsumer(), 4, LONG);
        Check.equal("messages", List.of("normal", "fifo", "committed", "delayed"), Views.bodies(received));
    }
}
