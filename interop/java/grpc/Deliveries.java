package interop;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A gRPC listener that notes each body and attempt, as {@link Views#counted} writes them. */
class Deliveries implements MessageListener {
    private final List<String> noted = new CopyOnWriteArrayList<>();
    private final Predicate<MessageView> fails;

    Deliveries() {
        this(message -> false);
    }

    Deliveries(Predicate<MessageView> fails) {
        this.fails = fails;
    }

    @Override
    public ConsumeResult consume(MessageView message) {
        noted.add(Views.counted(message));
        return fails.test(message) ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    /** In order of arrival. */
    List<String> all() {
        return List.copyOf(noted);
    }

    List<String> startingWith(String prefix) {
        return noted.stream().filter(delivery -> delivery.startsWith(prefix)).toList();
    }

    /** Waits for these, in any order, and no others. */
    void awaitExactly(List<String> expected) throws Exception {
        Check.becomes("deliveries", expected.stream().sorted().toList(), () -> noted.stream().sorted().toList());
    }
}
