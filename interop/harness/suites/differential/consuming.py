"""Moves that read messages, and that keep track of how far a group has read."""

from ...wire import Json
from .moves import Weights
from .request import COMMITS, HAS_EXPRESSION, Code, Own, Request
from .world import CONNECTIONS, KEYS, BrokerMoves

_FAR_FUTURE = 4_000_000_000_000


class Consuming(BrokerMoves):
    def weights(self) -> Weights:
        return {
            self.pull: 45,
            self.commit: 10,
            self.query_offset: 10,
            self.bounds: 8,
            self.seek: 10,
            self.query_by_key: 10,
            self.view: 6,
        }

    def pull(self) -> None:
        group, topic, queue = self.group(), self.readable_topic(), self.queue()
        subscribed = self.world.subscriptions.get(group, {})
        flags = (COMMITS if self.chance(0.3) else 0) | (
            HAS_EXPRESSION if self.chance(0.5 if subscribed else 0.9) else 0
        )
        (kind, expression), version = self.expression(), 0
        if not flags & HAS_EXPRESSION and (subscription := subscribed.get(topic)):
            kind, expression = subscription["expressionType"], subscription["subString"]
            version = subscription["subVersion"] + self.mostly(0, 1, -1)
        end = self.game.oracle.apache.max_offset(topic, queue)
        fields = {
            "consumerGroup": self.mostly(group, self.bad_name(), odds=0.02),
            "topic": topic,
            "queueId": queue,
            "queueOffset": self.mostly(
                self.any_of(0, self.random.randint(0, end)), end, end + 1, end + 99, -1, odds=0.3
            ),
            "maxMsgNums": self.mostly(self.any_of(1, 3, 32), 0, -1, 1000),
            "sysFlag": flags,
            "commitOffset": self.mostly(self.random.randint(0, end), end + 5, -1),
            "suspendTimeoutMillis": 0,
            "subVersion": version,
            "subscription": expression,
            "expressionType": kind,
        }
        code = self.mostly(Code.PULL, Code.LITE_PULL, odds=0.2)
        self.world.note_read(self.play(Request(code, fields, connection=self.any_of(*CONNECTIONS))))

    def commit(self) -> None:
        offset = self.mostly(self.random.randrange(8), -1, 1 << 40)
        self.play(Request(Code.COMMIT_OFFSET, {"consumerGroup": self.group(), **self._queue(), "commitOffset": offset}))

    def query_offset(self) -> None:
        fields = {"consumerGroup": self.group(), **self._queue(), "setZeroIfNotFound": self.any_of(None, True, False)}
        self.play(Request(Code.QUERY_OFFSET, fields))

    def bounds(self) -> None:
        self.play(Request(self.any_of(Code.MAX_OFFSET, Code.MIN_OFFSET, Code.EARLIEST_TIME), self._queue()))

    def seek(self) -> None:
        time: Json = self.any_of(0, -1, _FAR_FUTURE)
        place = self._queue()
        if self.world.read and self.chance(0.8):
            name = self.any_of(*self.world.read)
            time, place["topic"] = Own("store time", name), self.world.read[name]
        boundary = self.any_of(None, "LOWER", "UPPER")
        self.play(Request(Code.SEEK, {**place, "timestamp": time, "boundaryType": boundary}))

    def query_by_key(self) -> None:
        topic, key, is_unique = self.readable_topic(), self.mostly(self.any_of(*KEYS), "none", "k1 k2"), False
        if self.world.unique_keys and self.chance(0.4):
            (topic, key), is_unique = self.any_of(*self.world.unique_keys), self.chance(0.7)
        # Apache's index keeps times to the second only, so no range ends near a message.
        begin, end = self.mostly((0, _FAR_FUTURE), (0, 1000), (_FAR_FUTURE, 2**63 - 1), (_FAR_FUTURE, 0), odds=0.15)
        fields = {"topic": topic, "key": key, "maxNum": self.any_of(64, 32, 2, 1000), "_UNIQUE_KEY_QUERY": is_unique}
        self.play(Request(Code.QUERY_BY_KEY, {**fields, "beginTimestamp": begin, "endTimestamp": end}))

    def view(self) -> None:
        if known := self.world.sent | self.world.read:
            name = self.any_of(*known)
            offset = self.mostly(Own("log offset", name), -1, 1 << 50, odds=0.1)
            self.play(Request(Code.VIEW, {"offset": offset, "topic": known[name]}))

    def _queue(self) -> dict[str, Json]:
        return {"topic": self.readable_topic(), "queueId": self.queue()}
