package interop;

import static interop.Mqadmin.CLUSTER;
import static interop.Mqadmin.run;
import static interop.Scenario.Setup.ADMIN;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.Message;

/** The subcommands, options and calls that only 5.x has. */
final class MqadminOfFive {
    private MqadminOfFive() {}

    @Scenario(setup = ADMIN)
    static void listsAreApplied(Fixture f) throws Exception {
        Path topics = Files.writeString(Mqadmin.HOME.resolve("topics.json"), """
            [{"topicName":"%1$s","readQueueNums":2,"writeQueueNums":2,"attributes":{"+message.type":"FIFO"}},
             {"topicName":"%1$s_2","readQueueNums":3,"writeQueueNums":3}]""".formatted(f.topic));
        run(f, "updateTopicList -c %s -f %s", CLUSTER, topics).has("success");
        Check.becomes("queues", List.of(2, 3), () -> List.of(f.routedQueues(f.topic), f.routedQueues(f.topic + "_2")));
        Check.equal("attributes", Map.of("message.type", "FIFO"),
            f.admin().examineTopicConfig(f.brokerAddress(), f.topic).getAttributes());
        run(f, "updateTopic -c %s -t %s_2 -a +message.type=DELAY", CLUSTER, f.topic);
        Check.equal("attributes", Map.of("message.type", "DELAY"),
            f.admin().examineTopicConfig(f.brokerAddress(), f.topic + "_2").getAttributes());

        Path groups = Files.writeString(Mqadmin.HOME.resolve("groups.json"), """
            [{"groupName":"%1$s","retryMaxTimes":2},{"groupName":"%1$s_2","retryMaxTimes":5}]""".formatted(f.group));
        run(f, "updateSubGroupList -c %s -f %s", CLUSTER, groups).has("success");
        run(f, "getConsumerConfig -g %s", f.group).row("retryMaxTimes", "=", 2);
        run(f, "getConsumerConfig -g %s_2", f.group).row("retryMaxTimes", "=", 5);
    }

    @Scenario(setup = ADMIN)
    static void listsAreDeleted(Fixture f) throws Exception {
        f.createTopic(1);
        run(f, "updateSubGroup -c %s -g %s", CLUSTER, f.group);
        var api = Fixture.instanceOf(f.admin()).getMQClientAPIImpl();
        String broker = f.brokerAddress();
        api.deleteTopicInBrokerList(broker, List.of(f.topic), Fixture.TIMEOUT_MILLIS);
        api.deleteSubscriptionGroupList(broker, List.of(f.group), true, Fixture.TIMEOUT_MILLIS);
        Check.that(!f.admin().getAllTopicConfig(broker, Fixture.TIMEOUT_MILLIS)
            .getTopicConfigTable().containsKey(f.topic), "the topic is gone");
        Check.that(!f.admin().getAllSubscriptionGroup(broker, Fixture.TIMEOUT_MILLIS)
            .getSubscriptionGroupTable().containsKey(f.group), "the group is gone");
    }

    @Scenario(setup = ADMIN)
    static void messagesAreFoundByTag(Fixture f) throws Exception {
        f.createTopic(2);
        List<String> ids = new ArrayList<>();
        for (String tag : List.of("red", "blue", "red")) {
            Message message = f.message(tag);
            message.setTags(tag);
            message.setKeys("blue");
            ids.add(f.send(message).getMsgId());
        }
        Check.soon(() -> run(f, "queryMsgByKey -t %s -k red -p T", f.topic)
            .has(ids.get(0), ids.get(2)).lacks(ids.get(1)));
        run(f, "queryMsgByKey -t %s -k blue -p T", f.topic).has(ids.get(1)).lacks(ids.get(0));
    }

    @Scenario(setup = ADMIN)
    static void oneQueueIsReset(Fixture f) throws Exception {
        MqadminGroups.fallBehind(f);
        run(f, "resetOffsetByTime -g %s -t %s -s now -b %s -q 0 -o 6", f.group, f.topic, f.brokerAddress())
            .has("reset consumer offset to 6");
        f.consume().awaitExactly(List.of("waiting-3"));
    }

    @Scenario(setup = ADMIN)
    static void pullModeIsSet(Fixture f) throws Exception {
        f.createTopic(1);
        run(f, "updateSubGroup -c %s -g %s", CLUSTER, f.group);
        run(f, "setConsumeMode -c %s -t %s -g %s -m PULL", CLUSTER, f.topic, f.group).has("success");
        Mqadmin.attempt(f, "setConsumeMode -c %s -t none -g %s -m PULL", CLUSTER, f.group).has("CODE: 17");
    }

    @Scenario(setup = ADMIN, except = @Scenario.Except(apache = 5, because = "Apache has these features"))
    static void missingFeaturesAreNamed(Fixture f) throws Exception {
        String broker = f.brokerAddress();
        Mqadmin.attempt(f, "listUser -b %s", broker).has("CODE: 3", "does not support access control");
        Mqadmin.attempt(f, "getBrokerLiteInfo -b %s", broker).has("CODE: 3", "does not support lite topics");
        Map<Integer, String> features = Map.of(
            200_056, "RocksDB", 513, "static topics", 902, "containers", 354, "RocksDB", 2003, "cold-data",
            1007, "controller", 906, "act for their master");
        for (var feature : features.entrySet()) {
            var reply = AdminCalls.request(f, feature.getKey());
            Check.that(reply.getCode() == 3 && reply.getRemark().contains(feature.getValue()), "refused: " + reply);
        }
    }

    @Scenario(setup = ADMIN)
    static void groupIsDescribedAndBanned(Fixture f) throws Exception {
        f.createTopic(1);
        f.sendNumbered("seen", 1);
        var member = f.member(new Inbox());
        member.subscribe(f.topic, "a||b");
        MqadminGroups.startAndAwait(f, member);
        Check.equal("tags", Set.of("a", "b"), f.admin().querySubscription(f.group, f.topic).getTagsSet());
        Check.soon(() -> Check.that(f.admin().queryTopicsByConsumer(f.group).getTopicList().contains(f.topic),
            "the group has offsets in its topic"));

        String broker = f.brokerAddress();
        String reader = f.reader().getConsumerGroup();
        f.read(f.queue(0), 1);
        f.admin().updateAndGetGroupReadForbidden(broker, reader, f.topic, false);
        Check.equal("readable", false,
            f.admin().updateAndGetGroupReadForbidden(broker, reader, f.topic, null).getReadable());
        // Apache lets a pull that brings its own subscription past the ban.
        if (!f.againstApache) {
            Check.equal("response code", 16,
                Check.refused("a banned pull", MQBrokerException.class, () -> f.readAll(f.queue(0))).getResponseCode());
        }
        f.admin().updateAndGetGroupReadForbidden(broker, reader, f.topic, true);
        f.read(f.queue(0), 1);
    }
}
