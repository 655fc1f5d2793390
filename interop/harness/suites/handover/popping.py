"""A POP group's messages in flight and in retry, from Apache 5 to Sprocket and back.

A body is its topic and a word for its fate. Apache is told of each that ends in `done`, and Sprocket of each that ends
in `receipt`, with Apache's receipt. Sprocket must deliver the `late` and the `left`, and gets no ack for the `left`.
The `untouched` one stays under Apache's lease all through Sprocket's time.
"""

import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial

from ...pop import Delivery, PopConsumer
from ...wire import Connection, Frame, from_fastjson, to_json
from ..clusters.checks import becomes, expect, expect_equal, soon
from . import store
from .stage import Scenarios, Stage, now

_HEARTBEAT, _UPDATE_GROUP, _QUERY_ASSIGNMENT, _SET_REQUEST_MODE = 34, 200, 400, 401
_GROUP = "billing"
_REVIVE_TOPIC, _REVIVE_QUEUES = "rmq_sys_REVIVE_LOG_DefaultCluster", 8
# Named for where Apache has their messages when it ends. The two in retry are by the marker of their retry topic.
_WHEEL, _REVIVE, _ORDERED, _RETRY = "wheel", "revive", "ordered", {1: "underscore", 2: "plus"}
_TOPICS = [_WHEEL, _REVIVE, _ORDERED, *_RETRY.values()]
_SHORT_MILLIS, _LONG_MILLIS = 2000, 600_000
# Longer than Apache takes to stop and Sprocket to start, on a busy machine.
_CROSSING_MILLIS = 30_000
_PATIENCE_MILLIS = 60_000


