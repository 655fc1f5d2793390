package interop;

import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A topic whose queues are levels of priority. */
final class Priorities {
    private Priorities() {}

    @Scenario
    static void highestComesFirst(Fixture f) throws Exception {
        GrpcClients clients = new GrpcClients(f, "PRIORITY", 3);
        // The last queue takes every priority from its own up.
        for (int priority : List.of(0, 7, 1)) {
            clients.send("level-" + priority, message -> message.setPriority(priority));
            f.read(f.queue(Math.min(priority, 2)), 1);
        }
        SimpleConsumer consumer = clients.simpleConsumer();
        for (int priority : List.of(7, 1, 0)) {
            MessageView message = Views.next(consumer);
            Check.equal("delivery", "level-" + priority + " 1", Views.counted(message));
            Check.equal("priority", Optional.of(priority), message.getPriority());
            consumer.ack(message);
        }
    }
}
