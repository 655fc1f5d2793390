package interop;

import static interop.Scenario.Setup.ADMIN;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.admin.api.TrackType;

/** The calls behind rocketmq-dashboard's pages, made as it makes them: with the 5.x tools, on the VIP channel. */
final class Dashboard {
    private static final int TIMEOUT = Fixture.TIMEOUT_MILLIS;

    private interface Page {
        void visit(DefaultMQAdminExt admin, String broker) throws Exception;
    }

    private Dashboard() {}

    private static void open(Fixture f, Page page) throws Exception {
        DefaultMQAdminExt admin = new DefaultMQAdminExt(TIMEOUT);
        admin.setNamesrvAddr(f.admin().getNamesrvAddr());
        admin.setInstanceName(f.topic);
        admin.setVipChannelEnabled(true);
        admin.start();
        try {
            page.visit(admin, f.brokerAddress());
        } finally {
            admin.shutdown();
        }
    }

    @Scenario(setup = ADMIN)
    static void homeAndClusterPages(Fixture f) throws Exception {
        f.createTopic(1);
        f.consume().awaitExactly(f.sendNumbered("counted", 4));
        open(f, (admin, broker) -> {
            Check.equal("brokers", Map.of(Mqadmin.CLUSTER, Set.of("broker-a")),
                admin.examineBrokerClusterInfo().getClusterAddrTable());
            Check.equal("name", "broker-a", admin.getBrokerConfig(broker).getProperty("brokerName"));
            Map<String, String> figures = admin.fetchBrokerRuntimeStats(broker).getTable();
            Check.atLeast("messages", 4, Long.parseLong(figures.get("msgPutTotalTodayNow")));
            for (String rates : List.of("putTps", "getTotalTps", "getTransferredTps")) {
                // Apache leaves a span blank until it has run for that long.
                Check.equal("spans of " + rates, 3, figures.get(rates).split(" ", -1).length);
            }
            Check.that(admin.fetchAllTopicList().getTopicList().contains(f.topic), "the topic is listed");
            Check.becomes("groups", Set.of(f.group), () -> admin.queryTopicConsumeByWho(f.topic).getGroupList());
            Check.becomes("the last minute's messages", List.of(4L, 4L), () -> List.of(
                admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", f.topic).getStatsMinute().getSum(),
                admin.viewBrokerStatsData(broker, "GROUP_GET_NUMS", f.topic + "@" + f.group)
                    .getStatsMinute().getSum()));
        });
    }

    @Scenario(setup = ADMIN)
    static void topicPage(Fixture f) throws Exception {
        List<MessageExt> stored = MqadminGroups.fallBehind(f);
        open(f, (admin, broker) -> {
            admin.createAndUpdateTopicConfig(broker, new TopicConfig(f.topic, 2, 2, 6));
            Check.equal("queues", 2, admin.examineTopicConfig(broker, f.topic).getReadQueueNums());
            Check.equal("queues in the table", 2,
                admin.getAllTopicConfig(broker, TIMEOUT).getTopicConfigTable().get(f.topic).getReadQueueNums());
            Check.that(Fixture.instanceOf(admin).getMQClientAPIImpl().getSystemTopicList(TIMEOUT).getTopicList()
                .containsAll(Set.of(Mqadmin.CLUSTER, "broker-a", "SCHEDULE_TOPIC_XXXX")), "system topics are told");
            Check.equal("messages", 7L,
                admin.examineTopicStats(f.topic).getOffsetTable().get(f.queue(0)).getMaxOffset());
            Check.equal("lag", 4L, admin.examineConsumeStats(f.group, f.topic).computeTotalDiff());

            Check.equal("reset", Map.of(f.queue(0), 1L, f.queue(1), 0L),
                admin.resetOffsetByTimestamp(f.topic, f.group, stored.get(1).getStoreTimestamp(), true));
            Check.equal("lag after it", 6L, admin.examineConsumeStats(f.group, f.topic).computeTotalDiff());

            admin.deleteTopicInBroker(Set.of(broker), f.topic);
            admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), f.topic);
            Check.refused("a deleted topic", Exception.class, () -> admin.examineTopicConfig(broker, f.topic));
        });
    }

    @Scenario(setup = ADMIN)
    static void consumerAndProducerPages(Fixture f) throws Exception {
        f.createTopic(1);
        f.awaitKnown(f.producer());
        open(f, (admin, broker) -> {
            SubscriptionGroupConfig config = new SubscriptionGroupConfig();
            config.setGroupName(f.group);
            config.setRetryMaxTimes(9);
            admin.createAndUpdateSubscriptionGroupConfig(broker, config);
            Check.equal("retries", 9, admin.examineSubscriptionGroupConfig(broker, f.group).getRetryMaxTimes());

            var member = MqadminGroups.startAndAwait(f, f.member(new Inbox()));
            String id = admin.examineConsumerConnectionInfo(f.group).getConnectionSet().iterator().next().getClientId();
            Check.equal("member", member.buildMQClientId(), id);
            Check.that(admin.getConsumerRunningInfo(f.group, id, false).getMqTable().containsKey(f.queue(0)),
                "the member's queue is listed");
            Check.equal("producer", f.producer().buildMQClientId(),
                admin.examineProducerConnectionInfo(f.group, f.topic).getConnectionSet()
                    .iterator().next().getClientId());

            member.shutdown();
            admin.deleteSubscriptionGroup(broker, f.group, true);
            Check.that(!admin.getAllSubscriptionGroup(broker, TIMEOUT).getSubscriptionGroupTable().containsKey(f.group),
                "the group is gone");
        });
    }

    @Scenario(setup = ADMIN)
    static void messagePage(Fixture f) throws Exception {
        f.createTopic(1);
        Message message = f.message("sought");
        message.setKeys("order-7");
        SendResult sent = f.send(message);
        Inbox inbox = new Inbox();
        String member = MqadminGroups.startAndAwait(f, f.member(inbox)).buildMQClientId();
        Check.becomes("committed offset", 1L, () -> f.committedOffset(0));
        open(f, (admin, broker) -> {
            Check.equal("by key", List.of("sought"),
                Messages.bodies(admin.queryMessage(f.topic, "order-7", 64, 0, Long.MAX_VALUE).getMessageList()));
            MessageExt found = admin.viewMessage(f.topic, sent.getMsgId());
            Check.equal("by id", "sought", Messages.body(found));
            Check.equal("tracks", List.of(TrackType.CONSUMED), admin.messageTrackDetail(found).stream()
                .map(track -> track.getTrackType()).toList());
            admin.consumeMessageDirectly(f.group, member, f.topic, sent.getMsgId());
            Check.equal("bodies", List.of("sought", "sought"), inbox.bodies());
        });
    }
}
