package interop;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** Receiving messages over gRPC, and reading them. */
final class Views {
    /** The least invisibility that a receive may ask for. */
    static final Duration SHORT = Duration.ofSeconds(10);
    static final Duration LONG = Duration.ofMinutes(10);

    private Views() {}

    /** Repeats a receive that is empty, but not one that fails. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws Exception {
        List<MessageView> received = new ArrayList<>();
        long deadline = System.currentTimeMillis() + Check.PATIENCE_MILLIS;
        while (received.size() < count && System.currentTimeMillis() < deadline) {
            received.addAll(consumer.receive(Math.min(32, count - received.size()), invisible));
        }
        Check.equal("received messages", count, received.size());
        return received;
    }

    static MessageView next(SimpleConsumer consumer) throws Exception {
        return receive(consumer, 1, LONG).get(0);
    }

    static String body(MessageView message) {
        return StandardCharsets.UTF_8.decode(message.getBody()).toString();
    }

    static List<String> bodies(List<MessageView> messages) {
        return messages.stream().map(Views::body).toList();
    }

    /** Its body and its attempt, which counts from 1. */
    static String counted(MessageView message) {
        return body(message) + " " + message.getDeliveryAttempt();
    }

    static void checkBody(byte[] expected, MessageView message) {
        Check.equal("the body", ByteBuffer.wrap(expected), message.getBody());
    }

    static List<String> keys(MessageView message) {
        return message.getKeys().stream().sorted().toList();
    }
}
