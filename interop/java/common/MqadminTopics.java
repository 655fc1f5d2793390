package interop;

import static interop.Mqadmin.ANY;
import static interop.Mqadmin.CLUSTER;
import static interop.Mqadmin.run;
import static interop.Scenario.Setup.ADMIN;

import com.alibaba.fastjson2.JSON;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

final class MqadminTopics {
    private MqadminTopics() {}

    @Scenario(setup = ADMIN)
    static void isCreatedChangedAndDeleted(Fixture f) throws Exception {
        run(f, "updateTopic -c %s -t %s -r 3 -w 2", CLUSTER, f.topic).has("success");
        Check.soon(() -> run(f, "topicRoute -t %s -l", f.topic).row("broker-a").has(f.brokerAddress()).row(3, 2, 6));
        run(f, "topicList").row(f.topic);
        run(f, "topicClusterList -t %s", f.topic).row(CLUSTER);
        var shares = JSON.parseObject(run(f, "allocateMQ -t %s -i a,b", f.topic).text()).getJSONObject("result");
        Check.equal("shares", List.of(2, 1), List.of(shares.getJSONArray("a").size(), shares.getJSONArray("b").size()));

        run(f, "updateTopicPerm -c %s -t %s -p 4", CLUSTER, f.topic).has("from 6 to 4");
        Check.soon(() -> run(f, "topicRoute -t %s -l", f.topic).row(3, 2, 4));

        run(f, "deleteTopic -c %s -t %s", CLUSTER, f.topic).has("from cluster", "from NameServer success");
        Check.that(!f.admin().getAllTopicConfig(f.brokerAddress(), Fixture.TIMEOUT_MILLIS)
            .getTopicConfigTable().containsKey(f.topic), "the broker has dropped the topic");
        Mqadmin.attempt(f, "updateTopic -c %s -t TBW102", CLUSTER).has("system topic").lacks("success");
    }

    @Scenario(setup = ADMIN)
    static void statusShowsEachQueue(Fixture f) throws Exception {
        f.createTopic(2);
        f.send(f.message("one"), 1);
        f.send(f.message("two"), 1);
        String time = UtilAll.timeMillisToHumanString2(f.read(f.queue(1), 2).get(1).getStoreTimestamp());
        var status = run(f, "topicStatus -t %s", f.topic).row("broker-a", 0, 0, 0);
        Check.equal("last update", time, String.join(" ", status.after("broker-a", 1, 0, 2)));
    }

    @Scenario(setup = ADMIN)
    static void queueEntriesPointIntoTheLog(Fixture f) throws Exception {
        f.createTopic(1);
        for (String tag : List.of("a", "b", "c")) {
            f.send(new Message(f.topic, tag, new byte[] {1}));
        }
        MessageExt second = f.read(f.queue(0), 3).get(1);
        String entry = "physicOffset=%d, physicSize=%d, tagsCode=%d"
            .formatted(second.getCommitLogOffset(), second.getStoreSize(), "b".hashCode());
        run(f, "queryCq -t %s -q 0 -i 1 -c 1 -g %s", f.topic, f.group)
            .has("max: 3, min: 0", "idx: 1", entry, "is not online").lacks("idx: 2");
    }

    @Scenario(setup = ADMIN)
    static void trafficIsCounted(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        inbox.awaitAll(f.sendNumbered("counted", 7));
        Check.soon(() -> {
            List<String> figures = run(f, "statsAll -t %s", f.topic).after(f.topic, f.group);
            Check.equal("backlog and counts", List.of("0", "7", "7"),
                List.of(figures.get(0), figures.get(3), figures.get(4)));
            Check.that(Double.parseDouble(figures.get(1)) > 0 && Double.parseDouble(figures.get(2)) > 0,
                "both rates are above zero in " + figures);
        });
        run(f, "topicList -c").row(CLUSTER, f.topic, f.group);
    }

    @Scenario(setup = ADMIN)
    static void metadataIsExported(Fixture f) throws Exception {
        f.createTopic(5);
        run(f, "updateSubGroup -c %s -g %s -r 7", CLUSTER, f.group);
        Path directory = Mqadmin.HOME.resolve(f.topic);
        run(f, "exportMetadata -c %s -f %s", CLUSTER, directory).row("export", ANY, "success");
        var exported = JSON.parseObject(Files.readString(directory.resolve("metadata.json")));
        var topics = exported.getJSONObject("topicConfigTable");
        Check.equal("queues", 5, topics.getJSONObject(f.topic).getIntValue("writeQueueNums"));
        Check.that(!topics.containsKey("TBW102") && !topics.containsKey("broker-a"), "system topics are left out");
        Check.that(f.againstApache || topics.keySet().stream().noneMatch(topic -> topic.startsWith("rmq_sys_")),
            "the broker's own topics are left out");
        Check.equal("retries", 7,
            exported.getJSONObject("subscriptionGroupTable").getJSONObject(f.group).getIntValue("retryMaxTimes"));
    }
}
