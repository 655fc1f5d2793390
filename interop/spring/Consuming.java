package interop;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.springframework.messaging.support.MessageBuilder;

/** Listeners' models and selectors, and the template's pull consumer. */
final class Consuming {
    private Consuming() {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", messageModel = MessageModel.BROADCASTING)
    static class Broadcast extends Listener {}

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}_tags", selectorExpression = "red || 藍")
    static class ByTag extends Listener {}

    @RocketMQMessageListener(
        topic = "${topic}",
        consumerGroup = "${group}_sql",
        selectorType = SelectorType.SQL92,
        selectorExpression = "TAGS <> 'red' AND amount > 2")
    static class BySql extends Listener {}

    static void instancesShareQueuesAndTakeOverFromOneThatStops(Stage s) throws Exception {
        Stage.Instance first = s.open(4, Listener.Plain.class);
        Stage.Instance second = s.start(Listener.Plain.class);
        Listener staying = first.bean(Listener.class);
        Listener leaving = second.bean(Listener.class);
        Check.becomes("shares", List.of(2L, 2L), () ->
            List.of(staying.queuesHeld(s.topic), leaving.queuesHeld(s.topic)));

        List<String> shared = s.sendNumbered(first, "shared", 8);
        staying.await(4);
        leaving.await(4);
        List<String> received = new ArrayList<>(staying.bodies());
        received.addAll(leaving.bodies());
        Check.equal("bodies", shared, received.stream().sorted().toList());

        second.stop();
        List<String> alone = s.sendNumbered(first, "alone", 8);
        Check.becomes("bodies", alone, () -> staying.bodies().stream().filter(alone::contains).sorted().toList());
    }

    static void broadcastReachesEveryInstance(Stage s) throws Exception {
        List<Stage.Instance> apps = List.of(s.open(2, Broadcast.class), s.start(Broadcast.class));
        List<String> bodies = s.sendNumbered(apps.get(0), "news", 6);
        for (Stage.Instance app : apps) {
            app.bean(Listener.class).awaitExactly(bodies);
        }
    }

    static void tagsAndSqlSelectMessages(Stage s) throws Exception {
        Stage.Instance app = s.open(1, ByTag.class, BySql.class);
        for (String tag : List.of("green", "red", "藍")) {
            for (int amount : List.of(2, 3)) {
                Stage.stored(app.template().syncSend(
                    s.topic + ":" + tag, MessageBuilder.withPayload(tag + amount).setHeader("amount", amount).build()));
            }
        }

        app.bean(ByTag.class).awaitExactly(List.of("red2", "red3", "藍2", "藍3"));
        app.bean(BySql.class).awaitExactly(List.of("green3", "藍3"));
    }

    static void templateReceivesAndCommits(Stage s) throws Exception {
        s.with("rocketmq.pull-consumer.topic=" + s.topic, "rocketmq.pull-consumer.group=" + s.group);
        Stage.Instance app = s.open(1);
        List<String> bodies = s.sendNumbered(app, "pulled", 15);

        List<String> received = new ArrayList<>();
        Check.becomes("bodies", bodies, () -> {
            received.addAll(app.template().receive(String.class, 500));
            return received;
        });
        app.template().getConsumer().commit();
        Check.becomes("the broker's offset", 15L, () -> app.template().getConsumer().committed(s.queue(0)));
    }
}
