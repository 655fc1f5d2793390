package interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;

final class Administration {
    private static final int CONSUMER_NOT_ONLINE = 206;

    private Administration() {}

    @Scenario
    static void offsetResetRewindsAnOnlineGroup(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = Lookups.sendApartInTime(f, 5);
        List<String> expected = new ArrayList<>(Messages.bodies(stored));
        Inbox inbox = f.consume();
        inbox.awaitExactly(expected);
        Check.becomes("committed offset", 5L, () -> f.committedOffset(0));

        var reset = f.admin().resetOffsetByTimestamp(f.topic, f.group, stored.get(3).getStoreTimestamp(), true);
        Check.equal("reported offsets", Map.of(f.queue(0), 3L), reset);
        expected.addAll(Messages.bodies(stored.subList(3, 5)));
        inbox.awaitExactly(expected);
    }

    @Scenario
    static void offsetResetRewindsAnOfflineGroup(Fixture f) throws Exception {
        f.createTopic(1);
        List<MessageExt> stored = Lookups.sendApartInTime(f, 5);
        Groups.consumeAndLeave(f, Messages.bodies(stored));

        f.admin().resetOffsetNew(f.group, f.topic, stored.get(2).getStoreTimestamp());
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));
        f.consume().awaitExactly(Messages.bodies(stored.subList(2, 5)));
    }

    @Scenario
    static void connectionsListAGroupsMembersWhileTheyRun(Fixture f) throws Exception {
        f.createTopic(1);
        DefaultMQPushConsumer member = f.member(new Inbox());
        member.subscribe(f.topic, "a || b");
        f.start(member);

        var group = Check.eventually(() -> f.admin().examineConsumerConnectionInfo(f.group));
        var members = group.getConnectionSet().stream().map(connection -> connection.getClientId()).toList();
        Check.equal("members", List.of(member.buildMQClientId()), members);
        Check.equal("model", "CLUSTERING", group.getMessageModel().name());
        Check.equal("tags", Set.of("a", "b"), group.getSubscriptionTable().get(f.topic).getTagsSet());

        member.shutdown();
        Check.becomes("response code", CONSUMER_NOT_ONLINE, () -> Check.refused("an offline group",
            MQBrokerException.class, () -> f.admin().examineConsumerConnectionInfo(f.group)).getResponseCode());
    }

    @Scenario
    static void runningInfoIsFetchedFromTheConsumer(Fixture f) throws Exception {
        f.createTopic(2);
        DefaultMQPushConsumer member = f.start(f.member(new Inbox()));
        Check.becomes("held queues", Set.of(0, 1), () -> f.queuesOf(member));
        Check.soon(() -> f.routedQueues("%RETRY%" + f.group));

        var info = f.admin().getConsumerRunningInfo(f.group, member.buildMQClientId(), true);
        Check.that(info.getMqTable().keySet().containsAll(Set.of(f.queue(0), f.queue(1))), "both queues are listed");
        Check.equal("group", f.group, info.getProperties().get("consumerGroup"));
        Check.that(info.getJstack().contains("RebalanceService"), "the thread dump is relayed");
    }

    @Scenario
    static void directConsumeHandsAMessageToOneMember(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer member = f.start(f.member(inbox));
        SendResult sent = f.send(f.message("again"));
        inbox.awaitExactly(List.of("again"));
        Check.soon(() -> f.routedQueues("%RETRY%" + f.group));

        String clientId = member.buildMQClientId();
        var result = f.admin().consumeMessageDirectly(f.group, clientId, f.topic, sent.getOffsetMsgId());
        Check.equal("result", "CR_SUCCESS", result.getConsumeResult().name());
        Check.equal("bodies", List.of("again", "again"), inbox.bodies());
    }

    @Scenario(except = @Scenario.Except(apache = 4, clients = 5, because = "4.9 does not serve request 351"))
    static void statisticsShowAGroupsLag(Fixture f) throws Exception {
        f.createTopic(1);
        Groups.consumeAndLeave(f, f.sendNumbered("consumed", 3));
        f.sendNumbered("waiting", 4);
        List<MessageExt> stored = f.read(f.queue(0), 7);

        var queue = f.admin().examineTopicStats(f.topic).getOffsetTable().get(f.queue(0));
        Check.equal("offsets", List.of(0L, 7L), List.of(queue.getMinOffset(), queue.getMaxOffset()));
        Check.equal("last update", stored.get(6).getStoreTimestamp(), queue.getLastUpdateTimestamp());
        var progress = f.admin().examineConsumeStats(f.group, f.topic).getOffsetTable().get(f.queue(0));
        Check.equal("progress", List.of(3L, 7L), List.of(progress.getConsumerOffset(), progress.getBrokerOffset()));
        Check.equal("last consumed", stored.get(2).getStoreTimestamp(), progress.getLastTimestamp());
    }
}
