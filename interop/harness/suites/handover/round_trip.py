"""One store that goes from Apache to Sprocket and back after clean stops, and once more after kills.

Handover.java is the traffic. Every broker must leave a store that `sprocket store verify` calls sound.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ... import artifacts, jvm, servers
from ...cluster import Cluster
from ...process import HarnessError, Process
from ...servers import Apache, Server, Sprocket
from ...session import BROKER_SETTINGS, Job, Outcome, Session, Verdict, not_applicable
from ..java import compile_scenarios
from . import store

_SETTINGS = {
    **BROKER_SETTINGS,
    "messageDelayLevel": "1s 15s 40s",
    "transactionCheckMax": 1000,
    "timerMaxDelaySec": 8 * 86_400,
    # Apache writes a timer again whenever it has waited this many seconds.
    "timerRollWindowSlot": 10,
    # The killed Apache must have saved the group's offsets.
    "flushConsumerOffsetInterval": 100,
    # Small files, so that each broker begins some and carries on in the other's.
    "mappedFileSizeCommitLog": 256 << 10,
    "mappedFileSizeConsumeQueue": 2000,
    "maxHashSlotNum": 100,
    "maxIndexNum": 400,
}


def prepare(session: Session) -> Iterator[Job]:
    releases = [(generation, str(generation)) for generation in session.clients]
    if 5 in session.clients:
        releases.append((5, artifacts.EARLIER_FIVE))
    for generation, release in releases:
        name = f"handover/apache-{release}-to-sprocket-and-back"
        if not session.wants(name):
            continue
        if not isinstance(session.server, Sprocket):
            yield not_applicable(name, "it takes both Sprocket and Apache")
            continue
        if release == artifacts.EARLIER_FIVE:
            apache: Server = Apache(f"apache-{release}", artifacts.earlier_five_classpath(), jvm.QUICK)
        else:
            apache = servers.obtain(f"apache-{generation}")
        classpath = compile_scenarios(generation, session.directory / f"handover{release}-classes", "handover")
        yield Job(name, [name], _Handover(name, generation, apache, session.server, classpath).play)


@dataclass(frozen=True)
class _Handover:
    name: str
    generation: int
    apache: Server
    sprocket: Sprocket
    classpath: str

    def play(self, directory: Path) -> Iterator[Outcome]:
        with Cluster(self.apache, directory, _SETTINGS) as cluster:
            if failure := self._converse(cluster, directory):
                yield Outcome(self.name, Verdict.FAILED, failure)
                return
            cluster.broker.stop()
            store.verify(self.sprocket, cluster.store)
            # The one that was set for next week has come through every change, and those that were recalled have not.
            pending = f"pending timers: {int(self.generation == 5)}"
            if pending not in (report := self._hand_back(cluster, start_first=True)):
                raise HarnessError(f"the last export does not say {pending!r}: {report}")
        yield Outcome(self.name, Verdict.PASSED)

    def _converse(self, cluster: Cluster, directory: Path) -> str | None:
        """Returns the application's failure, if it had one."""
        options = [*jvm.QUICK, "-Drocketmq.client.rebalance.waitInterval=1000"]
        java = jvm.java(directory / "client", self.classpath, options)
        process = Process([*java, "interop.Handover", cluster.namesrv_address], directory / "client.log", talks=True)
        successors, was_killed = iter([self.sprocket, self.apache] * 2), False
        try:
            for event in map(json.loads, process.lines(seconds=600)):
                if "broker" not in event:
                    return str(event["failure"]) if event else None
                if event["broker"] == "START":
                    if (server := next(successors)) is self.apache:
                        self._hand_back(cluster, start_first=was_killed)
                    cluster.start_broker(server)
                else:
                    was_killed = event["broker"] == "KILL"
                    (cluster.broker.kill if was_killed else cluster.broker.stop)()
                    store.verify(self.sprocket, cluster.store)
                process.tell("done")
            raise process.error("ended without a verdict")
        finally:
            process.kill()

    def _hand_back(self, cluster: Cluster, *, start_first: bool) -> str:
        """Only a store that Sprocket has stopped cleanly is exported."""
        if start_first:
            cluster.start_broker(self.sprocket)
            cluster.broker.stop()
        report = store.export(self.sprocket, cluster, self.generation)
        store.verify(self.sprocket, cluster.store)
        return report
