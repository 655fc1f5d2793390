package interop;

import static interop.Mqadmin.ANY;
import static interop.Mqadmin.CLUSTER;
import static interop.Mqadmin.run;
import static interop.Scenario.Setup.ADMIN;
import static interop.Scenario.Setup.EXCLUSIVE;

import com.alibaba.fastjson2.JSON;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalTime;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.Message;

final class MqadminServers {
    private static final String NO_CONFLICTS = "Apache does not report conflicts";
    private static final String CHANGES_PATHS = "Apache accepts keys that it cannot apply";

    private MqadminServers() {}

    private static long figure(Fixture f, String name) throws Exception {
        return Long.parseLong(run(f, "brokerStatus -b %s", f.brokerAddress()).after(name, ":").get(0));
    }

    private static Map<String, String> figures(Fixture f) throws Exception {
        return f.admin().fetchBrokerRuntimeStats(f.brokerAddress()).getTable();
    }

    @Scenario(setup = ADMIN)
    static void figuresFollowTheTraffic(Fixture f) throws Exception {
        f.createTopic(1);
        Map<String, String> before = figures(f);
        f.consume().awaitExactly(f.sendNumbered("counted", 20));
        for (String total : List.of("msgPutTotalTodayNow", "msgGetTotalTodayNow", "commitLogMaxOffset")) {
            Check.atLeast(total, Long.parseLong(before.get(total)) + 20, figure(f, total));
        }
        long earliest = figure(f, "earliestMessageTimeStamp");
        // Apache 4.9 says -1 while its log is short.
        Check.that((f.againstApache && earliest == -1) || (earliest >= figure(f, "bootTimestamp") - 60_000
            && earliest <= f.read(f.queue(0), 20).get(0).getStoreTimestamp()), "the log begins at " + earliest);

        Check.soon(() -> {
            f.send(f.message("steady"));
            List<String> row = run(f, "clusterList").after(CLUSTER, "broker-a", 0, f.brokerAddress());
            Check.that(row.get(0).matches("V\\d_\\d_\\d") && !row.toString().contains("null"), "all is told in " + row);
            for (String rate : row.subList(1, 3)) {
                Check.that(Double.parseDouble(rate.split("\\(")[0]) > 0, "both rates are above zero in " + row);
            }
        });
        List<String> today = run(f, "clusterList -m").after(CLUSTER, "broker-a", 0, 0);
        today.forEach(count -> Check.atLeast("today's messages", 20, Long.parseLong(count)));

        Path directory = Mqadmin.HOME.resolve(f.topic);
        run(f, "exportMetrics -c %s -f %s", CLUSTER, directory).row("export", ANY, "success");
        var quota = JSON.parseObject(Files.readString(directory.resolve("metrics.json")))
            .getJSONObject("evaluateReport").getJSONObject("broker-a").getJSONObject("runtimeQuota");
        double used = quota.getJSONObject("diskRatio").getDoubleValue("commitLogDiskRatio");
        var volume = Files.getFileStore(directory);
        double taken = volume.getTotalSpace() - volume.getUnallocatedSpace();
        Check.that(Math.abs(used - taken / (taken + volume.getUsableSpace())) < 0.05, "the disk is " + used + " full");
        Check.that(quota.getDoubleValue("messageAverageSize") > 0, "messages have a size");
    }

    @Scenario(setup = ADMIN, except = {
        @Scenario.Except(apache = 4, because = NO_CONFLICTS), @Scenario.Except(apache = 5, because = NO_CONFLICTS)})
    static void statusNamesMembersAtOdds(Fixture f) throws Exception {
        f.createTopic(2);
        DefaultMQPushConsumer first = f.start(f.member(new Inbox()));
        DefaultMQPushConsumer second = f.member(new Inbox());
        second.subscribe(f.topic, "red");
        f.start(second);
        String both = "\"%s\" and \"%s\" subscribe differently"
            .formatted(first.buildMQClientId(), second.buildMQClientId());
        Check.soon(() -> run(f, "brokerStatus -b %s", f.brokerAddress()).row("consumerConflicts", ":", 2).has(both));
        second.shutdown();
        Check.becomes("conflicts", 0L, () -> figure(f, "consumerConflicts"));
    }

    @Scenario(setup = ADMIN)
    static void brokerSettingsAreChangedAndExported(Fixture f) throws Exception {
        run(f, "updateBrokerConfig -c %s -k fileReservedTime -v 96", CLUSTER).has("success");
        run(f, "getBrokerConfig -b %s", f.brokerAddress())
            .row("fileReservedTime", "=", 96).row("brokerName", "=", "broker-a");
        Path directory = Mqadmin.HOME.resolve(f.topic);
        run(f, "exportConfigs -c %s -f %s", CLUSTER, directory).row("export", ANY, "success");
        Check.equal("exported", "96", JSON.parseObject(Files.readString(directory.resolve("configs.json")))
            .getJSONObject("brokerConfigs").getJSONObject("broker-a").getString("fileReservedTime"));
    }

