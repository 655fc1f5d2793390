"""Apache's Java client for gRPC, which knows one of Sprocket's brokers and must reach the whole cluster."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .... import artifacts
from ....deployment import Deployment
from ....servers import Sprocket
from ....session import Job, Outcome, Session, Verdict, not_applicable
from ...java import compile_scenarios
from ..stage import Stage
from . import failover, mixed

_SUITE = "clusters/grpc"
_FAILOVERS = {
    f"{_SUITE}/failover/through-the-successor": failover.through_the_successor,
    f"{_SUITE}/failover/through-another-sets-master": failover.through_another_sets_master,
}


def prepare(session: Session) -> list[Job]:
    failovers, in_mixed = (list(filter(session.wants, names)) for names in (_FAILOVERS, mixed.names(_SUITE)))
    if not (failovers or in_mixed) or not isinstance(session.server, Sprocket):
        return [not_applicable(name, "Apache's brokers take no gRPC") for name in failovers + in_mixed]
    classes, libraries = session.directory / "grpc-clusters-classes", [artifacts.grpc_client_classpath()]
    classpath = compile_scenarios(5, classes, "clusters", mixed.SOURCES.name, libraries=libraries)
    jobs = [Job(name, [name], partial(_fail_over, session, classpath, name)) for name in failovers]
    return [*jobs, mixed.job(f"{_SUITE}/mixed-brokers", session, classpath, in_mixed)] if in_mixed else jobs


def _fail_over(session: Session, classpath: str, name: str, directory: Path) -> Iterator[Outcome]:
    with Deployment(directory) as deployment:
        summary = _FAILOVERS[name](Stage(deployment, session.server, 5, classpath))
    yield Outcome(name, Verdict.PASSED, summary)
