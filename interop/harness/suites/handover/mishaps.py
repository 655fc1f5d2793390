"""What can go wrong around a take-over, played with Apache 5 itself.

Where it leaves work that Sprocket would lose, the store is refused, and taken over once the remedy is followed.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ... import servers
from ...cluster import Cluster
from ...process import HarnessError, Process
from ...servers import Server, Sprocket
from ...session import BROKER_SETTINGS, Job, Outcome, Session, Verdict, not_applicable
from ...wire import Connection, Frame, Json, join_properties, split_records
from . import store

_SEND, _PULL, _QUERY, _CREATE_TOPIC, _MAX_OFFSET, _END_TRANSACTION, _POP, _ACK = 10, 11, 12, 17, 30, 37, 200050, 200051
_PREPARED, _COMMITTED = 4, 8
_TOPIC, _GROUP, _BROKER = "orders", "billing", "broker-a"
_IN_ROCKSDB = {"timerRocksDBEnable": "true", "transRocksDBEnable": "true", "indexRocksDBEnable": "true"}


@dataclass(frozen=True)
class _Stage:
    cluster: Cluster
    sprocket: Sprocket
    settings_file: Path

    def call(self, code: int, body: bytes = b"", accepted: tuple[int, ...] = (0,), **fields: object) -> Frame:
        with closing(Connection(self.cluster.broker_port)) as broker:
            reply = broker.call(Frame(code, {name: str(value) for name, value in fields.items()}, body))
        if reply.code not in accepted:
            raise HarnessError(f"request {code} got {reply.code}: {reply.remark}")
        return reply

    def create_topic(self) -> None:
        queues = {"readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "topicFilterType": "SINGLE_TAG"}
        self.call(_CREATE_TOPIC, b"", (0,), topic=_TOPIC, defaultTopic="TBW102", order="false", **queues)

    def send(self, body: str, flags: int = 0, **properties: object) -> Frame:
        text = join_properties({"UNIQ_KEY": body, "KEYS": f"key-{body}", "TAGS": "tag", **properties})
        route = {"topic": _TOPIC, "queueId": 0, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1}
        message = {"sysFlag": flags, "bornTimestamp": _now(), "flag": 0, "properties": text}
        return self.call(_SEND, body.encode(), (0,), producerGroup="shop", **route, **message)

    def bodies(self) -> list[str]:
        where = {"consumerGroup": "reader", "topic": _TOPIC, "queueId": 0, "queueOffset": 0, "maxMsgNums": 32}
        how = {"sysFlag": 4, "subscription": "*", "subVersion": 0, "commitOffset": 0, "suspendTimeoutMillis": 0}
        return _bodies(self.call(_PULL, b"", (0, 19), expressionType="TAG", **where, **how))

    def found_by_key(self, key: str) -> list[str]:
        return _bodies(self.call(_QUERY, topic=_TOPIC, key=key, maxNum=32, beginTimestamp=0, endTimestamp=_now()))

    def length_of(self, topic: str) -> int:
        return int(self.call(_MAX_OFFSET, topic=topic, queueId=0).fields["offset"])

    def wait_for(self, body: str) -> None:
        self.cluster.broker.process.wait_until(body, lambda: body in self.bodies())

    def start(self, server: Server, settings: Mapping[str, object] = {}) -> None:
        self._set(settings)
        self.cluster.start_broker(server)

    def expect_refusal(self, *words: str, settings: Mapping[str, object] = {}) -> None:
        self._set(settings)
        before = self._files()
        command = self.sprocket.command("broker", self.settings_file)
        process = Process(command, self.settings_file.with_name("refusal.log"), talks=True)
        said = "\n".join(process.lines(seconds=60)) + process.log.read_text()
        if process.exit_status() <= 0 or not all(word in said for word in words):
            raise process.error(f"has not refused the store with {words}")
        if self._files() != before:
            raise process.error("has changed the store that it refused")

    def _set(self, settings: Mapping[str, object]) -> None:
        """Of a key's lines, the last counts."""
        with self.settings_file.open("a") as file:
            file.writelines(f"{key}={value}\n" for key, value in settings.items())

    def _files(self) -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in self.cluster.store.rglob("*")}


def _now() -> int:
    return int(time.time() * 1000)


def _bodies(reply: Frame) -> list[str]:
    return sorted(record["body"].decode() for record in split_records(reply.body))


def _expect(found: object, expected: object) -> None:
    if found != expected:
        raise HarnessError(f"found {found}, not {expected}")


def _pop(stage: _Stage, invisible_millis: int, count: int = 32) -> list[tuple[Json, str]]:
    """The records, each with its receipt."""
    what = {"consumerGroup": _GROUP, "topic": _TOPIC, "queueId": -1, "maxMsgNums": count, "initMode": 0}
    reply = stage.call(_POP, b"", (0, 210), invisibleTime=invisible_millis, pollTime=0, bornTime=_now(), **what)
    records = list(split_records(reply.body))

    def receipt(record: Json) -> str:
        pop = " ".join(reply.fields[name] for name in ("popTime", "invisibleTime", "reviveQid"))
        made = f"{records[0]['queueOffset']} {pop} 0 {_BROKER} 0 {record['queueOffset']}"
        return str(record["properties"].get("POP_CK", made))

    return [(record, receipt(record)) for record in records]