    @Scenario(setup = ADMIN, except = {
        @Scenario.Except(apache = 4, because = CHANGES_PATHS), @Scenario.Except(apache = 5, because = CHANGES_PATHS)})
    static void pathsCannotBeChanged(Fixture f) throws Exception {
        Mqadmin.attempt(f, "updateBrokerConfig -b %s -k storePathRootDir -v %s", f.brokerAddress(), Mqadmin.HOME)
            .has("CODE: 16", "edit the settings file and restart");
    }

    @Scenario(setup = ADMIN)
    static void nameServerKeepsSettingsAndValues(Fixture f) throws Exception {
        run(f, "updateNamesrvConfig -k orderMessageEnable -v true").has("success");
        run(f, "getNamesrvConfig").row("orderMessageEnable", "=", true);

        run(f, "updateKvConfig -s space -k key -v value").has("success");
        Check.equal("value", "value", f.admin().getKVConfig("space", "key"));
        run(f, "deleteKvConfig -s space -k key").has("success");
        Check.refused("a deleted value", Exception.class, () -> f.admin().getKVConfig("space", "key"));

        f.createTopic(2);
        run(f, "updateOrderConf -t %s -m put -v broker-a:2", f.topic).has("success");
        run(f, "updateOrderConf -t %s -m get", f.topic).has("orderConf=[broker-a:2]");
        run(f, "topicRoute -t %s", f.topic).has("\"orderTopicConf\":\"broker-a:2\"");
        run(f, "updateOrderConf -t %s -m delete", f.topic).has("success");
        run(f, "topicRoute -t %s", f.topic).lacks("orderTopicConf");
    }

    @Scenario(setup = EXCLUSIVE)
    static void brokerIsDrainedAndRestored(Fixture f) throws Exception {
        f.createTopic(2);
        run(f, "wipeWritePerm -b broker-a").has("OK");
        try {
            run(f, "topicRoute -t %s -l", f.topic).row(2, 2, 4);
        } finally {
            run(f, "addWritePerm -b broker-a").has("OK");
        }
        run(f, "topicRoute -t %s -l", f.topic).row(2, 2, 6);

        run(f, "updateBrokerConfig -b %s -k brokerPermission -v 4", f.brokerAddress());
        try {
            Check.soon(() -> run(f, "topicRoute -t %s -l", f.topic).row(2, 2, 4));
        } finally {
            run(f, "updateBrokerConfig -b %s -k brokerPermission -v 6", f.brokerAddress());
        }
        Check.soon(() -> run(f, "topicRoute -t %s -l", f.topic).row(2, 2, 6));
    }

    @Scenario(setup = EXCLUSIVE,
        except = @Scenario.Except(apache = 4, clients = 5, because = "4.9 does not serve request 351"))
    static void expiredFilesGoOnRequest(Fixture f) throws Exception {
        f.createTopic(1);
        byte[] noise = new byte[3 << 20];
        new Random(1).nextBytes(noise);
        f.producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        // More than the 64 MiB of one log file.
        for (int n = 0; n < 23; n++) {
            f.send(new Message(f.topic, noise));
        }
        String broker = f.brokerAddress();
        String store = run(f, "getBrokerConfig -b %s", broker).after("storePathRootDir", "=").get(0);
        run(f, "updateBrokerConfig -b %s -k deleteWhen -v %02d", broker, LocalTime.now().plusHours(12).getHour());
        run(f, "updateBrokerConfig -b %s -k fileReservedTime -v 0", broker);
        try {
            run(f, "deleteExpiredCommitLog -b %s", broker).has("success");
            Check.soon(() -> Check.atLeast("the queue's start", 1, f.admin().minOffset(f.queue(0))));
        } finally {
            run(f, "updateBrokerConfig -b %s -k fileReservedTime -v 72", broker);
        }
        run(f, "cleanExpiredCQ -b %s", broker).has("success");
        run(f, "topicStatus -t %s", f.topic).row("broker-a", 0, f.admin().minOffset(f.queue(0)), 23);

        Path queues = Path.of(store, "consumequeue", f.topic, "0");
        Check.that(Files.isDirectory(queues), "the topic has queue files");
        run(f, "deleteTopic -c %s -t %s", CLUSTER, f.topic);
        run(f, "cleanUnusedTopic -b %s", broker).has("success");
        Check.that(Files.notExists(queues), "a deleted topic has no queue files");
    }
}
