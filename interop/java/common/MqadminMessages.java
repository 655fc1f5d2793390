package interop;

import static interop.Mqadmin.ANY;
import static interop.Mqadmin.run;
import static interop.Scenario.Setup.ADMIN;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

final class MqadminMessages {
    private MqadminMessages() {}

    @Scenario(setup = ADMIN)
    static void areSentAndRead(Fixture f) throws Exception {
        f.createTopic(2);
        for (String tag : List.of("red", "blue", "red")) {
            run(f, "sendMessage -t %s -p %s-body -c %s -k key -b broker-a -i 1", f.topic, tag, tag)
                .row("broker-a", 1, "SEND_OK");
        }
        Check.equal("bodies", List.of("red-body", "blue-body", "red-body"), Messages.bodies(f.read(f.queue(1), 3)));

        run(f, "consumeMessage -t %s -b broker-a -i 1 -o 1 -c 1", f.topic).has("BODY: blue-body").lacks("red-body");
        run(f, "printMsg -t %s -s red", f.topic).has("queueOffset=0", "queueOffset=2", "BODY: red-body")
            .lacks("blue-body");
        run(f, "printMsgByQueue -t %s -a broker-a -i 1 -f true", f.topic)
            .row("Tag:", "red", "Count:", 2).row("Tag:", "blue", "Count:", 1);
    }

    @Scenario(setup = ADMIN)
    static void areFoundByEachHandle(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(f.message("other"));
        Message message = f.message("sought");
        message.setKeys("order-7");
        SendResult sent = f.send(message);
        Inbox inbox = new Inbox();
        String member = MqadminGroups.startAndAwait(f, f.member(inbox)).buildMQClientId();
        Check.becomes("committed offset", 2L, () -> f.committedOffset(0));

        run(f, "queryMsgByKey -t %s -k order-7", f.topic).row(sent.getMsgId(), 0, 1);
        String byId = "queryMsgById -i " + sent.getOffsetMsgId() + (Generation.NUMBER == 4 ? "" : " -t " + f.topic);
        String byUniqueKey = "queryMsgByUniqueKey -t " + f.topic + " -i " + sent.getMsgId();
        for (String query : List.of(byId, byUniqueKey, "queryMsgByOffset -t " + f.topic + " -b broker-a -i 0 -o 1")) {
            var found = run(f, query);
            // mqadmin saves the body outside any directory that it can be told of.
            Path body = Path.of(found.after("Message", "Body", "Path:").get(0));
            String saved = Files.readString(body);
            Files.delete(body);
            Check.equal("body", "sought", saved);
            found.row("Topic:", f.topic).row("Keys:", "[order-7]").row("Queue", "Offset:", 1)
                .row("Store", "Host:", f.brokerAddress()).has("consumerGroup=" + f.group + ", trackType=CONSUMED,");
        }

        for (String query : List.of(byId, byUniqueKey)) {
            run(f, "%s -g %s -d %s", query, f.group, member).has("consumeResult=CR_SUCCESS");
        }
        inbox.awaitExactly(List.of("other", "sought", "sought", "sought"));
    }

    @Scenario(setup = ADMIN)
    static void areTraced(Fixture f) throws Exception {
        f.createTopic(1);
        String id = f.start(new DefaultMQProducer(f.group, true, null)).send(f.message("traced")).getMsgId();
        Check.soon(() -> run(f, "queryMsgTraceById -i %s", id).row("Pub", f.group, ANY, ANY, ANY, ANY, "success"));
    }

    @Scenario(setup = ADMIN)
    static void roundTripsAreTimed(Fixture f) throws Exception {
        f.createTopic(1);
        run(f, "checkMsgSendRT -t %s -a 3", f.topic).row("broker-a", 0, true).has("Avg RT:").lacks("false");
        f.read(f.queue(0), 3);
        Check.equal("results", 3L, run(f, "sendMsgStatus -b broker-a -c 3").text().lines()
            .filter(line -> line.contains("sendStatus=SEND_OK")).count());
        Mqadmin.firstLines(f, 2, "clusterRT -a 3 -s 16 -i 60").row(Mqadmin.CLUSTER, "broker-a", ANY, 3, 0);
    }
}
