"""The Rust client's tests on Apache's servers, and those that pair it with Apache's Java client on any server."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import applications, artifacts, jvm, servers
from ..applications import Scenario
from ..cluster import Cluster
from ..process import Process, run_tool
from ..servers import Server, Sprocket
from ..session import BROKER_SETTINGS, Job, Outcome, Session, Verdict
from .java import SHORT_INTERVALS, compile_scenarios

_TESTS = artifacts.ROOT / "crates" / "client" / "tests" / "library"
_DECLARATION = r"^#\[tokio::test\]\nasync fn (\w+)\("
_TESTS_AT_ONCE = 6
_SECONDS = 900


def prepare(session: Session) -> list[Job]:
    plans = [plan for generation in session.clients for plan in _plans(session, generation)]
    plans = [(name, server, generation, scenarios) for name, server, generation, scenarios in plans if scenarios]
    if not plans:
        return []
    binary = _build()
    classpaths = {
        generation: compile_scenarios(generation, session.directory / f"partner{generation}-classes", "partner")
        for generation in {generation for _, _, generation, _ in plans}
    }
    jobs = []
    for name, server, generation, scenarios in plans:
        peer = session.server if server == session.server.name else servers.obtain(server)
        run = _Run(session, peer, binary, classpaths[generation], scenarios)
        jobs.append(Job(name, [scenario.name for scenario in scenarios], run.play))
    return jobs


def _plans(session: Session, generation: int) -> Iterator[tuple[str, str, int, list[Scenario]]]:
    """Each job's name, server, Java client and tests. `cargo test` runs those without Java on Sprocket."""
    apache = f"apache-{generation}"
    for server in ("sprocket", apache) if isinstance(session.server, Sprocket) else (session.server.name,):
        # A JVM for each test is dear, so the older client is paired with its own servers only.
        if server != apache and generation != max(session.clients):
            continue
        name = f"rust/{apache}" if server == apache else f"rust/{server}-java{generation}"
        sources = [_TESTS / "with_java.rs", *((_TESTS / "anywhere").glob("*.rs") if server == apache else ())]
        found = applications.find(name, sources, _DECLARATION)
        yield name, server, generation, [scenario for scenario in found if session.wants(scenario.name)]


def _build() -> Path:
    # For the whole workspace, which shares its dependencies' builds with `cargo test --workspace`.
    target = ["--workspace", "--features", "sprocket-client/java-tests", "--test", "library"]
    output = run_tool(["cargo", "test", *target, "--no-run", "--message-format=json"], cwd=artifacts.ROOT)
    built = (json.loads(line) for line in output.splitlines())
    return next(Path(it["executable"]) for it in built if it.get("executable") and it["target"]["name"] == "library")


def _test_name(scenario: Scenario) -> str:
    return "::".join([*scenario.source.relative_to(_TESTS).with_suffix("").parts, scenario.function])


@dataclass(frozen=True)
class _Run:
    session: Session
    server: Server
    binary: Path
    classpath: str
    scenarios: Sequence[Scenario]

    def play(self, directory: Path) -> Iterator[Outcome]:
        if self.server is self.session.server:
            yield from self._test(directory, self.session.shared_cluster())
        else:
            with Cluster(self.server, directory, BROKER_SETTINGS) as cluster:
                yield from self._test(directory, cluster)

    def _test(self, directory: Path, cluster: Cluster) -> Iterator[Outcome]:
        java = [*jvm.java(directory / "partner", self.classpath, [*jvm.QUICK, *SHORT_INTERVALS]), "interop.Partner"]
        env = {
            "SPROCKET_TEST_NAMESRV": cluster.namesrv_address,
            "SPROCKET_TEST_JAVA": "\n".join(java),
            "RUST_BACKTRACE": "0",
        }
        names = {_test_name(scenario): scenario.name for scenario in self.scenarios}
        command = [str(self.binary), f"--test-threads={_TESTS_AT_ONCE}", "--exact", *names]
        process = Process(command, directory / "tests.log", talks=True, env=env)
        output = "\n".join(process.lines(_SECONDS))
        process.exit_status()
        complaints = dict(re.findall(r"^---- (\S+) stdout ----\n(.*?)(?=^----|^failures:)", output, re.M | re.S))
        for test, verdict in re.findall(r"^test (\S+) \.\.\. (ok|FAILED)$", output, re.M):
            if verdict == "ok":
                yield Outcome(names[test], Verdict.PASSED)
            else:
                yield Outcome(names[test], Verdict.FAILED, complaints.get(test, "").strip()[:2000])
