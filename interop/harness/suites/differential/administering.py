"""Moves of an operator on the broker."""

from contextlib import suppress

from ...wire import Json
from .game import HeldBack
from .moves import Weights
from .request import Code, Own, Request, plain_pull
from .world import BrokerMoves

_SYSTEM_TOPICS = ("TBW102", "SCHEDULE_TOPIC_XXXX", "rmq_sys_mine", "DefaultCluster", "RMQ_SYS_TRACE_TOPIC")


class Administering(BrokerMoves):
    def weights(self) -> Weights:
        return {
            self.put_topic: 6,
            self.delete_topic: 1,
            self.put_group: 4,
            self.delete_group: 1,
            self.put_lists: 1,
            self.ban: 1,
            self.route: 4,
            self.settings: 6,
            self.statistics: 16,
            self.ask_in_vain: 2,
            self.clone_offsets: 1,
            self.reset_offsets: 2,
        }

    def put_topic(self) -> None:
        config = self._topic_config()
        name = self.mostly(config.pop("topicName"), self.bad_name(), "", *_SYSTEM_TOPICS, odds=0.1)
        oddity: dict[str, Json] = self.mostly(
            {},
            {"topicFilterType": "NO_TAG"},
            {"order": None},
            {"perm": self.any_of(8, 16, -1)},
            {"readQueueNums": -1},
            {"attributes": self.any_of("+message.type=FIFO", "+message.type=ODD", "-message.type", "+odd=1", "odd")},
            {"attributes": "+message.type=PRIORITY"},
            odds=0.2,
        )
        self.play(Request(Code.PUT_TOPIC, {"topic": name, "defaultTopic": "TBW102", **config, **oddity}))

    def delete_topic(self) -> None:
        topic = self.mostly(self.any_of(*self.world.topics[1:]), self.bad_name(), "", *_SYSTEM_TOPICS, odds=0.3)
        if self.play(Request(Code.DELETE_TOPIC, {"topic": topic}))["status"] == 0 and topic:
            self.game.oracle.deleted_at[topic] = self.game.step
            self.play(Request(Code.DELETE_ROUTE, {"topic": topic}, to_namesrv=True))

    def put_group(self) -> None:
        config = {**self._group_config(), **self.mostly({}, {"groupName": self.bad_name()})}
        self.play(Request(Code.PUT_GROUP, body=self.mostly(config, b"{", odds=0.03)))

    def delete_group(self) -> None:
        self.play(Request(Code.DELETE_GROUP, {"groupName": self.group(), "cleanOffset": self.chance(0.5)}))

    def put_lists(self) -> None:
        if self.chance(0.5):
            self.play(Request(Code.PUT_TOPICS, body={"topicConfigList": [self._topic_config() for _ in range(2)]}))
        else:
            self.play(Request(Code.PUT_GROUPS, body={"groupConfigList": [self._group_config() for _ in range(2)]}))

    def ban(self) -> None:
        fields = {"group": self.group(), "topic": self.topic(), "readable": self.any_of(None, True, False)}
        self.play(Request(Code.BAN, fields))

    def route(self) -> None:
        topic = self.mostly(self.readable_topic(), "TBW102", "DefaultCluster", "broker-a", "DefaultCluster_REPLY_TOPIC")
        self.play(Request(Code.ROUTE, {"topic": topic}, to_namesrv=True, version=self.any_of(317, 399, 401, 515)))

    def settings(self) -> None:
        self.play(
            self.any_of(
                Request(self.any_of(Code.ALL_TOPICS, Code.ALL_GROUPS, Code.SYSTEM_TOPICS, Code.UNASSIGNED)),
                Request(Code.TOPIC_CONFIG, {"topic": self.readable_topic()}),
                Request(Code.GROUP_CONFIG, {"group": self.group()}),
            )
        )

    def statistics(self) -> None:
        topic, group = self.readable_topic(), self.group()
        entries = {"queueId": self.queue(), "index": self.any_of(0, 0, 2, 999), "count": self.any_of(1, 5)}
        self.play(
            self.any_of(
                Request(Code.TOPIC_STATS, {"topic": topic}),
                Request(Code.CONSUME_STATS, {"consumerGroup": group, "topic": self.any_of(topic, None)}),
                Request(Code.TOPIC_CONSUMERS, {"topic": topic}),
                Request(Code.GROUP_TOPICS, {"group": group}),
                Request(Code.TIME_SPAN, {"topic": topic, "group": group}),
                Request(Code.CORRECTION_OFFSETS, {"topic": topic, "compareGroup": group}),
                Request(Code.QUEUE_ENTRIES, {"topic": topic, **entries}),
                Request(Code.ALL_OFFSETS),
                Request(Code.BROKER_CONSUME_STATS, {"isOrder": self.chance(0.2)}),
            )
        )

    def ask_in_vain(self) -> None:
        absent = {"consumerGroup": self.group(), "clientId": "gone"}
        self.play(
            self.any_of(
                Request(Code.RUNNING_INFO, {**absent, "jstackEnable": False}),
                Request(Code.CONSUME_DIRECTLY, {**absent, "msgId": "7F00000100002A9F0004000000000000"}),
                Request(Code.CONSUMER_STATUS, {"topic": self.topic(), "group": f"{self.game.prefix}offline"}),
                Request(Code.RATES, {"statsName": "TOPIC_PUT_NUMS", "statsKey": f"{self.game.prefix}unused"}),
                Request(Code.UPDATE_SETTINGS, body=b"brokerConfigPath=elsewhere"),
                Request(Code.UPDATE_NAMESRV_SETTINGS, body=b"kvConfigPath=elsewhere", to_namesrv=True),
                Request(Code.CLEAN_QUEUES),
            )
        )

    def clone_offsets(self) -> None:
        group = f"{self.game.prefix}clone{self.game.step}"
        fields = {
            "srcGroup": self.group(),
            "destGroup": group,
            "topic": self.any_of(self.topic(), self.topic(), None),
            "offline": True,
        }
        self.play(Request(Code.CLONE_OFFSETS, fields))
        self.play(Request(Code.CONSUME_STATS, {"consumerGroup": group}))

    def reset_offsets(self) -> None:
        """On a group of its own, because the two differ in how long a reset goes on overruling a consumer."""
        topic, group, queue = self.topic(), f"{self.game.prefix}reset{self.game.step}", self.any_of(0, 1)
        member = {"groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING"}
        subscription = {"topic": topic, "subString": "*", "expressionType": "TAG"}
        heartbeat = {"clientID": group, "consumerDataSet": [{**member, "subscriptionDataSet": [subscription]}]}
        pull = plain_pull(topic, queue, 0, consumerGroup=group)
        times = [Own("store time", name) for name, read_in in self.world.read.items() if read_in == topic]
        target = {"timestamp": self.any_of(-1, 0, *times[-3:]), "isForce": True}
        one = self.any_of({}, {"queueId": queue, "offset": self.any_of(-1, 0, 2, 999)})
        with suppress(HeldBack):
            if self.chance(0.6):
                self.play(Request(Code.HEARTBEAT, body=heartbeat, connection=pull.connection))
                self.game.compare_asked()
            elif self.chance(0.8):
                self.play(Request(Code.PUT_GROUP, body={"groupName": group}))
            self.play(Request(Code.RESET_OFFSETS, {"topic": topic, "group": group, **target, **one}))
            self.play(Request(Code.QUERY_OFFSET, {"consumerGroup": group, "topic": topic, "queueId": queue}))
            self.play(pull)
        self.play(
            Request(Code.UNREGISTER_CLIENT, {"clientID": group, "consumerGroup": group}, connection=pull.connection)
        )
        self.play(Request(Code.DELETE_GROUP, {"groupName": group, "cleanOffset": True}))

    def _topic_config(self) -> dict[str, Json]:
        queues = self.any_of(1, 2, 2, 4)
        return {
            "topicName": self.any_of(*self.world.topics),
            "readQueueNums": self.mostly(queues, 0, 1, 3, odds=0.15),
            "writeQueueNums": self.mostly(queues, 0, 1, 3, odds=0.15),
            "perm": self.mostly(6, 0, 2, 4, 7, odds=0.2),
            "topicFilterType": self.mostly("SINGLE_TAG", "MULTI_TAG"),
            "topicSysFlag": self.mostly(0, 1, 2),
            "order": self.chance(0.1),
        }

    def _group_config(self) -> dict[str, Json]:
        # With more than one retry queue, Apache picks among them at random.
        choices = {
            "consumeEnable": self.chance(0.8),
            "consumeBroadcastEnable": self.chance(0.7),
            "consumeFromMinEnable": self.chance(0.5),
            "consumeMessageOrderly": self.chance(0.3),
            "notifyConsumerIdsChangedEnable": self.chance(0.7),
            "retryQueueNums": self.any_of(1, 1, 0),
            "retryMaxTimes": self.any_of(0, 2, 16),
            "brokerId": self.any_of(0, 1),
            "groupSysFlag": self.any_of(0, 1),
        }
        return {"groupName": self.group(), **{key: value for key, value in choices.items() if self.chance(0.5)}}
