"""Clients that reach a cluster only through a gateway: by forwarded ports, and by the PROXY protocol."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import TypeVar

from ... import namespaces
from ...process import HarnessError
from ...servers import Sprocket
from ...session import Job, Outcome, Session, Verdict, not_applicable
from ..grpc.python import interpreter
from ..java import compile_scenarios
from . import forwarded, forwarded_site, haproxy, proxied, proxied_site
from .clients import Programs

_Site = TypeVar("_Site")


def prepare(session: Session) -> list[Job]:
    return [
        *_jobs(session, "forwarded", forwarded_site.build, forwarded.SCENARIOS),
        *_jobs(session, "proxied", proxied_site.build, proxied.SCENARIOS),
    ]


def _jobs(
    session: Session,
    part: str,
    build: Callable[[Programs, Path], AbstractContextManager[_Site]],
    scenarios: Sequence[Callable[[_Site], None]],
) -> list[Job]:
    named = {f"listeners/{part}/{scenario.__name__.replace('_', '-')}": scenario for scenario in scenarios}
    wanted = {name: scenario for name, scenario in named.items() if session.wants(name)}
    if not wanted:
        return []
    if reason := _obstacle(session):
        return [not_applicable(name, reason) for name in wanted]
    programs = _programs(session)

    def play(directory: Path) -> Iterator[Outcome]:
        with build(programs, directory) as site:
            for name, scenario in wanted.items():
                try:
                    scenario(site)
                except HarnessError as error:
                    yield Outcome(name, Verdict.FAILED, str(error))
                else:
                    yield Outcome(name, Verdict.PASSED)

    return [Job(f"listeners-{part}", list(wanted), play)]


def _obstacle(session: Session) -> str | None:
    if not isinstance(session.server, Sprocket):
        return "the settings are Sprocket's own"
    if 5 not in session.clients:
        return "it takes the 5.x client"
    return namespaces.obstacle()


@cache
def _programs(session: Session) -> Programs:
    assert isinstance(session.server, Sprocket)
    classpath = compile_scenarios(5, session.directory / "listeners-classes", "clusters", "listeners")
    return Programs(session.server, haproxy.fetch(), classpath, interpreter())
