"""A program that plays many scenarios at once on one client library, with credentials or without.

Its one argument is a plan in JSON. Each line that it prints is JSON too: a scenario's verdict, or an errand, whose
result it then reads as a line.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ... import applications, grpc_endpoint
from ...applications import Scenario
from ...grpc_endpoint import Access
from ...process import Command, Process
from ...servers import Sprocket
from ...session import Job, Outcome, Session, Verdict
from . import _errands

_SECONDS = 300
# These files' scenarios need accounts, or errands that are not signed.
_ONLY: Mapping[str, Access] = {"access": "signed", "remoting": "open", "exponential": "open"}
# Why Apache cannot pass the scenarios that have this in their names.
_EXCUSES = {
    "/lite/": "Apache has lite topics",
    "/topic-without-a-type-": "Apache takes such a topic for NORMAL",
    "/malformed-sql-is-refused": "Apache calls it an internal error",
    "/ordered-message-gets-its-groups-attempts": "Apache sends a list of delays, with which the client tries once",
    "node/open/remoting/compressed-": "Apache labels zlib as gzip, and the client's whole receive throws",
}


@dataclass(frozen=True)
class Program:
    """`declaration` captures the scenarios in `sources`. `install` fetches the client and gives the command."""

    language: str
    sources: Sequence[Path]
    declaration: str
    install: Callable[[], Command]

    def jobs(self, session: Session) -> list[Job]:
        jobs = []
        for access in grpc_endpoint.ACCESSES:
            sources = [source for source in self.sources if _ONLY.get(source.stem, access) == access]
            found = applications.find(f"grpc/{self.language}/{access}", sources, self.declaration)
            excuses = {(5, each.function): why for each in found for part, why in _EXCUSES.items() if part in each.name}
            scenarios, excused = applications.select(session, found, excuses)
            jobs += excused
            if scenarios:
                play = partial(_play, session, access, self.install(), scenarios)
                jobs.append(Job(f"grpc-{self.language}-{access}", [scenario.name for scenario in scenarios], play))
        return jobs


def _play(
    session: Session, access: Access, command: Command, scenarios: Sequence[Scenario], directory: Path
) -> Iterator[Outcome]:
    endpoint = grpc_endpoint.shared(session, access)
    plan = {
        "endpoint": endpoint.address,
        "account": grpc_endpoint.APPLICATION.access_key if access == "signed" else None,
        "apache": not isinstance(session.server, Sprocket),
        "scenarios": [
            {"name": each.name, "file": each.source.stem, "function": each.function, "topic": each.topic}
            for each in scenarios
        ],
    }
    # The clients log under the home directory.
    process = Process([*command, json.dumps(plan)], directory / "client.log", talks=True, env={"HOME": str(directory)})
    try:
        for line in process.lines(_SECONDS):
            match json.loads(line):
                case {"errand": errand, "arguments": arguments}:
                    process.tell(json.dumps(_errands.run(endpoint, errand, arguments)))
                case {"scenario": name, "failure": failure}:
                    yield Outcome(name, Verdict.FAILED, failure) if failure else Outcome(name, Verdict.PASSED)
        if status := process.exit_status():
            raise process.error(f"exit status {status}")
    finally:
        process.kill()
