"""The gRPC scenarios that rest on POP, through Apache's proxy in cluster mode."""

from collections.abc import Iterator
from pathlib import Path

from .. import artifacts
from ..apache_proxy import apache_proxy
from ..session import Job, Outcome, Session, not_applicable
from .grpc import java

_CLASSES = ("Priorities", "PushConsuming", "SimpleConsuming")


def prepare(session: Session) -> list[Job]:
    scenarios = [s for s in java.LATEST.find("proxy") if s.source.stem in _CLASSES and session.wants(s.name)]
    names = [scenario.name for scenario in scenarios]
    if not names or session.server.name == "apache-4":
        return [not_applicable(name, "4.9 has no POP") for name in names]
    classpath, proxy_jars = java.compile_for(session, java.LATEST), artifacts.proxy_classpath()

    def play(directory: Path) -> Iterator[Outcome]:
        with apache_proxy(proxy_jars, session.shared_cluster().namesrv_address, directory) as address:
            yield from java.batch(session, classpath, scenarios, address).play(directory)

    return [Job("proxy", names, play)]
