package interop;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

final class Sending {
    private static final int MESSAGE_ILLEGAL = 13;

    private Sending() {}

    @Scenario
    static void syncSendKeepsEveryField(Fixture f) throws Exception {
        f.createTopic(2);
        f.send(f.message("first"), 1);
        Message message = f.message("訂單 paid");
        message.setTags("標籤");
        message.setKeys(List.of("order-1", "user-2"));
        message.setFlag(-7);
        message.putUserProperty("note", "a \"quoted\\\" line\n🚀");
        long before = System.currentTimeMillis();
        SendResult result = f.send(message, 1);
        long after = System.currentTimeMillis();

        Check.equal("acknowledged queue", f.queue(1), result.getMessageQueue());
        Check.equal("acknowledged offset", 1L, result.getQueueOffset());
        MessageExt stored = f.read(f.queue(1), 2).get(1);
        Check.equal("body", "訂單 paid", Messages.body(stored));
        Check.equal("body checksum", UtilAll.crc32(stored.getBody()), stored.getBodyCRC());
        Check.equal("topic", f.topic, stored.getTopic());
        Check.equal("queue", 1, stored.getQueueId());
        Check.equal("offset", 1L, stored.getQueueOffset());
        Check.equal("tag", "標籤", stored.getTags());
        Check.equal("keys", message.getKeys(), stored.getKeys());
        Check.equal("flag", -7, stored.getFlag());
        Check.equal("property", message.getUserProperty("note"), stored.getUserProperty("note"));
        Check.equal("cluster", "DefaultCluster", stored.getProperty("CLUSTER"));
        Check.equal("unique id", result.getMsgId(), stored.getMsgId());
        Check.equal("offset id", result.getOffsetMsgId(), ((MessageClientExt) stored).getOffsetMsgId());
        Check.equal("born host", "127.0.0.1", stored.getBornHostString());
        Check.equal("store host", "/" + f.brokerAddress(), stored.getStoreHost().toString());
        Check.atLeast("the born time", before, stored.getBornTimestamp());
        Check.atLeast("the store time", stored.getBornTimestamp(), stored.getStoreTimestamp());
        Check.atLeast("the time of the acknowledgement", stored.getStoreTimestamp(), after);
        Check.equal("the other queue", List.of(), f.readAll(f.queue(0)));
    }

    @Scenario
    static void asyncSendsLandAtTheirAcknowledgedOffsets(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> bodies = Messages.numbered("async", 200);
        List<CompletableFuture<SendResult>> results = new ArrayList<>();
        for (String body : bodies) {
            CompletableFuture<SendResult> result = new CompletableFuture<>();
            results.add(result);
            f.producer().send(f.message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult sent) {
                    result.complete(sent);
                }

                @Override
                public void onException(Throwable failure) {
                    result.completeExceptionally(failure);
                }
            });
        }
        CompletableFuture.allOf(results.toArray(new CompletableFuture<?>[0]))
            .get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS);

        List<String> stored = Messages.bodies(f.read(f.queue(0), bodies.size()));
        for (int n = 0; n < bodies.size(); n++) {
            int offset = (int) Fixture.stored(results.get(n).get()).getQueueOffset();
            Check.equal("body at offset " + offset, bodies.get(n), stored.get(offset));
        }
    }

    @Scenario
    static void oneWaySendsAreStored(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> bodies = Messages.numbered("one-way", 10);
        for (String body : bodies) {
            f.producer().sendOneway(f.message(body));
        }
        Check.equal("bodies", bodies, Messages.bodies(f.read(f.queue(0), 10)).stream().sorted().toList());
    }

    @Scenario
    static void batchIsStoredAsConsecutiveMessages(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(f.message("single"));
        List<String> bodies = Messages.numbered("item", 5);
        List<Message> batch = bodies.stream().map(f::message).toList();
        batch.forEach(item -> item.setTags("tag-of-" + Messages.body(item)));
        SendResult result = Fixture.stored(f.producer().send(batch));

        Check.equal("first offset", 1L, result.getQueueOffset());
        List<MessageExt> stored = f.read(f.queue(0), 6).subList(1, 6);
        Check.equal("bodies", bodies, Messages.bodies(stored));
        Check.equal("tags", Messages.numbered("tag-of-item", 5), stored.stream().map(Message::getTags).toList());
        List<String> ids = stored.stream().map(item -> ((MessageClientExt) item).getOffsetMsgId()).toList();
        Check.equal("offset ids", String.join(",", ids), result.getOffsetMsgId());
    }

    @Scenario
    static void zlibBodyStaysCompressed(Fixture f) throws Exception {
        staysCompressed(f, CompressionType.ZLIB);
    }

    @Scenario(properties = "rocketmq.message.compressType=LZ4")
    static void lz4BodyStaysCompressed(Fixture f) throws Exception {
        staysCompressed(f, CompressionType.LZ4);
    }

    @Scenario(properties = "rocketmq.message.compressType=ZSTD")
    static void zstdBodyStaysCompressed(Fixture f) throws Exception {
        staysCompressed(f, CompressionType.ZSTD);
    }

    private static void staysCompressed(Fixture f, CompressionType type) throws Exception {
        f.createTopic(1);
        String body = "a line that repeats\n".repeat(5000);
        f.send(f.message(body));

        MessageExt stored = f.read(f.queue(0), 1).get(0);
        Check.equal("body", body, Messages.body(stored));
        Check.equal("compression", type, MessageSysFlag.getCompressionType(stored.getSysFlag()));
        Check.that(stored.getStoreSize() < body.length() / 10, "the record is much smaller than the body");
    }

    @Scenario
    static void largeBodyIsKeptAndOversizedOneIsRefused(Fixture f) throws Exception {
        f.createTopic(1);
        DefaultMQProducer producer = f.producer();
        producer.setMaxMessageSize(8 << 20);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        Message oversized = new Message(f.topic, new byte[5 << 20]);
        MQBrokerException refusal = Check.refused("5 MiB", MQBrokerException.class, () -> f.send(oversized, 0));
        Check.equal("response code", MESSAGE_ILLEGAL, refusal.getResponseCode());

        byte[] large = new byte[3 << 20];
        new Random(1).nextBytes(large);
        Check.equal("offset", 0L, f.send(new Message(f.topic, large)).getQueueOffset());
        Check.that(Arrays.equals(large, f.read(f.queue(0), 1).get(0).getBody()), "3 MiB come back unchanged");
    }
}
