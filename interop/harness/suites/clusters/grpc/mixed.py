"""The cluster for MixedBrokers.java: a broker of each kind, and Apache's proxy to compare with."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .... import applications, artifacts, servers
from ....apache_proxy import apache_proxy
from ....deployment import Deployment
from ....network import LOOPBACK, free_port
from ....session import BROKER_SETTINGS, Job, Outcome, Session
from ...java import Batch
from ..stage import sample

SOURCES = artifacts.ROOT / "interop" / "java" / "grpc-clusters"

_SETTINGS = {
    **BROKER_SETTINGS,
    # No check overtakes a decision on a busy machine, and none gives up before the producer is known.
    "transactionTimeOut": 10_000,
    "transactionCheckMax": 1000,
}


def names(suite: str) -> list[str]:
    found = applications.find(suite, [SOURCES / "MixedBrokers.java"], r"^    static void (\w+)\(Fixture ")
    return [scenario.name for scenario in found]


def job(name: str, session: Session, classpath: str, scenarios: Sequence[str]) -> Job:
    apache, proxy_jars = servers.obtain("apache-5"), artifacts.proxy_classpath()

    def play(directory: Path) -> Iterator[Outcome]:
        with Deployment(directory) as deployment:
            deployment.add_name_server(session.server)
            port = free_port()
            own = {**sample("sprocket", "ASYNC_MASTER"), **_SETTINGS, "grpcServerPort": port}
            deployment.add_broker(session.server, own)
            deployment.add_broker(apache, {**sample("apache", "ASYNC_MASTER"), **_SETTINGS})
            deployment.start()
            with apache_proxy(proxy_jars, deployment.namesrv_address, directory) as proxy:
                properties = [f"interop.endpoint={LOOPBACK}:{port}", f"interop.proxy={proxy}"]
                batch = Batch(session, classpath, "SHARED", properties, scenarios, "interop.MixedBrokers")
                yield from batch.converse(directory, deployment.namesrv_address)

    return Job(name, scenarios, play)
