package interop;

import static interop.PopClient.NO_POP;
import static interop.PopClient.counted;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Unordered POP, request by request. */
final class PopCalls {
    /** Long enough to acknowledge within, on a busy machine. */
    private static final long SHORT_MILLIS = 5000;

    private PopCalls() {}

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void messageReturnsAfterEachDeadline(Fixture f) throws Exception {
        PopClient client = withMessages(f, 1);
        MessageExt first = client.take(1, request -> request.setInvisibleTime(1000)).get(0);
        MessageExt second = client.take(1).get(0);
        Check.atLeast("the time of the second pop", PopClient.deadline(first), PopClient.poppedAt(second));
        client.hide(second, 2000);
        MessageExt third = client.take(1).get(0);
        Check.atLeast("the time of the third pop", PopClient.deadline(second), PopClient.poppedAt(third));

        Check.equal("deliveries", List.of("m-0 0", "m-0 1", "m-0 2"), counted(List.of(first, second, third)));
        Check.equal("message id", first.getMsgId(), third.getMsgId());
        Check.equal("topic", f.topic, third.getTopic());
        client.ack(third);
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void batchAckCoversOnlyItsMessages(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendNumbered("m", 8);
        PopClient client = new PopClient(f);
        List<MessageExt> popped = client.take(8, request -> request.setInvisibleTime(SHORT_MILLIS));
        List<String> left = List.of("m-2", "m-7");
        client.ackTogether(popped.stream().filter(message -> !left.contains(Messages.body(message))).toList());

        Check.equal("redeliveries", List.of("m-2 1", "m-7 1"), counted(client.take(2)).stream().sorted().toList());
        Check.equal("further messages", List.of(), counted(client.pop(request -> request.setPollTime(2000))));
    }

    @Scenario(except = {
        @Scenario.Except(apache = 4, because = NO_POP),
        @Scenario.Except(apache = 5, because = "Apache answers any receipt with success")})
    static void staleReceiptIsRefused(Fixture f) throws Exception {
        PopClient client = withMessages(f, 1);
        MessageExt stale = client.take(1, request -> request.setInvisibleTime(100)).get(0);
        MessageExt current = client.take(1).get(0);
        Check.equal("the ack's status", AckStatus.NO_EXIST, client.tryAck(stale));
        Check.equal("committed offset", 0L, f.committedOffset(0));
        client.ack(current);
        Check.equal("committed offset", 1L, f.committedOffset(0));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void peekHidesNothing(Fixture f) throws Exception {
        PopClient client = withMessages(f, 3);
        client.ack(client.take(1).get(0));
        Check.equal("peeked", List.of("m-1", "m-2"), Messages.bodies(client.peek()));
        Check.equal("popped", List.of("m-1 0", "m-2 0"), counted(client.pop()));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void notificationWaitsAndHidesNothing(Fixture f) throws Exception {
        PopClient client = withMessages(f, 1);
        Check.that(client.hasMessage(0).get(), "a stored message is announced");
        client.ack(client.take(1).get(0));

        CompletableFuture<Boolean> notice = client.hasMessage(Check.PATIENCE_MILLIS);
        Check.that(!client.hasMessage(1000).get(), "a wait ends with no message");
        Check.that(!notice.isDone(), "the longer wait goes on");
        f.send(f.message("news"));
        Check.that(notice.get(), "a new message is announced");
        Check.equal("popped", List.of("news 0"), counted(client.pop()));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void waitingPopsAreCountedAndWoken(Fixture f) throws Exception {
        PopClient client = withMessages(f, 1);
        client.ack(client.take(1).get(0));
        Check.equal("waiting pops", 0, client.waitingPops());
        var one = client.popAsync(request -> request.setPollTime(Check.PATIENCE_MILLIS));
        var other = client.popAsync(request -> request.setPollTime(Check.PATIENCE_MILLIS));
        Check.becomes("waiting pops", 2, client::waitingPops);

        f.send(f.message("first"));
        Check.equal("popped", List.of("first"), one.applyToEither(other, Messages::bodies).get());
        Check.becomes("waiting pops", 1, client::waitingPops);
        var waiting = one.isDone() ? other : one;
        f.send(f.message("second"));
        Check.equal("popped", List.of("second"), Messages.bodies(waiting.get()));
        Check.equal("waiting pops", 0, client.waitingPops());
    }

    @Scenario(except = {
        @Scenario.Except(apache = 4, because = NO_POP),
        @Scenario.Except(apache = 5, because = "Apache counts a popped message as consumed")})
    static void progressShowsLagAndMessagesInFlight(Fixture f) throws Exception {
        PopClient client = withMessages(f, 10);
        List<MessageExt> popped = client.take(6);
        expectProgress(f, 10, 6);
        client.ackTogether(popped.subList(0, 2));
        expectProgress(f, 8, 4);
        // These lie behind a message that is still in flight.
        client.ackTogether(popped.subList(3, 6));
        expectProgress(f, 5, 1);
        client.ack(popped.get(2));
        expectProgress(f, 4, 0);
    }

    private static void expectProgress(Fixture f, int lag, int inFlight) throws Exception {
        Mqadmin.run(f, "consumerProgress -g %s -t %s", f.group, f.topic)
            .row("Diff", "Total:", lag).row("Inflight", "Total:", inFlight);
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_POP))
    static void highestPriorityComesFirst(Fixture f) throws Exception {
        Generation.createTypedTopic(f, "PRIORITY", 3);
        sendWithPriority(f, "low", 0, 1);
        sendWithPriority(f, "high", 2, 1);
        sendWithPriority(f, "middle", 1, 1);
        sendWithPriority(f, "beyond the highest", 9, 2);
        PopClient client = new PopClient(f);
        Check.equal("popped", List.of("high"), Messages.bodies(client.take(1)));
        Check.equal("popped", List.of("beyond the highest", "middle", "low"), Messages.bodies(client.take(3)));
    }

    @Scenario(except = {
        @Scenario.Except(apache = 4, because = NO_POP),
        @Scenario.Except(apache = 5, because = "Apache retries all priorities through one queue")})
    static void redeliveryKeepsItsPriority(Fixture f) throws Exception {
        Generation.createTypedTopic(f, "PRIORITY", 3);
        sendWithPriority(f, "low", 0, 1);
        sendWithPriority(f, "high", 2, 1);
        PopClient client = new PopClient(f);
        for (MessageExt message : client.take(2)) {
            client.hide(message, 1);
        }
        Check.becomes("visible messages", 2, () -> client.peek().size());
        sendWithPriority(f, "middle", 1, 1);
        Check.equal("popped", List.of("high 1"), counted(client.take(1)));
        Check.equal("popped", List.of("middle 0", "low 1"), counted(client.take(2)));
    }

    /** Returns once the queue of that priority can be read, and has this many messages. */
    private static void sendWithPriority(Fixture f, String body, int priority, int length) throws Exception {
        Message message = f.message(body);
        message.setPriority(priority);
        f.send(message, 0);
        f.read(f.queue(Math.min(priority, 2)), length);
    }

    /** Makes a topic of one queue, from which m-0 and its successors can be read. */
    static PopClient withMessages(Fixture f, int count) throws Exception {
        f.createTopic(1);
        f.sendNumbered("m", count);
        f.read(f.queue(0), count);
        return new PopClient(f);
    }
}
