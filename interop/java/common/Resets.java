package interop;

import static interop.Scenario.Setup.ADMIN;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;

/** Offset resets, for the kinds of consumer that hear of one in different ways. */
final class Resets {
    private static final long END = -1;

    private Resets() {}

    @Scenario(setup = ADMIN, except = @Scenario.Except(apache = 5, because = "5.x tells only a consumer that pulls"))
    static void stuckConsumerIsMovedOn(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(f.message("fine"));
        f.send(f.message("poison"));
        f.sendNumbered("behind", 4);
        Inbox inbox = new Inbox(message -> !Messages.body(message).equals("poison"));
        DefaultMQPushConsumer member = new DefaultMQPushConsumer(f.group);
        member.subscribe(f.topic, "*");
        member.registerMessageListener(inbox.orderly());
        // With more than this unconsumed, the client stops pulling.
        member.setPullThresholdForQueue(1);
        f.start(member);
        inbox.await(3);
        Check.becomes("committed offset", 1L, () -> f.committedOffset(0));

        Check.equal("offsets", Map.of(f.queue(0), 6L), f.admin().resetOffsetByTimestamp(f.topic, f.group, END, true));
        f.send(f.message("fresh"));
        inbox.awaitAll(List.of("fresh"));
        Check.equal("bodies", List.of("fine", "poison", "fresh"), inbox.bodies().stream().distinct().toList());
        Check.becomes("committed offset", 7L, () -> f.committedOffset(0));
    }

    @Scenario(setup = ADMIN, except = @Scenario.Except(apache = 4, because = "4.9 tells only push consumers"))
    static void litePullConsumerIsRewound(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = Lookups.sendApartInTime(f, 3);
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(f.group);
        consumer.subscribe(f.topic, "*");
        f.start(consumer);
        List<String> bodies = new ArrayList<>();
        Check.Action poll = () -> bodies.addAll(Messages.bodies(consumer.poll(100)));
        Check.soon(() -> {
            poll.run();
            Check.equal("bodies", Messages.bodies(stored), bodies);
        });

        bodies.clear();
        f.admin().resetOffsetByTimestamp(f.topic, f.group, stored.get(1).getStoreTimestamp(), true);
        Check.soon(() -> {
            poll.run();
            Check.equal("bodies", List.of("timed-1", "timed-2"), bodies);
        });
        consumer.commitSync();
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));
    }

    @Scenario(setup = ADMIN, except = @Scenario.Except(apache = 5, because = "5.x tells only one member"))
    static void everyBroadcastMemberIsRewound(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = Lookups.sendApartInTime(f, 2);
        List<Inbox> inboxes = List.of(new Inbox(), new Inbox());
        for (Inbox inbox : inboxes) {
            // The client's periodic save races with a reset for its offset file, and can put the old offset back.
            DefaultMQPushConsumer member = new DefaultMQPushConsumer(f.group) {
                @Override
                public void setPersistConsumerOffsetInterval(int millis) {
                    super.setPersistConsumerOffsetInterval(Integer.MAX_VALUE);
                }
            };
            member.subscribe(f.topic, "*");
            member.registerMessageListener(inbox.concurrently());
            Generation.broadcast(member);
            f.start(member);
            inbox.await(2);
        }
        if (f.againstApache) {
            // 4.9 resets only a group that has offsets on the broker, which a broadcasting one never stores.
            f.admin().updateConsumeOffset(f.brokerAddress(), f.group, f.queue(0), 2);
        }
        f.admin().resetOffsetByTimestamp(f.topic, f.group, stored.get(1).getStoreTimestamp(), true);
        for (Inbox inbox : inboxes) {
            inbox.awaitExactly(List.of("timed-0", "timed-1", "timed-1"));
        }
    }

    @Scenario(setup = ADMIN, except = @Scenario.Except(apache = 5, because = "5.x ignores isForce"))
    static void withoutForceNothingIsSkipped(Fixture f) throws Exception {
        MqadminGroups.fallBehind(f);
        Mqadmin.run(f, "skipAccumulatedMessage -g %s -t %s -f false", f.group, f.topic).has("broker-a");
        Check.equal("committed offset", 3L, f.committedOffset(0));
    }
}
