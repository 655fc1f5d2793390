package interop;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;

final class Consuming {
    private static final String NO_LITE_PULL = "4.9 does not serve request 361";

    private Consuming() {}

    @Scenario
    static void pushConsumerGetsBacklogAndNewMessagesOnce(Fixture f) throws Exception {
        f.createTopic(4);
        List<String> sent = new ArrayList<>(f.sendNumbered("backlog", 160));
        Inbox inbox = f.consume();
        inbox.awaitExactly(sent);
        sent.addAll(f.sendNumbered("live", 40));
        inbox.awaitExactly(sent);

        for (int id = 0; id < 4; id++) {
            int queueId = id;
            Check.becomes("committed offset", 50L, () -> f.committedOffset(queueId));
        }
    }

    @Scenario
    static void orderlyConsumerKeepsEachQueuesOrder(Fixture f) throws Exception {
        f.createTopic(3);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = f.member(inbox);
        consumer.registerMessageListener(inbox.orderly());
        f.start(consumer);
        List<String> sent = f.sendNumbered("step", 90);
        inbox.awaitExactly(sent);

        for (int id = 0; id < 3; id++) {
            int queueId = id;
            List<String> expected = sent.stream().filter(body -> sent.indexOf(body) % 3 == queueId).toList();
            Check.equal("queue " + id, expected, inbox.bodies().stream().filter(expected::contains).toList());
        }
    }

    @Scenario(except = @Scenario.Except(apache = 4, clients = 5, because = NO_LITE_PULL))
    static void litePullConsumerPollsAndCommits(Fixture f) throws Exception {
        f.createTopic(2);
        List<String> sent = f.sendNumbered("lite", 10);
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(f.group);
        consumer.setAutoCommit(false);
        consumer.subscribe(f.topic, "*");
        f.start(consumer);

        Check.equal("bodies", sent, poll(consumer, 10).stream().sorted().toList());
        consumer.commitSync();
        Check.becomes("committed offsets", List.of(5L, 5L), () -> List.of(f.committedOffset(0), f.committedOffset(1)));
    }

    @Scenario(except = @Scenario.Except(apache = 4, clients = 5, because = NO_LITE_PULL))
    static void litePullConsumerSeeksInAnAssignedQueue(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> sent = f.sendNumbered("lite", 10);
        DefaultLitePullConsumer consumer = f.start(new DefaultLitePullConsumer(f.group));
        consumer.assign(List.of(f.queue(0)));
        Check.equal("bodies", sent, poll(consumer, 10));

        consumer.seek(f.queue(0), 6);
        Check.equal("bodies after the seek", sent.subList(6, 10), poll(consumer, 4));
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<MessageExt> polled = new ArrayList<>();
        Check.soon(() -> {
            polled.addAll(consumer.poll(500));
            Check.atLeast("the number of polled messages", count, polled.size());
        });
        return Messages.bodies(polled);
    }

    @Scenario
    static void pullReportsWhereTheQueueEnds(Fixture f) throws Exception {
        f.createTopic(1);
        f.sendNumbered("m", 5);
        f.read(f.queue(0), 5);

        Check.equal("inside", "FOUND, next 3 in 0..5", outline(f.reader().pull(f.queue(0), "*", 1, 2)));
        Check.equal("at the end", "NO_NEW_MSG, next 5 in 0..5", outline(f.reader().pull(f.queue(0), "*", 5, 2)));
        Check.equal("beyond", PullStatus.OFFSET_ILLEGAL, f.reader().pull(f.queue(0), "*", 9, 2).getPullStatus());
        Check.equal("least offset", 0L, f.reader().minOffset(f.queue(0)));
        Check.equal("greatest offset", 5L, f.reader().maxOffset(f.queue(0)));
    }

    private static String outline(PullResult result) {
        return "%s, next %d in %d..%d".formatted(
            result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset());
    }

    @Scenario
    static void longPollWakesOnArrival(Fixture f) throws Exception {
        f.createTopic(1);
        // It would expire long after the scenario gives up, so only the message can end it.
        CompletableFuture<PullResult> pull = hold(f, 10 * Check.PATIENCE_MILLIS);
        Thread.sleep(1500);
        Check.that(!pull.isDone(), "a pull of an empty queue is held");

        f.send(f.message("wake up"));
        PullResult result = pull.get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        Check.equal("result", "FOUND, next 1 in 0..1", outline(result));
        Check.equal("bodies", List.of("wake up"), Messages.bodies(result.getMsgFoundList()));
    }

    @Scenario
    static void longPollEndsEmptyWhenItsTimeIsUp(Fixture f) throws Exception {
        f.createTopic(1);
        f.reader();
        long start = System.currentTimeMillis();
        PullResult result = hold(f, 2000).get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS);

        Check.equal("result", "NO_NEW_MSG, next 0 in 0..0", outline(result));
        Check.atLeast("the time held", 2000, System.currentTimeMillis() - start);
    }

    private static CompletableFuture<PullResult> hold(Fixture f, long millis) throws Exception {
        DefaultMQPullConsumer reader = f.reader();
        reader.setBrokerSuspendMaxTimeMillis(millis);
        reader.setConsumerTimeoutMillisWhenSuspend(millis + Check.PATIENCE_MILLIS);
        CompletableFuture<PullResult> pull = new CompletableFuture<>();
        reader.pullBlockIfNotFound(f.queue(0), "*", 0, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                pull.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                pull.completeExceptionally(failure);
            }
        });
        return pull;
    }
}
