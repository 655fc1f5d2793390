package interop;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

final class Timers {
    private static final String NO_TIMERS = "4.9 has no timers";

    private Timers() {}

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_TIMERS))
    static void timerIsNeverEarly(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        // A consumer that is still starting would make an early message look late enough.
        inbox.awaitExactly(f.sendNumbered("prompt", 1));
        long start = System.currentTimeMillis();
        f.send(dueAt(f, "at a time", start + 4321));
        Message millis = f.message("after milliseconds");
        millis.setDelayTimeMs(2750);
        f.send(millis);
        Message seconds = f.message("after seconds");
        seconds.setDelayTimeSec(3);
        f.send(seconds);

        inbox.awaitExactly(List.of("prompt-0", "at a time", "after milliseconds", "after seconds"));
        // Apache rounds a due time down to the second.
        long origin = start - (f.againstApache ? 1000 : 0);
        Check.atLeast("the wait for a time", 4321, inbox.first("at a time").at() - origin);
        Check.atLeast("the wait in milliseconds", 2750, inbox.first("after milliseconds").at() - origin);
        Check.atLeast("the wait in seconds", 3000, inbox.first("after seconds").at() - origin);
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_TIMERS))
    static void timeInThePastDeliversAndTomorrowWaits(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(dueAt(f, "tomorrow", System.currentTimeMillis() + 86_400_000));
        f.send(dueAt(f, "overdue", System.currentTimeMillis() - 60_000));
        Check.equal("bodies", List.of("overdue"), Messages.bodies(f.read(f.queue(0), 1)));
    }

    @Scenario(except = @Scenario.Except(apache = 4, because = NO_TIMERS))
    static void recalledTimerIsNotDelivered(Fixture f) throws Exception {
        f.createTopic(1);
        f.producer();
        long due = System.currentTimeMillis() + 8000;
        SendResult sent = f.send(dueAt(f, "recalled", due));
        Check.equal("recalled id", sent.getMsgId(), f.producer().recallMessage(f.topic, sent.getRecallHandle()));
        f.send(dueAt(f, "due later", due + 2000));

        Check.soon(() -> Check.that(Messages.bodies(f.readAll(f.queue(0))).contains("due later"), "a timer fires"));
        Check.equal("bodies", List.of("due later"), Messages.bodies(f.readAll(f.queue(0))));
    }

    private static Message dueAt(Fixture f, String body, long time) {
        Message message = f.message(body);
        message.setDeliverTimeMs(time);
        return message;
    }
}
