"""The gRPC scenarios in interop/java/grpc, through Apache's proxy in cluster mode."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .. import applications, artifacts
from ..apache_proxy import apache_proxy
from ..session import Job, Outcome, Session, not_applicable
from .java import Batch, compile_scenarios

_SOURCES = artifacts.ROOT / "interop" / "java" / "grpc"


def prepare(session: Session) -> list[Job]:
    found = applications.find("proxy", _SOURCES.glob("*.java"), r"^    static void (\w+)\(Fixture ")
    names = [scenario.name for scenario in found if session.wants(scenario.name)]
    if not names or session.server.name == "apache-4":
        return [not_applicable(name, "4.9 has no POP") for name in names]
    libraries = [artifacts.grpc_client_classpath()]
    classpath = compile_scenarios(5, session.directory / "grpc-classes", "grpc", libraries=libraries)
    return [Job("proxy", names, partial(_play, session, artifacts.proxy_classpath(), classpath, names))]


def _play(
    session: Session, proxy_jars: str, classpath: str, names: Sequence[str], directory: Path
) -> Iterator[Outcome]:
    namesrv = session.shared_cluster().namesrv_address
    with apache_proxy(proxy_jars, namesrv, directory) as endpoint:
        batch = Batch(session, classpath, "SHARED", [f"interop.endpoint={endpoint}"], names, "interop.GrpcMain")
        yield from batch.play(directory)
