"""Moves that pop messages, look at them or wait for them.

Apache starts a pop at a random queue, and takes seconds to redeliver. So a pop of any queue takes all that there is,
unless priorities fix the order, and a lease outlasts the sequence unless its move waits for it to end.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...wire import Json
from .game import Game
from .moves import Weights
from .producing import Producing
from .receipts import Place
from .request import PRIORITY, SHARDING_KEY, Code, Request, heeds_priority
from .side import wait_for
from .world import BrokerMoves, World

AN_HOUR = 3_600_000
_LONG_AGO = 1_700_000_000_000
# For requests that wait, while the sequence goes on over the other connections.
_WAITING = 3


class Popping(BrokerMoves):
    def __init__(self, game: Game, world: World) -> None:
        super().__init__(game, world)
        self._producing = Producing(game, world)
        self._by_priority, self._keyed = world.topics[1:]

    def weights(self) -> Weights:
        return {
            self.send: 30,
            self.pop: 30,
            self.pop_oddly: 6,
            self.peek: 8,
            self.notice: 8,
            self.wait: 4,
            self.look_while_forbidden: 1,
            self.repeat_attempt: 2,
            self.redeliver_in_order: 2,
            self.progress: 8,
        }

    def create_topics_and_groups(self) -> None:
        for topic, kind in zip(self.world.topics, ("NORMAL", "PRIORITY", "FIFO"), strict=True):
            self._put_topic(topic, self.any_of(2, 3, 4), attributes=f"+message.type={kind}")
        for group in self.world.groups:
            self.play(Request(Code.PUT_GROUP, body={"groupName": group}))

    def send(self) -> None:
        topic = self.any_of(*self.world.topics, self.world.topics[0])
        for _ in range(self.any_of(1, 1, 2, 5)):
            wishes: dict[str, dict[str, Json]] = {
                self._by_priority: {PRIORITY: self.random.randrange(5)},
                self._keyed: {SHARDING_KEY: self.any_of("a", "b", "c")},
            }
            self._send(topic, self.any_of(0, 0, 1), wishes.get(topic))

    def pop(self) -> None:
        kind, expression = self.expression() if self.chance(0.3) else self.any_of((None, None), ("TAG", "*"))
        attempt = f"attempt{self.game.step}" if self.chance(0.5) else None
        size = {} if expression in (None, "*") else self.mostly({"maxMsgNums": 32}, {}, odds=0.2)
        self._take(self._pop(self._reader(), expType=kind, exp=expression, attemptId=attempt, **size))

    def pop_oddly(self) -> None:
        oddity: dict[str, Json] = self.any_of(
            {"topic": self.any_of(f"{self.game.prefix}missing", self.bad_name())},
            {"consumerGroup": self.any_of(self._new_name(), self.bad_name())},
            {"queueId": self.any_of(4, 100, -7)},
            {"maxMsgNums": self.any_of(33, 1000, 0, -1)},
            {"bornTime": self.any_of(_LONG_AGO, None)},
            {"initMode": self.any_of(2, -1)},
            {"pollTime": self.any_of(-1, 30)},
            {"invisibleTime": self.any_of(24 * AN_HOUR, 60_000_000)},
            {"expType": self.any_of("REGEX", None), "exp": "red"},
            {self.any_of("topic", "queueId", "maxMsgNums", "invisibleTime"): None},
            {self.any_of("queueId", "invisibleTime"): "many"},
        )
        is_malformed = any(value in (None, "many") for value in oddity.values())
        is_malformed &= oddity.keys().isdisjoint({"bornTime", "expType"})
        self._take(replace(self._pop({**self._reader(), "queueId": 0}, **oddity), is_malformed=is_malformed))

    def peek(self) -> None:
        fields = {**self._odd_reader(), "maxMsgNums": self.mostly(self.any_of(1, 3, 32), 0, 64)}
        self.play(self._determined(Request(Code.PEEK, fields)))

    def notice(self) -> None:
        kind, expression = self.mostly((None, None), ("TAG", "red || green"), ("SQL92", "n > 4"), odds=0.3)
        self.play(self._notification(self._odd_reader(), expType=kind, exp=expression))

    def wait(self) -> None:
        """For a message that is sent meanwhile. On a topic of its own, so that there is no other."""
        topic, queue = self._new_name(), self.any_of(0, 1)
        self._put_topic(topic, 2)
        reader = {"consumerGroup": self.group(), "topic": topic, "queueId": self.any_of(queue, -1)}
        count = Request(Code.POLLING_INFO, reader)

        def count_and_send() -> None:
            sides = self.game.sides
            wait_for("the pop to wait", lambda: all(side.ask(count).fields.get("pollingNum") == "1" for side in sides))
            self.play(count)
            self.play(Request(Code.POLLING_INFO, {**reader, "queueId": self.any_of(0, 1, -1)}))
            self._send(topic, queue)

        if self.chance(0.7):
            self._take(replace(self._pop(reader, pollTime=15_000), connection=_WAITING), count_and_send)
        else:
            notification = replace(self._notification(reader, pollTime=5000), connection=_WAITING)
            self.play(notification, meanwhile=partial(self._send, topic, queue))
        self.play(count)
        self.play(Request(Code.POLLING_INFO, self._odd_reader()))

    def look_while_forbidden(self) -> None:
        topic, group, is_readable = self._new_name(), self._new_name(), self.chance(0.5)
        self._put_topic(topic, 1, perm=6 if is_readable else 2)
        self.play(Request(Code.PUT_GROUP, body={"groupName": group, "consumeEnable": not is_readable}))
        reader = {"consumerGroup": group, "topic": topic, "queueId": 0}
        self._take(self._pop(reader))
        self.play(self._notification(reader))
        self.play(Request(Code.PEEK, {**reader, "maxMsgNums": 1}))
        self.play(Request(Code.POLLING_INFO, reader))

    def repeat_attempt(self) -> None:
        reader = self._new_reader(messages=self.any_of(1, 3))
        pop = self._pop(reader, order=True, attemptId="first")
        self._take(pop)
        for attempt in self.some_of(("first", "second", None), least=1):
            self.play(self._notification(reader, order=True, attemptId=attempt))
            self._take(replace(pop, fields={**pop.fields, "attemptId": attempt}))

    def redeliver_in_order(self) -> None:
        """Apache ends an ordered lease by the clock, with no timer."""
        reader = self._new_reader(messages=self.any_of(1, 3), retryMaxTimes=self.any_of(16, 16, 1))
        has_ended = partial(self.game.oracle.has_ended_lease, reader["consumerGroup"], reader["topic"], 0)
        for _ in range(self.any_of(1, 2)):
            self._take(self._pop(reader, order=True, invisibleTime=1, maxMsgNums=32))
            wait_for("the lease to end", has_ended)
            self.game.outwait_lateness()
            if self.chance(0.3):
                self._send(reader["topic"], 0)
        self._take(self._pop(reader, order=True, maxMsgNums=32))

    def redeliver(self) -> None:
        """This takes Apache some seconds."""
        reader = self._new_reader(messages=1)
        self._take(self._pop(reader, invisibleTime=1000))
        self.play(self._pop(reader, pollTime=30_000))

    def progress(self) -> None:
        reader = {**self._reader(), "queueId": self.any_of(0, 1)}
        query, oracle = Request(Code.QUERY_OFFSET, reader), self.game.oracle
        position = oracle.position(*query.reader)
        # Apache moves the offset on another thread.
        wait_for("Apache's offset", lambda: int(oracle.apache.ask(query).fields.get("offset", 0)) == position)
        self.play(query)

    def _take(self, pop: Request, meanwhile: Callable[[], object] | None = None) -> None:
        for record in self.play(self._determined(pop), meanwhile).get("records", []):
            place = Place(pop["consumerGroup"], pop["topic"], record["queueId"], record["queueOffset"])
            self.game.oracle.leases[place] = place.receipt(self.game.step)
            self.game.oracle.deliveries[place] += 1
            if place.group in self.world.groups:
                self.world.receipts.append((place, place.receipt(self.game.step)))

    def _determined(self, read: Request) -> Request:
        """Names a queue if it would matter which one is read first."""
        if read.is_malformed or read["queueId"] >= 0 or (heeds_priority(read) and read["topic"] == self._by_priority):
            return read
        oracle = self.game.oracle
        if oracle.unpopped(*read.reader) <= max(0, read["maxMsgNums"]) or len(oracle.queues(read)) == 1:
            return read
        return replace(read, fields={**read.fields, "queueId": self.any_of(0, 1)})

    def _pop(self, reader: dict[str, Json], **changes: Json) -> Request:
        fields = {
            **self._waiting(reader),
            "maxMsgNums": self.any_of(1, 3, 32, 32),
            "invisibleTime": AN_HOUR,
            "initMode": self.any_of(0, 1),
        }
        return Request(Code.POP, {**fields, **changes})

    def _notification(self, reader: dict[str, Json], **changes: Json) -> Request:
        return Request(Code.NOTIFICATION, {**self._waiting(reader), **changes})

    def _waiting(self, reader: dict[str, Json]) -> dict[str, Json]:
        is_ordered = reader["consumerGroup"] == self.world.ordered_group or self.any_of(False, None)
        return {**reader, "pollTime": 0, "bornTime": 0, "order": is_ordered}

    def _reader(self) -> dict[str, Json]:
        topic = self.any_of(*self.world.topics, self.world.topics[0])
        return {"consumerGroup": self.any_of(*self.world.groups), "topic": topic, "queueId": self.any_of(-1, -1, 0, 1)}

    def _odd_reader(self) -> dict[str, Json]:
        oddities: list[dict[str, Json]] = [
            {"topic": f"{self.game.prefix}missing"},
            {"consumerGroup": self.bad_name()},
            {"queueId": 100},
        ]
        return self._reader() | self.mostly({}, *oddities, odds=0.15)

    def _new_reader(self, messages: int, **settings: Json) -> dict[str, Json]:
        """A new group, and a new topic of one queue."""
        name = self._new_name()
        self._put_topic(name, 1)
        self.play(Request(Code.PUT_GROUP, body={"groupName": name, **settings}))
        for _ in range(messages):
            self._send(name, 0)
        return {"consumerGroup": name, "topic": name, "queueId": self.any_of(0, -1)}

    def _new_name(self) -> str:
        return f"{self.game.prefix}pop{self.game.step}"

    def _put_topic(self, topic: str, queues: int, **changes: Json) -> None:
        config = {"readQueueNums": queues, "writeQueueNums": queues, "perm": 6, "topicFilterType": "SINGLE_TAG"}
        self.play(
            Request(Code.PUT_TOPIC, {"topic": topic, "defaultTopic": "TBW102", "order": False, **config, **changes})
        )

    def _send(self, topic: str, queue: int, wishes: dict[str, Json] | None = None) -> None:
        self.play(self._producing.message(wishes=wishes, topic=topic, queueId=queue))
