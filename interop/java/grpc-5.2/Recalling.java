package interop;

import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.RecallReceipt;
import org.apache.rocketmq.client.apis.producer.SendReceipt;

/** Taking back a delayed message. */
final class Recalling {
    private Recalling() {}

    @Scenario
    static void recalledMessagesNeverArrive(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "DELAY", 1);
        Producer producer = clients.producer();
        long moment = System.currentTimeMillis() + 12_000;
        SendReceipt first = producer.send(clients.message("first").setDeliveryTimestamp(moment).build());
        SendReceipt second = producer.send(clients.message("second").setDeliveryTimestamp(moment).build());
        RecallReceipt recalled = producer.recallMessage(f.topic, first.getRecallHandle());
        Check.equal("the first's id", first.getMessageId(), recalled.getMessageId());
        recalled = producer.recallMessageAsync(f.topic, second.getRecallHandle()).get();
        Check.equal("the second's id", second.getMessageId(), recalled.getMessageId());
        clients.send("kept", message -> message.setDeliveryTimestamp(moment + 1000));
        Check.equal("delivery", "kept 1", Views.counted(Views.next(clients.simpleConsumer())));
    }

    @Scenario
    static void deliveredMessageCannotBeRecalled(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "DELAY", 1);
        Producer producer = clients.producer();
        long moment = System.currentTimeMillis() + 4000;
        SendReceipt receipt = producer.send(clients.message("due").setDeliveryTimestamp(moment).build());
        clients.awaitStored("due");
        Check.soon(() -> Check.atLeast("the present", moment + 1, System.currentTimeMillis()));
        Refusal.of("the recall", () -> producer.recallMessage(f.topic, receipt.getRecallHandle()))
            .matches("response-code=");
    }
}
