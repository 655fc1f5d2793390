"""Moves that store messages."""

from dataclasses import replace
from functools import partial

from ...wire import Json, join_batch, join_properties
from .game import Game
from .moves import Weights
from .request import HAS_EXPRESSION, PRIORITY, SHARDING_KEY, WAITS, Code, Own, Request, plain_pull
from .world import CONNECTIONS, KEYS, TAGS, BrokerMoves, World

MAX_BODY_SIZE = 128 << 10

_BORN_AT = 1_700_000_000_000
_PREPARED, _COMMIT, _ROLLBACK = 4, 8, 12
_SYSTEM_TOPICS = ("SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT")


class Producing(BrokerMoves):
    def __init__(self, game: Game, world: World) -> None:
        super().__init__(game, world)
        self._undecided: list[tuple[str, Request]] = []
        self._recallable: list[tuple[str, str]] = []

    def weights(self) -> Weights:
        return {
            self.send: 40,
            self.send_batch: 10,
            self.wake_pull: 3,
            self.reply: 2,
            self.send_oddly: 12,
            self.send_with_priority: 4,
            self.send_malformed: 1,
            self.send_delayed: 1,
            self.send_timed: 3,
            self.recall: 2,
            self.send_half: 5,
            self.end_transaction: 6,
            self.send_back: 4,
            self.send_to_retry_topic: 3,
        }

    def send(self) -> None:
        self._store(self.message())

    def wake_pull(self) -> None:
        send = self.message()
        if self._store(send):
            end = self.game.oracle.apache.max_offset(send["topic"], send["queueId"])
            held = plain_pull(
                send["topic"], send["queueId"], end, sysFlag=HAS_EXPRESSION | WAITS, suspendTimeoutMillis=15_000
            )
            self.play(held, meanwhile=partial(self.play, self.message(topic=send["topic"], queueId=send["queueId"])))

    def reply(self) -> None:
        """The requester is the replying client itself, because only a connection that waits for a reply is read."""
        connection = self.any_of(*CONNECTIONS)
        client = self.client_id(connection)
        # A new group, because Apache loses track of a client that has left any group until it joins another.
        heartbeat = {"clientID": client, "producerDataSet": [{"groupName": f"{self.game.prefix}r{self.game.step}"}]}
        self.play(Request(Code.HEARTBEAT, body=heartbeat, connection=connection))
        wishes = {"MSG_TYPE": "reply", "CORRELATION_ID": "1", "REPLY_TO_CLIENT": self.mostly(client, "gone", odds=0.2)}
        reply = self.message(self.any_of(Code.REPLY, Code.REPLY_V2), wishes)
        self.play(replace(reply, connection=connection))
        self.game.compare_asked()

    def send_batch(self) -> None:
        items = [
            (self.random.randrange(4), self._body(), properties[: self.mostly(None, -1)])
            for _ in range(self.any_of(1, 2, 3, 9, 40))
            for properties in [join_properties({**self._properties(), "WAIT": "true"})]
        ]
        wish: Json = self.mostly(
            {}, {"DELAY": 2}, {"UNIQ_KEY": self._unique_key()}, {"TIMER_DELAY_SEC": 3600}, odds=0.15
        )
        body = join_batch(items)
        self._store(
            self.message(
                self.any_of(Code.SEND_BATCH, Code.SEND_BATCH, Code.SEND_V2, Code.SEND),
                body=self.mostly(body, body[:-3], odds=0.03),
                topic=self.mostly(self.topic(), f"%RETRY%{self.group()}", odds=0.03),
                properties=join_properties({"WAIT": "true", **wish}),
                sysFlag=self.mostly(0, _PREPARED, odds=0.03),
                batch=True,
            )
        )

    def send_oddly(self) -> None:
        properties = self._properties()
        oddity: dict[str, Json] = self.any_of(
            {"topic": self.any_of(self.bad_name(), "", self.game.prefix.ljust(128, "x"), *_SYSTEM_TOPICS)},
            {"topic": self.game.prefix.ljust(127, "x")},
            {"queueId": self.any_of(-1, -7, 8, 2**31 - 1)},
            {"defaultTopic": self.any_of("missing", self.topic())},
            {"defaultTopicQueueNums": self.any_of(0, -1, 100)},
            {"body": self.any_of(b"", bytes(MAX_BODY_SIZE), bytes(MAX_BODY_SIZE + 1))},
            {"properties": join_properties({**properties, "long": "v" * self.any_of(30_000, 33_000)})},
            {"properties": join_properties(properties) + self.any_of("bare", "empty\x01\x02", "\x02", "n\x019")},
            {"properties": join_properties({**properties, self.any_of("CLUSTER", "POP_CK", "MSG_REGION"): "mine"})},
            {"properties": join_properties({**properties, "DELAY": self.any_of(0, -1, "soon")})},
            {"properties": self.any_of(None, join_properties({"TAGS": "red"}))},
            # Not 0x10 or 0x20: with those Apache writes a record that it cannot read.
            {"sysFlag": self.any_of(0x1, 0x101, 0x201, 0x301, 0x2)},
            {"reconsumeTimes": self.any_of(None, 3, 99)},
        )
        self._store(self.message(**oddity))

    def send_with_priority(self) -> None:
        priority: Json = self.mostly(self.random.randrange(5), -1, 2**31, "high", odds=0.2)
        rival: Json = self.mostly({}, {SHARDING_KEY: "a"}, {"DELAY": 2}, {"TIMER_DELAY_SEC": 3600}, odds=0.3)
        if name := self._store(self.message(wishes={PRIORITY: priority, **rival})):
            self.play(Request(Code.VIEW, {"offset": Own("log offset", name), "topic": self.world.sent[name]}))

    def send_malformed(self) -> None:
        flaw: dict[str, Json] = {self.any_of("queueId", "bornTimestamp"): self.any_of(None, "many")}
        self._store(replace(self.message(**flaw), is_malformed=True))

    def send_delayed(self) -> None:
        send = self.message(wishes={"DELAY": self.any_of(1, 2, 3, 5, 19)})
        if self._store(send):
            self.game.await_delivery(send["topic"], max(send["queueId"], 0))

    def send_timed(self) -> None:
        wishes: dict[str, Json] = self.any_of(
            {"TIMER_DELAY_SEC": self.any_of(3600, 7200, -5, "soon", 400 * 86_400, 2**63 - 1)},
            {"TIMER_DELAY_MS": self.any_of(3_600_000, -5000)},
            {"TIMER_DELIVER_MS": self.any_of(_BORN_AT, 2**62)},
            {"TIMER_DELAY_SEC": 3600, "DELAY": 2},
        )
        send = self.message(wishes=wishes)
        if (name := self._store(send)) and all(Own("recall handle", name) in side.own for side in self.game.sides):
            self._recallable.append((name, send["topic"]))

    def recall(self) -> None:
        if self._recallable:
            name, topic = self.any_of(*self._recallable)
            handle = self.mostly(Own("recall handle", name), "bm9uc2Vuc2U=", "?", odds=0.2)
            fields = {"topic": self.mostly(topic, self.topic()), "recallHandle": handle}
            if self.play(Request(Code.RECALL, fields))["status"] == 0:
                self.game.oracle.decided.add(name)

    def send_half(self) -> None:
        group = self.any_of(*self.world.producer_groups)
        wishes = {"TRAN_MSG": "true", "PGROUP": group, **self.mostly({}, {"DELAY": 2})}
        send = self.message(wishes=wishes, producerGroup=group, sysFlag=self.any_of(_PREPARED, _PREPARED | 1))
        if name := self._store(send):
            self._undecided.append((name, send))

    def end_transaction(self) -> None:
        if not self._undecided:
            return
        name, send = half = self.any_of(*self._undecided)
        fields = {
            "producerGroup": self.mostly(send["producerGroup"], "strangers"),
            "tranStateTableOffset": Own("queue offset", name, self.mostly(0, 1)),
            "commitLogOffset": self.mostly(Own("log offset", name), 1 << 50),
            "commitOrRollback": self.any_of(_COMMIT, _COMMIT, _ROLLBACK),
            "fromTransactionCheck": self.chance(0.2),
            "msgId": send.properties["UNIQ_KEY"],
            "topic": send["topic"],
        }
        if self.play(Request(Code.END_TRANSACTION, fields))["status"] == 0:
            self._undecided.remove(half)
            self.game.oracle.decided.add(name)
            self._read_last(send["topic"], send["queueId"])
            if self.chance(0.3):
                self.play(Request(Code.END_TRANSACTION, {**fields, "commitOrRollback": _COMMIT}))

    def send_back(self) -> None:
        if not self.world.read:
            return
        group, name = self.group(), self.any_of(*list(self.world.read)[-4:])
        fields = {
            "group": group,
            "offset": self.mostly(Own("log offset", name), 1 << 50, -1),
            "delayLevel": self.any_of(0, 0, 0, -1, -1, 1, 2, 30),
            "maxReconsumeTimes": self.any_of(16, 16, 1, 0, -1, None),
            "originTopic": self.world.read[name],
            "unitMode": False,
        }
        if self.play(Request(Code.SEND_BACK, fields, is_malformed=fields["offset"] == -1))["status"] == 0:
            self.game.await_delivery(f"%RETRY%{group}", 0)
            self._read_last(f"%RETRY%{group}", 0)
            self._read_last(f"%DLQ%{group}", 0)

    def send_to_retry_topic(self) -> None:
        group = self.group()
        tries: dict[str, Json] = {
            "reconsumeTimes": self.any_of(1, 2, 3, 17),
            "maxReconsumeTimes": self.any_of(2, 16, None),
        }
        wishes = {"RETRY_TOPIC": self.topic(), **self.any_of({}, {"DELAY": 2})}
        if self._store(self.message(wishes=wishes, topic=f"%RETRY%{group}", queueId=0, **tries)):
            self._read_last(f"%DLQ%{group}", 0)

    def _read_last(self, topic: str, queue: int) -> None:
        """Looks at a copy that the broker may just have made, which a random pull would seldom hit."""
        end = self.play(Request(Code.MAX_OFFSET, {"topic": topic, "queueId": max(queue, 0)}))["fields"]["offset"]
        if end != "0":
            pulled = self.play(plain_pull(topic, max(queue, 0), int(end) - 1))
            self.world.note_read(pulled)

    def _store(self, send: Request) -> str | None:
        """Returns the name of the first message, if it was stored."""
        if self.play(send)["status"] != 0:
            return None
        name = f"item 0 of step {self.game.step}"
        self.world.sent[name] = send["topic"]
        if key := send.properties.get("UNIQ_KEY"):
            self.world.unique_keys.append((send["topic"], key))
        return name

    def message(self, code: Code | None = None, wishes: dict[str, Json] | None = None, **changes: Json) -> Request:
        body = changes.pop("body", self._body())
        fields = {
            "producerGroup": self.any_of(*self.world.producer_groups),
            "topic": self.any_of(*self.world.topics, self.world.topics[0]),
            "defaultTopic": "TBW102",
            "defaultTopicQueueNums": self.any_of(1, 2, 4),
            "queueId": self.any_of(0, 0, 0, 1),
            "sysFlag": 0,
            "bornTimestamp": _BORN_AT + self.game.step,
            "flag": self.any_of(0, 7, -1),
            "properties": join_properties({**self._properties(), **(wishes or {})}),
            "reconsumeTimes": 0,
            "unitMode": False,
            "batch": False,
            **changes,
        }
        code = code or self.any_of(Code.SEND_V2, Code.SEND_V2, Code.SEND)
        return Request(code, fields, body, connection=self.any_of(*CONNECTIONS), version=self.any_of(515, 409, 317))

    def _properties(self) -> dict[str, object]:
        optional = {
            "TAGS": self.any_of(*TAGS),
            "KEYS": " ".join(self.random.sample(KEYS, self.any_of(1, 1, 2))),
            "n": self.mostly(str(self.random.randrange(10)), "2.5", "many"),
            "region": self.any_of("eu", "us", "亚洲"),
            "WAIT": self.mostly("true", "false"),
        }
        return {"UNIQ_KEY": self._unique_key(), **{name: value for name, value in optional.items() if self.chance(0.7)}}

    def _unique_key(self) -> str:
        return self.random.randbytes(16).hex().upper()

    def _body(self) -> bytes:
        return self.random.randbytes(self.any_of(1, 8, 8, 100))