def _pop_consumers(stage: _Stage) -> None:
    cluster, retries = stage.cluster, f"%RETRY%{_GROUP}+{_TOPIC}"

    def ack(topic: str, record: Json, receipt: str) -> None:
        stage.call(_ACK, consumerGroup=_GROUP, topic=topic, queueId=0, offset=record["queueOffset"], extraInfo=receipt)

    stage.create_topic()
    for body in "abcde":
        stage.send(body)
    stage.wait_for("e")
    # These stay in flight while the next three come back as retries.
    held = _pop(stage, 600_000, count=2)
    _pop(stage, 2000)
    cluster.broker.process.wait_until("the retries", lambda: stage.length_of(retries) == 3)
    ack(_TOPIC, *held[0])
    cluster.broker.stop()
    stage.expect_refusal(f"group {_GROUP} has popped 1 messages", f"has 3 messages waiting in {retries}")

    stage.start(cluster.server)
    ack(_TOPIC, *held[1])
    retried: list[tuple[Json, str]] = []

    def has_popped_the_retries() -> bool:
        # Each pop reads one of the retry topic's two names, chosen at random.
        retried.extend(_pop(stage, 600_000))
        return len(retried) >= 3

    cluster.broker.process.wait_until("the retries to be popped", has_popped_the_retries)
    _expect(len(retried), 3)
    for popped in retried:
        ack(retries, *popped)
    cluster.broker.stop()
    store.verify(stage.sprocket, cluster.store)
    stage.start(stage.sprocket)
    _expect(stage.bodies(), list("abcde"))


def _rocksdb(stage: _Stage) -> None:
    cluster, without = stage.cluster, dict.fromkeys(_IN_ROCKSDB, "false")
    stage.create_topic()
    half = stage.send("half", _PREPARED, TRAN_MSG="true", PGROUP="shop")
    stage.send("later", TIMER_DELAY_SEC=30)
    stage.send("soon", TIMER_DELAY_SEC=2)
    stage.wait_for("soon")
    cluster.broker.stop()
    stage.expect_refusal("timerRocksDBEnable", "1 transactions are undecided in RocksDB", settings=without)

    stage.start(cluster.server, {**_IN_ROCKSDB, "timerRocksDBStopScan": "true"})
    where = {"tranStateTableOffset": half.fields["queueOffset"], "commitLogOffset": int(half.fields["msgId"][16:], 16)}
    decision = {"commitOrRollback": _COMMITTED, "fromTransactionCheck": "false", "msgId": "half", "topic": _TOPIC}
    stage.call(_END_TRANSACTION, b"", (0,), producerGroup="shop", **where, **decision)
    stage.wait_for("later")
    cluster.broker.stop()

    stage.start(stage.sprocket, {**without, "timerRocksDBStopScan": "false"})
    stage.send("last", TIMER_DELAY_MS=1500)
    stage.wait_for("last")
    _expect(stage.bodies(), ["half", "last", "later", "soon"])
    _expect(stage.found_by_key("key-soon"), ["soon"])


def _false_start(stage: _Stage) -> None:
    cluster = stage.cluster
    stage.create_topic()
    stage.send("a")
    cluster.broker.stop()
    stage.start(stage.sprocket)
    stage.send("b")

    apache = Process(cluster.server.command("broker", stage.settings_file), stage.settings_file.with_name("false.log"))
    apache.wait_until("its refusal", lambda: "Lock failed" in apache.log.read_text())
    apache.exit_status()
    stage.send("c")
    cluster.broker.process.wait_until("abort to be back", (cluster.store / "abort").exists)
    cluster.broker.kill()

    (cluster.store / "lock").write_bytes(bytes(4))
    stage.start(stage.sprocket)
    _expect(stage.bodies(), list("abc"))
    _expect([stage.found_by_key(f"key-{body}") for body in "abc"], [["a"], ["b"], ["c"]])


_SCENARIOS: dict[str, tuple[Callable[[_Stage], None], Mapping[str, object]]] = {
    "handover/pop-consumers-must-finish-first": (_pop_consumers, {"enableRetryTopicV2": "true"}),
    "handover/apache-started-by-mistake": (_false_start, {}),
    "handover/rocksdb-must-be-emptied-first": (
        _rocksdb,
        {**_IN_ROCKSDB, "indexFileWriteEnable": "false", "transWriteOriginTransHalfEnable": "false"},
    ),
}


def prepare(session: Session) -> Iterator[Job]:
    for name in filter(session.wants, _SCENARIOS):
        if isinstance(session.server, Sprocket):
            yield Job(name, [name], partial(_play, name, servers.obtain("apache-5"), session.server))
        else:
            yield not_applicable(name, "it takes both Sprocket and Apache")


def _play(name: str, apache: Server, sprocket: Sprocket, directory: Path) -> Iterator[Outcome]:
    scenario, settings = _SCENARIOS[name]
    with Cluster(apache, directory, {**BROKER_SETTINGS, "transactionCheckMax": 1000, **settings}) as cluster:
        scenario(_Stage(cluster, sprocket, directory / "broker.conf"))
        cluster.broker.stop()
        store.verify(sprocket, cluster.store)
    yield Outcome(name, Verdict.PASSED)
