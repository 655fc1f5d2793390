"""What the Spring, Go and C++ suites share: finding scenarios in source files, and playing each in a process."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .process import Command, Process
from .session import Job, Outcome, Session, Verdict, not_applicable

# Scenarios spend their time waiting for the clients' timers, which neither Go nor C++ lets them shorten.
# Many more, starting together, would starve the other jobs.
_PROCESSES_AT_ONCE = 8
_PROCESS_SECONDS = 240


@dataclass(frozen=True)
class Scenario:
    name: str
    source: Path
    function: str

    @property
    def topic(self) -> str:
        """No other scenario's topics and groups start with this."""
        return self.name.replace("/", "_")


def find(suite: str, sources: Iterable[Path], declaration: str) -> list[Scenario]:
    """The functions that `declaration` captures. Reading the source spares a filtered run the suite's downloads."""
    return [
        Scenario(f"{suite}/{_words(source.stem.removesuffix('_test'))}/{_words(function)}", source, function)
        for source in sorted(sources)
        for function in re.findall(declaration, source.read_text(encoding="utf-8"), re.MULTILINE)
    ]


def _words(identifier: str) -> str:
    return re.sub(r"_|(?<=.)(?=[A-Z])", "-", identifier).lower()


def select(
    session: Session, scenarios: Sequence[Scenario], excuses: Mapping[tuple[int, str], str]
) -> tuple[list[Scenario], list[Job]]:
    """The scenarios to play, and a job for each that is excused.

    `excuses` maps Apache's generation and a function to the reason why that peer cannot pass. Sprocket has none.
    """
    reasons = {name: why for (apache, name), why in excuses.items() if session.server.name == f"apache-{apache}"}
    wanted = [scenario for scenario in scenarios if session.wants(scenario.name)]
    return (
        [scenario for scenario in wanted if scenario.function not in reasons],
        [
            not_applicable(scenario.name, reasons[scenario.function])
            for scenario in wanted
            if scenario.function in reasons
        ],
    )


def play_in_process(scenario: Scenario, command: Command, home: Path, env: Mapping[str, str]) -> Outcome:
    home.mkdir()
    process = Process(command, home / "client.log", talks=True, env={"HOME": str(home), **env})
    output = list(process.lines(_PROCESS_SECONDS))
    if status := process.exit_status():
        return Outcome(scenario.name, Verdict.FAILED, "\n".join([*output[-12:], f"exit status {status}"]))
    return Outcome(scenario.name, Verdict.PASSED)


def environment(cluster: Cluster, scenario: Scenario) -> dict[str, str]:
    return {
        "INTEROP_NAMESRV": cluster.namesrv_address,
        "INTEROP_BROKER": f"{cluster.broker_host}:{cluster.broker_port}",
        "INTEROP_TOPIC": scenario.topic,
    }


def process_each(
    name: str, session: Session, scenarios: Sequence[Scenario], command: Callable[[Scenario], Command]
) -> Job:
    """A job that gives each scenario a process, and a home directory for its logs and offsets.

    The process finds its addresses and topic in the environment. It fails by its exit status, and says why on
    standard output.
    """

    def play_one(scenario: Scenario, home: Path) -> Outcome:
        return play_in_process(scenario, command(scenario), home, environment(session.shared_cluster(), scenario))

    def play(directory: Path) -> Iterator[Outcome]:
        with ThreadPoolExecutor(_PROCESSES_AT_ONCE) as pool:
            playing = [pool.submit(play_one, scenario, directory / scenario.topic) for scenario in scenarios]
            for played in as_completed(playing):
                yield played.result()

    return Job(name, [scenario.name for scenario in scenarios], play)
