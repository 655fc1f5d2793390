"""One store that goes from Apache to Sprocket, back to Apache and to Sprocket again. Handover.java is the traffic."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import jvm, servers
from ..cluster import Cluster
from ..process import HarnessError, Process, run_tool
from ..servers import Server, Sprocket
from ..session import BROKER_SETTINGS, Job, Outcome, Session, Verdict, not_applicable
from .java import compile_scenarios

_EXPORT_TARGETS = {4: "4.9", 5: "5"}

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


def prepare(session: Session) -> list[Job]:
    return [job for generation in session.clients for job in _jobs(session, generation)]


def _jobs(session: Session, generation: int) -> Iterator[Job]:
    name = f"handover/apache-{generation}-to-sprocket-and-back"
    if not session.wants(name):
        return
    if not isinstance(session.server, Sprocket):
        yield not_applicable(name, "it takes both Sprocket and Apache")
        return
    classpath = compile_scenarios(generation, session.directory / f"handover{generation}-classes", "handover")
    handover = _Handover(name, generation, servers.obtain(f"apache-{generation}"), session.server, classpath)
    yield Job(name, [name], handover.play)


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
            # The one that was set for next week has come through every change.
            pending = f"pending timers: {int(self.generation == 5)}"
            if pending not in (report := self._export(cluster)):
                raise HarnessError(f"the last export does not say {pending!r}: {report}")
            run_tool([self.sprocket.binary, "store", "verify", cluster.store])
        yield Outcome(self.name, Verdict.PASSED)

    def _converse(self, cluster: Cluster, directory: Path) -> str | None:
        """Returns the application's failure, if it had one."""
        options = [*jvm.QUICK, "-Drocketmq.client.rebalance.waitInterval=1000"]
        java = jvm.java(directory / "client", self.classpath, options)
        process = Process([*java, "interop.Handover", cluster.namesrv_address], directory / "client.log", talks=True)
        successors = iter([self.sprocket, self.apache, self.sprocket])
        try:
            for event in map(json.loads, process.lines(seconds=600)):
                if "broker" not in event:
                    return str(event["failure"]) if event else None
                if event["broker"] == "START":
                    if (server := next(successors)) is self.apache:
                        self._export(cluster)
                    cluster.start_broker(server)
                else:
                    {"STOP": cluster.broker.stop, "KILL": cluster.broker.kill}[event["broker"]]()
                process.tell("done")
            raise process.error("ended without a verdict")
        finally:
            process.kill()

    def _export(self, cluster: Cluster) -> str:
        target = _EXPORT_TARGETS[self.generation]
        return run_tool([self.sprocket.binary, "store", "export", "--for", target, cluster.store])