class _RoundTrip:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.consumer = PopConsumer(stage.exchange, "broker-a", _GROUP)
        self.unacknowledged: set[str] = set()
        # Apache's last delivery of each message.
        self.leases: dict[str, Delivery] = {}

    def fill_retry_topics(self) -> None:
        self.stage.call(_UPDATE_GROUP, to_json({"groupName": _GROUP}))
        for topic in _TOPICS:
            self.stage.create_topic(topic)
        self.stage.call(_SET_REQUEST_MODE, to_json({"topic": _WHEEL, "consumerGroup": _GROUP, "mode": "POP"}))
        for marker, topic in _RETRY.items():
            self.stage.reconfigure("enableRetryTopicV2", str(marker == 2).lower())
            self._send(topic, "done", "receipt", "late", "left")
            self._lease(topic, 4, 1000)
            becomes("messages in retry", 4, partial(self.stage.length_of, self.consumer.stored_in(topic, marker)))

    def leave_messages_in_flight(self) -> None:
        """On an Apache that does not read its revive topic."""
        self._send(_REVIVE, "done", "late", "extended-receipt", "extended-late", "left")
        self._send(_ORDERED, "done", "receipt", "also-done", "late", "left")
        self._lease(_ORDERED, 4, 1000)
        self._send(_WHEEL, "untouched", "shortened-late", "done", "receipt", "late", "left")
        self._lease(_WHEEL, 2, _LONG_MILLIS)
        # Apache saves offsets from 10 s after its start. With older ones, no message in flight could be lost.
        soon("Apache saves its offsets", lambda: self._saved_offset(_WHEEL) == 2)

        before = self._revive_length()
        self._lease(_REVIVE, 5, _SHORT_MILLIS)
        for body in ("revive-extended-receipt", "revive-extended-late", "wheel-shortened-late"):
            self.leases[body] = self.consumer.hide(self.leases[body], _CROSSING_MILLIS)
        for topic, count in {_ORDERED: 4, **dict.fromkeys(_RETRY.values(), 3), _WHEEL: 4}.items():
            self._lease(topic, count, _CROSSING_MILLIS)
        self._ack_all(self.leases.values(), "done")
        soon("Apache saves its offsets", lambda: self._saved_offset(_WHEEL) == 6)
        soon("a checkpoint and three acks reach the revive topic", lambda: self._revive_length() >= before + 4)
        # Or a stopping Apache would read the revive topic once more.
        self.stage.reconfigure("timerWheelEnable", "false")

    def expect_exact_take_over(self) -> None:
        expect_equal("retries of the revive topic", 0, self.stage.length_of(self.consumer.stored_in(_REVIVE, 2)))
        self._ack_all(self.leases.values(), "receipt")
        crossing = [lease.deadline for lease in self.leases.values() if lease.invisible_millis == _CROSSING_MILLIS]
        expect(now() < min(crossing), "Sprocket has started before Apache's leases end")

        due = self._due()
        deliveries = self._consume(due, "late", until=max(crossing) + 1000)
        # The one that Apache never delivered comes with a count of 0.
        counts = [(body, self.leases[body].count + 1 if body in self.leases else 0) for body in sorted(due)]
        expect_equal("deliveries and their counts", counts, sorted((it.body, it.count) for it in deliveries))
        for delivery in deliveries:
            lease = self.leases.get(delivery.body, self.leases["ordered-late"])
            expect(delivery.popped_at >= lease.deadline, f"{delivery} comes after the deadline of {lease}")

    def expect_nothing_lost(self) -> None:
        self._consume(self._due(), "late", "receipt", "done")

    def hand_back(self) -> None:
        self._send(_WHEEL, "new")
        cluster = self.stage.cluster
        cluster.broker.stop()
        store.verify(self.stage.sprocket, cluster.store)
        store.export(self.stage.sprocket, cluster, 5)
        store.verify(self.stage.sprocket, cluster.store)
        self.stage.start(cluster.server)
        expect_equal("messages left for Apache", 7, len(self.unacknowledged))
        self._consume(set(self.unacknowledged), "")

    def expect_pop_mode(self) -> None:
        who = {"consumerGroup": _GROUP, "clientId": "member", "messageModel": "CLUSTERING"}
        member = {"groupName": _GROUP, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING"}
        member |= {"consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET"}
        with closing(Connection(self.stage.cluster.broker_port)) as broker:

            def modes() -> list[str]:
                broker.call(Frame(_HEARTBEAT, {}, to_json({"clientID": "member", "consumerDataSet": [member]})))
                reply = broker.call(
                    Frame(_QUERY_ASSIGNMENT, {}, to_json({"topic": _WHEEL, "strategyName": "AVG", **who}))
                )
                return [it["mode"] for it in from_fastjson(reply.body or b"{}").get("messageQueueAssignments", [])]

            becomes("the modes of the member's queues", ["POP"], modes)

    def _due(self) -> set[str]:
        return self.unacknowledged - {"wheel-untouched"}

    def _send(self, topic: str, *words: str) -> None:
        length = self.stage.length_of(topic) + len(words)
        for word in words:
            self.stage.send(f"{topic}-{word}", topic=topic)
            self.unacknowledged.add(f"{topic}-{word}")
        becomes(f"the length of {topic}", length, lambda: self.stage.length_of(topic))

    def _pop(self, topic: str, millis: int, count: int = 32) -> list[Delivery]:
        return self.consumer.pop(topic, millis, count, ordered=topic == _ORDERED)

    def _lease(self, topic: str, count: int, millis: int) -> None:
        popped: list[Delivery] = []

        def total() -> int:
            # Each pop reads one of the retry topic's two names, chosen at random.
            popped.extend(self._pop(topic, millis, count - len(popped)))
            return len(popped)

        becomes(f"messages popped from {topic}", count, total)
        self.leases |= {delivery.body: delivery for delivery in popped}

    def _ack_all(self, deliveries: Iterable[Delivery], *endings: str) -> None:
        for delivery in deliveries:
            if delivery.body.endswith(endings):
                self.consumer.ack(delivery)
                self.unacknowledged.discard(delivery.body)

    def _consume(self, due: set[str], *acknowledged: str, until: int = 0) -> list[Delivery]:
        """Pops until all that is due has come, and acknowledges the bodies with these endings."""
        deliveries: list[Delivery] = []
        give_up = now() + _CROSSING_MILLIS + _PATIENCE_MILLIS
        # Not through `becomes`, which would pass over a refused pop or ack.
        while (missing := due - {delivery.body for delivery in deliveries}) or now() < until:
            expect(now() < give_up, f"{sorted(missing)} are delivered")
            batch = [delivery for topic in _TOPICS for delivery in self._pop(topic, _LONG_MILLIS)]
            self._ack_all(batch, *acknowledged)
            deliveries += batch
            time.sleep(0.1)
        ordered = [delivery.offset for delivery in deliveries if delivery.topic == _ORDERED]
        expect_equal("the offsets of the ordered messages", sorted(ordered), ordered)
        return deliveries

    def _revive_length(self) -> int:
        return sum(self.stage.length_of(_REVIVE_TOPIC, queue) for queue in range(_REVIVE_QUEUES))

    def _saved_offset(self, topic: str) -> int | None:
        saved = from_fastjson((self.stage.cluster.store / "config" / "consumerOffset.json").read_bytes() or b"{}")
        offset: int | None = saved.get("offsetTable", {}).get(f"{topic}@{_GROUP}", {}).get("0")
        return offset


def _round_trip(stage: Stage, *, is_killed: bool) -> None:
    trip, cluster = _RoundTrip(stage), stage.cluster
    trip.fill_retry_topics()
    cluster.broker.stop()
    stage.start(cluster.server, {"enableRetryTopicV2": "true", "reviveInterval": _LONG_MILLIS})
    trip.leave_messages_in_flight()
    (cluster.broker.kill if is_killed else cluster.broker.stop)()
    store.verify(stage.sprocket, cluster.store)

    stage.start(stage.sprocket, {"reviveInterval": 1000})
    (trip.expect_nothing_lost if is_killed else trip.expect_exact_take_over)()
    trip.expect_pop_mode()
    trip.hand_back()
    trip.expect_pop_mode()


_SETTINGS = {"flushConsumerOffsetInterval": 100}

SCENARIOS: Scenarios = {
    "handover/pop-after-a-clean-stop": (partial(_round_trip, is_killed=False), _SETTINGS),
    "handover/pop-after-a-kill": (partial(_round_trip, is_killed=True), _SETTINGS),
}
