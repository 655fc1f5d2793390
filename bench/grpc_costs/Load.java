package interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Apache's gRPC producer and simple consumer, which take {@link Orders}. One failed call fails an order. */
public final class Load implements Orders {
    private static final int IN_FLIGHT = 64;
    private static final int BATCH = 32;
    private static final Duration INVISIBILITY = Duration.ofMinutes(1);

    private final ExecutorService receivers = Executors.newCachedThreadPool();
    private AccessPoint clients;
    private Producer producer;
    private SimpleConsumer consumer;
    private int bodyBytes;

    private Load() {}

    /** Its greeting is how many messages it keeps in flight, and how many it receives at a time. */
    public static void main(String[] args) throws Exception {
        Harness.claimStandardOutput();
        new Load().obey(List.of(IN_FLIGHT, BATCH));
    }

    @Override
    public Object carryOut(String verb, String rest) throws Exception {
        String[] words = rest.split(" ");
        return switch (verb) {
            case "connect" -> connect(new AccessPoint(words[0], words[1]), words[2]);
            case "send" -> send(Integer.parseInt(words[0]), Long.parseLong(words[1]));
            case "receive" -> receive(Integer.parseInt(words[0]));
            case "close" -> close();
            default -> throw new IllegalArgumentException("no such order: " + verb);
        };
    }

    private String connect(AccessPoint accessPoint, String group) throws Exception {
        clients = accessPoint;
        producer = clients.producer().build();
        consumer = clients.simpleConsumer(group);
        return "done";
    }

    private String close() throws Exception {
        producer.close();
        consumer.close();
        return "done";
    }

    /** Returns how many messages it sent. */
    private int send(int bytes, long millis) throws Exception {
        bodyBytes = bytes;
        byte[] body = new byte[bytes];
        new Random(1).nextBytes(body);
        // The client gives each send an id of its own.
        Message message = clients.message("replaced").setBody(body).build();
        Semaphore room = new Semaphore(IN_FLIGHT);
        AtomicReference<Throwable> failure = new AtomicReference<>();
        int count = 0;
        for (long end = System.nanoTime() + millis * 1_000_000; System.nanoTime() < end; count++) {
            room.acquire();
            producer.sendAsync(message).whenComplete((receipt, problem) -> {
                failure.compareAndSet(null, problem);
                room.release();
            });
        }
        room.acquire(IN_FLIGHT);
        Check.equal("the first failure of a send", null, failure.get());
        return count;
    }

    /** Returns how many messages it received and acknowledged. */
    private int receive(int count) throws Exception {
        AtomicInteger unclaimed = new AtomicInteger(count);
        List<Callable<Integer>> loops = new ArrayList<>();
        for (int n = 0; n < IN_FLIGHT / BATCH; n++) {
            loops.add(() -> receiveShare(unclaimed));
        }
        int received = 0;
        for (Future<Integer> loop : receivers.invokeAll(loops)) {
            received += loop.get();
        }
        return received;
    }

    /** It asks only for messages that are there, so no receive is left waiting at the end. */
    private int receiveShare(AtomicInteger unclaimed) throws Exception {
        int received = 0;
        while (true) {
            int wanted = Math.min(BATCH, unclaimed.getAndUpdate(left -> Math.max(0, left - BATCH)));
            if (wanted == 0) {
                return received;
            }
            List<MessageView> batch = consumer.receive(wanted, INVISIBILITY);
            Check.that(!batch.isEmpty(), "a receive finds the messages that were sent");
            unclaimed.addAndGet(wanted - batch.size());
            for (MessageView message : batch) {
                Check.equal("a delivery's attempt", 1, message.getDeliveryAttempt());
                Check.equal("a body's size", bodyBytes, message.getBody().remaining());
            }
            CompletableFuture.allOf(batch.stream().map(consumer::ackAsync).toArray(CompletableFuture<?>[]::new)).get();
            received += batch.size();
        }
    }
}
