package interop;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;

final class Groups {
    private Groups() {}

    @Scenario
    static void broadcastReachesEveryMember(Fixture f) throws Exception {
        f.createTopic(2);
        List<Inbox> inboxes = List.of(new Inbox(), new Inbox());
        for (Inbox inbox : inboxes) {
            DefaultMQPushConsumer member = f.member(inbox);
            Generation.broadcast(member);
            f.start(member);
        }
        List<String> sent = f.sendNumbered("news", 10);
        for (Inbox inbox : inboxes) {
            inbox.awaitExactly(sent);
        }
    }

    /** With the client's own timer out of the way, only the broker's notices make the first member rebalance. */
    @Scenario(properties = "rocketmq.client.rebalance.waitInterval=3600000")
    static void queuesRebalanceAsAMemberJoinsAndLeaves(Fixture f) throws Exception {
        f.createTopic(4);
        Inbox firstInbox = new Inbox();
        DefaultMQPushConsumer first = f.start(f.member(firstInbox));
        Check.becomes("the only member's queues", Set.of(0, 1, 2, 3), () -> f.queuesOf(first));

        Inbox secondInbox = new Inbox();
        DefaultMQPushConsumer second = f.start(f.member(secondInbox));
        List<String> shared = awaitEvenSplit(f, first, firstInbox, second, secondInbox);

        second.shutdown();
        Check.becomes("the remaining member's queues", Set.of(0, 1, 2, 3), () -> f.queuesOf(first));
        firstInbox.awaitAll(f.sendNumbered("alone", 8));
        Check.that(shared.containsAll(secondInbox.bodies()), "the member that left got nothing more");
    }

    /** Waits until two members hold two queues each, and shows that each gets half of what is then sent. */
    static List<String> awaitEvenSplit(
        Fixture f, DefaultMQPushConsumer first, Inbox firstInbox, DefaultMQPushConsumer second, Inbox secondInbox
    ) throws Exception {
        Check.soon(() -> {
            Check.equal("queues held", List.of(2, 2), List.of(f.queuesOf(first).size(), f.queuesOf(second).size()));
            Check.that(Collections.disjoint(f.queuesOf(first), f.queuesOf(second)), "no queue is held twice");
        });
        List<String> sent = f.sendNumbered("shared", 8);
        List<String> received = new ArrayList<>();
        for (Inbox inbox : List.of(firstInbox, secondInbox)) {
            inbox.await(4).forEach(delivery -> received.add(delivery.body()));
        }
        Check.equal("bodies", sent, received.stream().sorted().toList());
        return sent;
    }

    @Scenario
    static void queueLockHasOneOwnerUntilItIsReleased(Fixture f) throws Exception {
        f.createTopic(1);
        var owner = f.start(f.member(new Inbox())).getDefaultMQPushConsumerImpl().getRebalanceImpl();
        var rival = f.start(f.member(new Inbox())).getDefaultMQPushConsumerImpl().getRebalanceImpl();

        // The client allows a lock request one second, and reports running out of it as a refusal.
        Check.becomes("a free queue is granted", true, () -> owner.lock(f.queue(0)));
        Check.that(!rival.lock(f.queue(0)), "a held queue is refused");
        rival.unlock(f.queue(0), false);
        Check.that(!rival.lock(f.queue(0)), "only the owner can release a queue");
        Check.becomes("the owner renews", true, () -> owner.lock(f.queue(0)));
        owner.unlock(f.queue(0), false);
        Check.that(rival.lock(f.queue(0)), "a released queue is granted");
    }

    @Scenario
    static void newMemberResumesAtTheGroupsOffset(Fixture f) throws Exception {
        f.createTopic(1);
        consumeAndLeave(f, f.sendNumbered("before", 5));
        List<String> after = f.sendNumbered("after", 5);
        f.consume().awaitExactly(after);
    }

    /** Leaves the group offline, with its offset at the end of the topic's only queue. */
    static void consumeAndLeave(Fixture f, List<String> bodies) throws Exception {
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer member = f.start(f.member(inbox));
        inbox.awaitExactly(bodies);
        member.shutdown();
        Check.becomes("committed offset", (long) bodies.size(), () -> f.committedOffset(0));
    }
}
