package interop;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/**
 * Producers that send to each topic ten times a second, and print when another broker begins to acknowledge them.
 *
 * <p>{@code Followers NAMESRV TOPIC...} starts one for each line that it reads. The line gives its
 * {@code pollNameServerInterval}, and all else is as the client has it by default.
 */
public final class Followers {
    private static final long PAUSE_NANOS = 100_000_000;

    private Followers() {}

    public static void main(String[] args) throws Exception {
        Harness.claimStandardOutput();
        BufferedReader intervals = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int count = 0;
        for (String line = intervals.readLine(); line != null; line = intervals.readLine()) {
            int number = count++;
            DefaultMQProducer producer = new DefaultMQProducer("followers");
            producer.setNamesrvAddr(args[0]);
            producer.setClientIP("127.0.0.1");
            producer.setInstanceName("follower-" + number);
            producer.setPollNameServerInterval(Integer.parseInt(line));
            producer.start();
            for (String topic : List.of(args).subList(1, args.length)) {
                new Thread(() -> follow(number, producer, topic)).start();
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private static void follow(int number, DefaultMQProducer producer, String topic) {
        String last = "";
        while (true) {
            try {
                String by = Traffic.storedBy(Fixture.stored(producer.send(Messages.of(topic, "follow"))));
                if (!by.equals(last)) {
                    Harness.print(Map.of("producer", number, "by", by, "at", System.currentTimeMillis()));
                }
                last = by;
            } catch (Exception | AssertionError failure) {
                System.err.println(topic + ": " + failure);
            }
            LockSupport.parkNanos(PAUSE_NANOS);
        }
    }
}
