"""A store that begins under Apache 5 and ends under either broker, driven by bare requests."""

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
from ...wire import Connection, Frame, join_properties, split_records
from . import store

TOPIC = "orders"

_SEND, _PULL, _QUERY, _CREATE_TOPIC, _UPDATE_SETTINGS, _MAX_OFFSET = 10, 11, 12, 17, 25, 30


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    sprocket: Sprocket
    settings_file: Path

    def exchange(self, request: Frame) -> Frame:
        with closing(Connection(self.cluster.broker_port)) as broker:
            return broker.call(request)

    def call(self, code: int, body: bytes = b"", accepted: tuple[int, ...] = (0,), **fields: object) -> Frame:
        reply = self.exchange(Frame(code, {name: str(value) for name, value in fields.items()}, body))
        if reply.code not in accepted:
            raise HarnessError(f"request {code} got {reply.code}: {reply.remark}")
        return reply

    def create_topic(self, topic: str = TOPIC) -> None:
        queues = {"readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "topicFilterType": "SINGLE_TAG"}
        self.call(_CREATE_TOPIC, b"", (0,), topic=topic, defaultTopic="TBW102", order="false", **queues)

    def send(self, body: str, flags: int = 0, topic: str = TOPIC, **properties: object) -> Frame:
        text = join_properties({"UNIQ_KEY": body, "KEYS": f"key-{body}", "TAGS": "tag", **properties})
        route = {"topic": topic, "queueId": 0, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1}
        message = {"sysFlag": flags, "bornTimestamp": now(), "flag": 0, "properties": text}
        return self.call(_SEND, body.encode(), (0,), producerGroup="shop", **route, **message)

    def bodies(self) -> list[str]:
        where = {"consumerGroup": "reader", "topic": TOPIC, "queueId": 0, "queueOffset": 0, "maxMsgNums": 32}
        how = {"sysFlag": 4, "subscription": "*", "subVersion": 0, "commitOffset": 0, "suspendTimeoutMillis": 0}
        return _bodies(self.call(_PULL, b"", (0, 19), expressionType="TAG", **where, **how))

    def found_by_key(self, key: str) -> list[str]:
        return _bodies(self.call(_QUERY, topic=TOPIC, key=key, maxNum=32, beginTimestamp=0, endTimestamp=now()))

    def length_of(self, topic: str, queue: int = 0) -> int:
        return int(self.call(_MAX_OFFSET, topic=topic, queueId=queue).fields["offset"])

    def wait_for(self, body: str) -> None:
        self.cluster.broker.process.wait_until(body, lambda: body in self.bodies())

    def start(self, server: Server, settings: Mapping[str, object] = {}) -> None:
        self._set(settings)
        self.cluster.start_broker(server)

    def reconfigure(self, key: str, value: str) -> None:
        """Changes a setting of the running Apache, for this run only."""
        file = self.settings_file.read_bytes()
        self.call(_UPDATE_SETTINGS, f"{key}={value}".encode())
        # Apache has written all its settings there.
        self.settings_file.write_bytes(file)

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


def now() -> int:
    return int(time.time() * 1000)


def _bodies(reply: Frame) -> list[str]:
    return sorted(record["body"].decode() for record in split_records(reply.body))


# By name, each scenario and the settings that it adds.
Scenarios = Mapping[str, tuple[Callable[[Stage], None], Mapping[str, object]]]


def jobs(session: Session, scenarios: Scenarios) -> Iterator[Job]:
    for name in filter(session.wants, scenarios):
        if isinstance(session.server, Sprocket):
            yield Job(name, [name], partial(_play, name, scenarios, servers.obtain("apache-5"), session.server))
        else:
            yield not_applicable(name, "it takes both Sprocket and Apache")


def _play(name: str, scenarios: Scenarios, apache: Server, sprocket: Sprocket, directory: Path) -> Iterator[Outcome]:
    scenario, settings = scenarios[name]
    with Cluster(apache, directory, {**BROKER_SETTINGS, "transactionCheckMax": 1000, **settings}) as cluster:
        scenario(Stage(cluster, sprocket, directory / "broker.conf"))
        cluster.broker.stop()
        store.verify(sprocket, cluster.store)
    yield Outcome(name, Verdict.PASSED)
