"""The scenarios in interop/java, on each generation of Apache's Java client. Main.java describes the dialogue."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .. import artifacts, jvm
from ..cluster import Cluster, serve
from ..network import has_ipv6
from ..process import Process, run_tool
from ..servers import Sprocket
from ..session import BROKER_SETTINGS, Job, Outcome, Session, Verdict, not_applicable
from ..wire import Json

_SOURCES = artifacts.ROOT / "interop" / "java"
_MAIN = "interop.Main"
_JVM_SECONDS = 600

# The client's own timers would make most scenarios wait 20 s.
SHORT_INTERVALS = (
    "-Drocketmq.client.rebalance.waitInterval=1000",
    "-Drocketmq.client.rebalance.lockInterval=1000",
    "-Drocketmq.client.unlockDelayTimeMills=1000",
)


def prepare(session: Session) -> list[Job]:
    return [job for generation in session.clients for job in _jobs(session, generation)]


def _jobs(session: Session, generation: int) -> Iterator[Job]:
    client = f"java{generation}"
    classpath, scenarios = catalogue(session, generation)
    batches: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for scenario in scenarios:
        name = f"{client}/{scenario['name']}"
        if not session.wants(name) or scenario["setup"] == "SECURED":
            continue
        if reason := scenario.get("notApplicable") or _obstacle(session, generation, scenario["setup"]):
            yield not_applicable(name, reason)
        else:
            batches[scenario["setup"], tuple(scenario["properties"])].append(name)
    for number, ((setup, properties), names) in enumerate(batches.items()):
        batch = Batch(session, classpath, setup, properties, names)
        yield Job(f"{client}/{number}-{setup.lower()}", names, batch.play)


@cache
def catalogue(session: Session, generation: int) -> tuple[str, list[Json]]:
    """The scenarios' class path, and what Main.java says of each."""
    home = session.directory / f"java{generation}"
    classpath = compile_scenarios(generation, home / "classes")
    listing = run_tool([*jvm.java(home, classpath, jvm.QUICK), _MAIN, "list", session.server.name])
    return classpath, [json.loads(line) for line in listing.splitlines()]


def compile_scenarios(generation: int, classes: Path, *more: str, libraries: Sequence[str] = ()) -> str:
    """Returns their class path. `more` names further directories of interop/java, and `libraries` what those need."""
    jars = os.pathsep.join([*libraries, artifacts.client_classpath(generation)])
    parts = ("common", f"client{generation}", *more)
    sources = [source for part in parts for source in (_SOURCES / part).glob("*.java")]
    # Much of the API that both generations share is deprecated in one of them.
    lint = ["-Xlint:all,-path,-deprecation", "-Werror"]
    run_tool(["javac", *lint, "-proc:none", "-encoding", "UTF-8", "-cp", jars, "-d", classes, *sources])
    return f"{classes}{os.pathsep}{jars}"


def _obstacle(session: Session, generation: int, setup: str) -> str | None:
    if setup == "ADMIN" and session.server.name not in ("sprocket", f"apache-{generation}"):
        return "Apache's admin tools need a broker of their own generation"
    if setup == "SERVE" and not isinstance(session.server, Sprocket):
        return "only Sprocket has a serve command"
    if setup == "IPV6" and not has_ipv6():
        return "this machine has no IPv6 loopback"
    return None


@dataclass(frozen=True)
class Batch:
    """Scenarios that share a JVM, because they ask for the same setup and system properties."""

    session: Session
    classpath: str
    setup: str
    properties: Sequence[str]
    scenarios: Sequence[str]
    main: str = _MAIN

    def play(self, directory: Path) -> Iterator[Outcome]:
        server = self.session.server
        if self.setup == "SHARED":
            yield from self.converse(directory, self.session.shared_cluster().namesrv_address)
        elif self.setup == "SERVE":
            assert isinstance(server, Sprocket)
            with serve(server, directory) as namesrv:
                yield from self.converse(directory, namesrv)
        elif self.setup == "IPV6":
            with Cluster(server, directory, BROKER_SETTINGS, broker_host="::1") as cluster:
                yield from self.converse(directory, cluster.namesrv_address)
        else:
            with Cluster(server, directory, BROKER_SETTINGS) as cluster:
                yield from self.converse(directory, cluster.namesrv_address, cluster)

    def converse(self, directory: Path, namesrv: str, own: Cluster | None = None) -> Iterator[Outcome]:
        full_names = {"/".join(name.split("/")[-2:]): name for name in self.scenarios}
        options = [*jvm.QUICK, *SHORT_INTERVALS, *(f"-D{setting}" for setting in self.properties)]
        java = jvm.java(directory / "client", self.classpath, options)
        command = [*java, self.main, "play", self.session.server.name, namesrv, *full_names]
        process = Process(command, directory / "client.log", talks=True)
        try:
            for event in map(json.loads, process.lines(_JVM_SECONDS)):
                if "broker" in event:
                    assert own is not None, "only an EXCLUSIVE scenario may stop the broker"
                    orders: dict[str, Callable[[], None]] = {
                        "STOP": own.broker.stop,
                        "KILL": own.broker.kill,
                        "START": own.start_broker,
                        "BACK_UP": own.back_up,
                        "RESTORE": own.restore,
                    }
                    orders[event["broker"]]()
                    process.tell("done")
                elif "failure" in event:
                    yield Outcome(full_names.pop(event["name"]), Verdict.FAILED, event["failure"])
                else:
                    yield Outcome(full_names.pop(event["name"]), Verdict.PASSED)
            if full_names:
                raise process.error("ended before its scenarios did")
        finally:
            process.kill()
