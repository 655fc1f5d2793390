"""Sprocket's own commands, against both of Apache's brokers and against Sprocket's."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from ... import artifacts, servers
from ...cluster import Cluster
from ...process import HarnessError
from ...servers import Server, Sprocket
from ...session import BROKER_SETTINGS, Job, Outcome, Session, Verdict
from ..java import compile_scenarios
from .check import CHECKS
from .scenarios import SCENARIOS, Scenario
from .shell import Shell


def prepare(session: Session) -> list[Job]:
    names = [session.server.name]
    if isinstance(session.server, Sprocket):
        names += [f"apache-{generation}" for generation in session.clients]

    @cache
    def classpath(generation: int) -> str:
        return compile_scenarios(generation, session.directory / f"cli{generation}-classes", "cli")

    jobs = []
    # A check looks at the whole broker, and so needs one to itself.
    batches = [(f"cli-{name}", name, SCENARIOS) for name in names]
    batches += [(f"cli-{name}-check", name, [CHECKS[name]]) for name in names if name in CHECKS]
    for job, name, scenarios in batches:
        named = {f"cli/{name}/{scenario.__name__.replace('_', '-')}": scenario for scenario in scenarios}
        if wanted := {name: scenario for name, scenario in named.items() if session.wants(name)}:
            server = session.server if name == session.server.name else servers.obtain(name)
            binary = session.server.binary if isinstance(session.server, Sprocket) else artifacts.sprocket_binary()
            generation = max(session.clients) if isinstance(server, Sprocket) else int(name.removeprefix("apache-"))
            jobs.append(Job(job, list(wanted), partial(_play, server, binary, classpath(generation), wanted)))
    return jobs


def _play(
    server: Server, binary: Path, classpath: str, scenarios: dict[str, Scenario], directory: Path
) -> Iterator[Outcome]:
    with Cluster(server, directory, BROKER_SETTINGS) as cluster, ThreadPoolExecutor(len(scenarios)) as pool:
        cluster.await_figures()

        def play(name: str) -> Outcome:
            scenario = scenarios[name]
            shell = Shell(binary, cluster, classpath, directory / scenario.__name__)
            try:
                scenario(shell)
            except HarnessError as error:
                return Outcome(name, Verdict.FAILED, str(error))
            finally:
                shell.close()
            return Outcome(name, Verdict.PASSED)

        yield from pool.map(play, scenarios)
