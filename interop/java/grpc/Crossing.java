package interop;

import static interop.Views.next;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

/** Messages that are sent over one protocol and consumed over the other. */
final class Crossing {
    private Crossing() {}

    @Scenario
    static void remotingConsumerGetsAGrpcMessageWhole(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        String id = clients.send("訂單", message -> message.setTag("paid").setKeys("a", "b").addProperty("城市", "北京"));
        MessageExt message = f.consume().await(1).get(0).message();

        Check.equal("body", "訂單", Messages.body(message));
        Check.equal("id", id, message.getMsgId());
        Check.equal("tag", "paid", message.getTags());
        Check.equal("keys", "a b", message.getKeys());
        Check.equal("property", "北京", message.getUserProperty("城市"));
        Check.becomes("ids by key", List.of(id), () -> f.admin().queryMessage(f.topic, "b", 32, 0, Long.MAX_VALUE)
            .getMessageList().stream().map(MessageExt::getMsgId).toList());
    }

    @Scenario
    static void grpcConsumerGetsARemotingMessageWhole(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        Message sent = f.message("訂單");
        sent.setTags("paid");
        sent.setKeys(List.of("a", "b"));
        sent.putUserProperty("城市", "北京");
        SendResult result = f.send(sent);
        SimpleConsumer consumer = clients.simpleConsumer();
        MessageView message = next(consumer);

        Check.equal("delivery", "訂單 1", Views.counted(message));
        Check.equal("id", result.getMsgId(), message.getMessageId().toString());
        Check.equal("tag", Optional.of("paid"), message.getTag());
        Check.equal("keys", List.of("a", "b"), Views.keys(message));
        Check.equal("properties", Map.of("城市", "北京"), message.getProperties());
        consumer.ack(message);
    }

    @Scenario
    static void remotingBatchArrivesAsItsMessages(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        List<String> bodies = Messages.numbered("m", 3);
        SendResult result = Fixture.stored(f.producer().send(bodies.stream().map(f::message).toList()));
        List<MessageView> received = Views.receive(clients.simpleConsumer(), 3, Views.LONG);
        Check.equal("messages", bodies, Views.bodies(received));
        List<String> ids = received.stream().map(message -> message.getMessageId().toString()).toList();
        Check.equal("ids", result.getMsgId(), String.join(",", ids));
    }

    @Scenario
    static void compressedRemotingMessageArrivesPlain(Fixture f) throws Exception {
        compressedArrivesPlain(f, CompressionType.ZLIB);
    }

    static void compressedArrivesPlain(Fixture f, CompressionType type) throws Exception {
        GrpcClients clients = new GrpcClients(f, "NORMAL", 1);
        Message sent = f.message(String.join(" ", Messages.numbered("訂單", 2000)));
        f.producer().setCompressType(type);
        f.send(sent);
        MessageExt stored = f.read(f.queue(0), 1).get(0);
        Check.equal("compression", type, MessageSysFlag.getCompressionType(stored.getSysFlag()));
        Check.that(stored.getStoreSize() < sent.getBody().length, "it is stored compressed");
        Views.checkBody(sent.getBody(), next(clients.simpleConsumer()));
    }
}
