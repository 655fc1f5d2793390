package interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;

/**
 * As {@link Traffic}, with gRPC clients that know one endpoint: {@code GrpcTraffic NAMESRV ENDPOINT}.
 *
 * <p>A normal topic and a FIFO topic each have a producer, a push consumer and a simple consumer. The greeting gives
 * each topic's consumer groups.
 */
public final class GrpcTraffic implements Orders {
    private static final int SENDERS = 4;
    private static final int MESSAGE_GROUPS_PER_SENDER = 4;
    private static final long PAUSE_NANOS = 80_000_000;
    /** So many that no failover makes a dead letter. */
    private static final int RETRIES = 16;

    private final AtomicInteger begun = new AtomicInteger();
    private final Queue<List<Object>> answers = new ConcurrentLinkedQueue<>();
    private final Queue<List<Object>> deliveries = new ConcurrentLinkedQueue<>();
    private final List<Thread> senders = new ArrayList<>();
    private volatile boolean isResting;

    private GrpcTraffic() {}

    public static void main(String[] args) throws Exception {
        Harness.claimStandardOutput();
        Masters masters = new Masters(new Fixture("grpc-traffic", "any", args[0]));
        GrpcTraffic traffic = new GrpcTraffic();
        Map<String, List<String>> groups = new HashMap<>();
        for (String type : List.of("NORMAL", "FIFO")) {
            AccessPoint clients = new AccessPoint(args[1], type + "-traffic");
            masters.createTopic(clients.topic(), type);
            groups.put(clients.topic(), traffic.start(clients, masters, type.equals("FIFO")));
        }
        traffic.obey(groups);
    }

    @Override
    public Object carryOut(String verb, String rest) throws InterruptedException {
        if (verb.equals("rest")) {
            isResting = true;
            for (Thread sender : senders) {
                sender.join();
            }
            return "done";
        }
        Check.equal("the order", "news", verb);
        return Map.of("answers", Orders.drain(answers), "deliveries", Orders.drain(deliveries), "begun", begun.get());
    }

    private List<String> start(AccessPoint clients, Masters masters, boolean isFifo) throws Exception {
        String push = clients.topic() + "-push";
        String simple = clients.topic() + "-simple";
        masters.createGroup(push, isFifo, RETRIES);
        masters.createGroup(simple, isFifo, RETRIES);
        clients.startPushConsumer(push, message -> {
            note(push, message);
            return ConsumeResult.SUCCESS;
        });
        SimpleConsumer consumer = clients.simpleConsumer(simple);
        Producer producer = clients.producer().build();
        for (int n = 0; n < SENDERS; n++) {
            String sender = isFifo ? "sender-" + n : null;
            senders.add(new Thread(() -> keepSending(clients, producer, sender)));
            senders.get(senders.size() - 1).start();
            new Thread(() -> keepReceiving(consumer)).start();
        }
        return List.of(push, simple);
    }

    /** A sender with a name has message groups of its own, so their numbers rise in the order of their sends. */
    private void keepSending(AccessPoint clients, Producer producer, String name) {
        for (int turn = 0; !isResting; turn++) {
            int number = begun.getAndIncrement();
            String messageGroup = name == null ? "" : name + "-" + turn % MESSAGE_GROUPS_PER_SENDER;
            MessageBuilder message = clients.message(Traffic.bodyOf(number));
            if (name != null) {
                message.setMessageGroup(messageGroup);
            }
            try {
                SendReceiptImpl receipt = (SendReceiptImpl) producer.send(message.build());
                String id = receipt.getMessageId().toString();
                answers.add(List.of(number, id, clients.topic(), messageGroup, receipt.getOffset()));
            } catch (ClientException | RuntimeException failure) {
                System.err.println("message " + number + ": " + failure);
            }
            LockSupport.parkNanos(PAUSE_NANOS);
        }
    }

    private void keepReceiving(SimpleConsumer consumer) {
        while (true) {
            try {
                List<MessageView> batch = consumer.receive(32, AccessPoint.SHORTEST_INVISIBILITY);
                // All before the first ack, which may let another thread have what follows.
                batch.forEach(message -> note(consumer.getConsumerGroup(), message));
                for (MessageView message : batch) {
                    consumer.ack(message);
                }
            } catch (ClientException | RuntimeException failure) {
                System.err.println(consumer.getConsumerGroup() + ": " + failure);
                LockSupport.parkNanos(PAUSE_NANOS);
            }
        }
    }

    private void note(String group, MessageView message) {
        deliveries.add(List.of(group, AccessPoint.text(message), message.getMessageId().toString()));
    }
}
