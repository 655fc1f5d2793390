package interop;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;

final class Topics {
    private static final int TOPIC_NOT_EXIST = 17;

    private Topics() {}

    @Scenario
    static void firstSendCreatesTheTopic(Fixture f) throws Exception {
        expectNoRoute(f);
        SendResult result = f.send(f.message("first"));

        Check.becomes("routed queues", 4, () -> f.routedQueues(f.topic));
        Check.equal("permission", 6, f.admin().examineTopicRouteInfo(f.topic).getQueueDatas().get(0).getPerm());
        Check.equal("bodies", List.of("first"), Messages.bodies(f.read(result.getMessageQueue(), 1)));
    }

    @Scenario
    static void topicIsCreatedGrownAndDeleted(Fixture f) throws Exception {
        f.createTopic(3);
        Check.that(f.admin().fetchAllTopicList().getTopicList().contains(f.topic), "the name server lists the topic");
        f.createTopic(5);
        f.send(f.message("in a new queue"), 4);
        Check.equal("bodies", List.of("in a new queue"), Messages.bodies(f.read(f.queue(4), 1)));

        String broker = f.brokerAddress();
        f.admin().deleteTopicInBroker(Set.of(broker), f.topic);
        var topics = f.admin().getAllTopicConfig(broker, Fixture.TIMEOUT_MILLIS).getTopicConfigTable();
        Check.that(!topics.containsKey(f.topic), "the broker has forgotten the topic");
        // A registration that was already under way can bring the route back.
        Check.soon(() -> {
            Generation.deleteRoute(f.admin(), f.topic);
            expectNoRoute(f);
        });
    }

    private static void expectNoRoute(Fixture f) throws Exception {
        MQClientException refusal = Check.refused("the route", MQClientException.class, () -> f.routedQueues(f.topic));
        Check.equal("response code", TOPIC_NOT_EXIST, refusal.getResponseCode());
    }
}
