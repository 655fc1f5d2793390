package interop;

import static interop.Mqadmin.ANY;
import static interop.Mqadmin.CLUSTER;
import static interop.Mqadmin.run;
import static interop.Scenario.Setup.ADMIN;

import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Date;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

final class MqadminGroups {
    private static final String VERSION = MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION);

    private MqadminGroups() {}

    /** Leaves the group offline at offset 3 of a queue of 7, and returns those messages. */
    static List<MessageExt> fallBehind(Fixture f) throws Exception {
        f.createTopic(1);
        Groups.consumeAndLeave(f, Messages.bodies(Lookups.sendApartInTime(f, 3)));
        f.sendNumbered("waiting", 4);
        return f.read(f.queue(0), 7);
    }

    /** Tools find a group's brokers by the route of its retry topic. */
    static DefaultMQPushConsumer startAndAwait(Fixture f, DefaultMQPushConsumer member) throws Exception {
        f.start(member);
        Check.soon(() -> Check.that(!f.queuesOf(member).isEmpty(), "the member has queues"));
        Check.soon(() -> f.routedQueues("%RETRY%" + f.group));
        return member;
    }

    @Scenario(setup = ADMIN)
    static void isCreatedAndDeleted(Fixture f) throws Exception {
        run(f, "updateSubGroup -c %s -g %s -r 3 -d false", CLUSTER, f.group).has("success");
        run(f, "getConsumerConfig -g %s", f.group)
            .row("retryMaxTimes", "=", 3).row("consumeBroadcastEnable", "=", false).row("consumeEnable", "=", true);
        fallBehind(f);

        run(f, "deleteSubGroup -c %s -g %s -r true", CLUSTER, f.group).has("success");
        Check.that(!f.admin().getAllSubscriptionGroup(f.brokerAddress(), Fixture.TIMEOUT_MILLIS)
            .getSubscriptionGroupTable().containsKey(f.group), "the group is gone");
        Check.that(!f.admin().queryTopicConsumeByWho(f.topic).getGroupList().contains(f.group), "its offsets are gone");
    }

    @Scenario(setup = ADMIN)
    static void progressShowsTheLag(Fixture f) throws Exception {
        List<MessageExt> stored = fallBehind(f);
        String time = UtilAll.formatDate(new Date(stored.get(2).getStoreTimestamp()), "yyyy-MM-dd HH:mm:ss");
        run(f, "consumerProgress -g %s", f.group).row(f.topic, "broker-a", 0, 7, 3, 4)
            .row("Diff", "Total:", 4).has(time);
        List<String> overview = run(f, "consumerProgress").after(f.group);
        Check.equal("lag in " + overview, "4", overview.get(overview.size() - 1));
        run(f, "brokerConsumeStats -b %s", f.brokerAddress()).row(f.topic, f.group, "broker-a", 0, 7, 3, 4);
    }

    @Scenario(setup = ADMIN)
    static void membersAreListedAndAsked(Fixture f) throws Exception {
        f.createTopic(2);
        DefaultMQPushConsumer member = f.member(new Inbox());
        member.subscribe(f.topic, "a||b");
        String id = startAndAwait(f, member).buildMQClientId();
        Check.becomes("queues", Set.of(0, 1), () -> f.queuesOf(member));

        var connections = run(f, "consumerConnection -g %s", f.group).row(id, ANY, "JAVA", VERSION).row(f.topic, "a||b")
            .has("CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_FIRST_OFFSET");
        Check.that(connections.after(id).get(0).matches("127\\.0\\.0\\.1:\\d+"), "the member's address is shown");
        run(f, "consumerStatus -g %s", f.group).row(1, id, VERSION).has("Rebalance OK");
        run(f, "consumerStatus -g %s -i %s -s", f.group, id).row(f.topic, "broker-a", 1).has("RebalanceService");
        f.send(new Message(f.topic, "a", new byte[] {1}), 1);
        Check.becomes("committed offset", 1L, () -> f.committedOffset(1));
        run(f, "consumerProgress -g %s -s true", f.group).row(f.topic, "broker-a", 1, 1, 1, "127.0.0.1", 0);

        member.shutdown();
        Check.soon(() -> Mqadmin.attempt(f, "consumerConnection -g %s", f.group).has("CODE: 206", "not online"));
    }

    @Scenario(setup = ADMIN)
    static void producersAreListed(Fixture f) throws Exception {
        f.createTopic(1);
        f.awaitKnown(f.producer());
        String id = f.producer().buildMQClientId();
        run(f, "producerConnection -g %s -t %s", f.group, f.topic).row(id, ANY, "JAVA", VERSION);
        String listed = String.join(" ", run(f, "producer -b %s", f.brokerAddress()).after("(" + f.group + ")"));
        Check.that(listed.contains("clientId=" + id) && listed.contains("language=JAVA")
            && listed.matches(".*remoteIP=/?127\\.0\\.0\\.1:\\d+.*"), "the producer is described by " + listed);
    }

    @Scenario(setup = ADMIN)
    static void offsetsAreCloned(Fixture f) throws Exception {
        fallBehind(f);
        String copy = f.group + "_copy";
        run(f, "updateSubGroup -c %s -g %s", CLUSTER, copy);
        run(f, "cloneGroupOffset -s %s -d %s -t %s", f.group, copy, f.topic).has("success");
        Check.equal("the copy's offset", 3L,
            Generation.committedOffset(Fixture.instanceOf(f.admin()), f.brokerAddress(), copy, f.queue(0)));
    }

    @Scenario(setup = ADMIN)
    static void backlogIsSkipped(Fixture f) throws Exception {
        fallBehind(f);
        run(f, "skipAccumulatedMessage -g %s -t %s", f.group, f.topic).row("broker-a", 0, 7);
        Check.becomes("committed offset", 7L, () -> f.committedOffset(0));
        f.send(f.message("fresh"));
        f.consume().awaitExactly(List.of("fresh"));
    }

    @Scenario(setup = ADMIN)
    static void runningGroupIsRewound(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = Lookups.sendApartInTime(f, 3);
        Inbox inbox = new Inbox();
        startAndAwait(f, f.member(inbox));
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));

        run(f, "resetOffsetByTime -g %s -t %s -s %d", f.group, f.topic, stored.get(1).getStoreTimestamp())
            .row("broker-a", 0, 1);
        inbox.awaitExactly(List.of("timed-0", "timed-1", "timed-2", "timed-1", "timed-2"));
        Check.becomes("committed offset", 3L, () -> f.committedOffset(0));
    }

    /** The monitor writes about running groups to the client's log, first after 20 s. */
    @Scenario(setup = ADMIN)
    static void monitorReportsTheLag(Fixture f) throws Exception {
        fallBehind(f);
        DefaultMQPushConsumer stuck = f.member(new Inbox());
        stuck.registerMessageListener(new Inbox(message -> false).orderly());
        startAndAwait(f, stuck);
        run(f, "startMonitoring");
        String report = "consumerGroup=%s, topic=%s, undoneMsgsTotal=4,".formatted(f.group, f.topic);
        Check.soon(() -> {
            boolean isLogged = false;
            try (var logs = Files.walk(Mqadmin.HOME.resolve("logs"))) {
                for (Path log : logs.filter(Files::isRegularFile).toList()) {
                    isLogged |= Files.readString(log, StandardCharsets.ISO_8859_1).contains(report);
                }
            }
            Check.that(isLogged, "the log has " + report);
        });
    }
}
