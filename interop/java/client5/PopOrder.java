package interop;

import static interop.PopClient.NO_POP;
import static interop.PopClient.counted;

import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Ordered POP, request by request. The push consumer never asks for it. */
final class PopOrder {
    private PopOrder() {}

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void queueWaitsForItsWholeBatch(Fixture f) throws Exception {
        PopClient client = PopCalls.withMessages(f, 4);
        List<MessageExt> batch = client.take(2, attempt("first"));
        Check.equal("the batch", List.of("m-0 0", "m-1 0"), counted(batch));
        client.ack(batch.get(0));
        Check.equal("popped meanwhile", List.of(), counted(client.pop(attempt("second"))));
        Check.equal("committed offset", 1L, f.committedOffset(0));

        var waiting = client.popAsync(attempt("third").andThen(request -> request.setPollTime(Check.PATIENCE_MILLIS)));
        Check.becomes("waiting pops", 1, client::waitingPops);
        client.ack(batch.get(1));
        Check.equal("the next batch", List.of("m-2 0", "m-3 0"), counted(waiting.get()));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void batchReturnsInOrderWithItsCounts(Fixture f) throws Exception {
        PopClient client = PopCalls.withMessages(f, 3);
        MessageExt first = client.take(2, attempt("first").andThen(request -> request.setInvisibleTime(1000))).get(0);
        List<MessageExt> second = client.take(2, attempt("second"));
        Check.equal("the second batch", List.of("m-0 1", "m-1 1"), counted(second));
        Check.atLeast("the time of its pop", PopClient.deadline(first), PopClient.poppedAt(second.get(0)));

        client.ack(second.get(0));
        client.hide(second.get(1), 1000);
        // One at a time, because only Apache fills a repeated batch up with new messages.
        List<MessageExt> third = client.take(1, attempt("third"));
        Check.equal("the third batch", List.of("m-1 2"), counted(third));
        Check.atLeast("the time of its pop", PopClient.deadline(second.get(1)), PopClient.poppedAt(third.get(0)));
        Check.equal("popped meanwhile", List.of(), counted(client.pop(attempt("fourth"))));
        client.ack(third.get(0));
        List<MessageExt> last = client.take(1, attempt("fifth"));
        Check.equal("the last batch", List.of("m-2 0"), counted(last));
        client.ack(last.get(0));
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));
    }

    /** As after a reply that was lost. */
    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void repeatedAttemptGetsItsBatchUncounted(Fixture f) throws Exception {
        PopClient client = PopCalls.withMessages(f, 2);
        client.take(2, attempt("lost"));
        Check.equal("another attempt", List.of(), counted(client.pop(attempt("other"))));
        List<MessageExt> again = client.pop(attempt("lost"));
        Check.equal("the same attempt", List.of("m-0 0", "m-1 0"), counted(again));
        client.ackTogether(again);
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));
    }

    @Scenario(except = {
        @Scenario.Except(apache = 4, because = NO_POP),
        @Scenario.Except(apache = 5, because = "Apache blocks the whole queue")})
    static void stuckMessageBlocksOnlyItsMessageGroup(Fixture f) throws Exception {
        f.createTopic(1);
        for (String body : List.of("a-0", "a-1", "b-0", "a-2", "b-1")) {
            Message message = f.message(body);
            MessageAccessor.putProperty(message, MessageConst.PROPERTY_SHARDING_KEY, body.substring(0, 1));
            f.send(message);
        }
        PopClient client = new PopClient(f);
        MessageExt stuck = client.take(1, attempt("first")).get(0);
        Check.equal("popped meanwhile", List.of("b-0 0", "b-1 0"), counted(client.pop(attempt("second"))));
        client.ack(stuck);
        Check.equal("popped afterwards", List.of("a-1 0", "a-2 0"), counted(client.pop(attempt("third"))));
    }

    private static Consumer<PopMessageRequestHeader> attempt(String id) {
        return request -> {
            request.setOrder(true);
            request.setAttemptId(id);
        };
    }
}
