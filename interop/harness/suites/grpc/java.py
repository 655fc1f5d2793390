"""The scenarios in interop/java/grpc*, on Apache's Java client for gRPC and on the Spring starter that wraps it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ... import applications, artifacts, grpc_endpoint
from ...applications import Scenario
from ...grpc_endpoint import Access
from ...session import Job, Outcome, Session
from ..java import Batch, compile_scenarios

_SOURCES = artifacts.ROOT / "interop" / "java"
_SLOW = "Lasting"
_NEED_ACCOUNTS = ("Credentials", "SpringCredentials")

_EXCUSES = {
    (5, "topicWithoutATypeTakesEveryType"): "Apache takes such a topic for a NORMAL one",
    (5, "remotingPortOfTheBrokerTakesGrpcToo"): "Apache's broker speaks no gRPC",
    (5, "consumerShowsInMqadmin"): "Apache gives a gRPC group no retry topic, by which mqadmin finds its broker",
    (5, "malformedFilterIsRefused"): "Apache reports bad SQL as an error of its own, 50001",
    (5, "uncheckedTransactionIsCommittedAfterAMinute"): "Apache's proxy forgets a transaction after 30 s",
    (5, "liteMessageIsRefused"): "Apache has lite topics",
    (5, "liteConsumersAreRefused"): "Apache has lite topics",
}


@dataclass(frozen=True)
class Client:
    """`directories` are those of interop/java whose scenarios it plays."""

    family: str
    artifact: str
    version: str
    directories: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.family}-{self.version}"

    def find(self, suite: str) -> list[Scenario]:
        sources = [source for directory in self.directories for source in (_SOURCES / directory).glob("*.java")]
        return applications.find(suite, sources, r"^    @Scenario\n    static void (\w+)\(")


LATEST = Client("java", artifacts.GRPC_CLIENT, artifacts.GRPC_CLIENT_VERSION, ("grpc", "grpc-5.2"))
_CLIENTS = (
    Client("java", artifacts.GRPC_CLIENT, "5.0.7", ("grpc",)),
    LATEST,
    Client("spring", "rocketmq-v5-client-spring-boot-starter", "2.3.1", ("grpc-spring",)),
)


def prepare(session: Session) -> list[Job]:
    return [
        job
        for suite in ("grpc", "grpc-slow")
        for client in _CLIENTS
        for access in grpc_endpoint.ACCESSES
        for job in _jobs(session, suite, client, access)
    ]


def _jobs(session: Session, suite: str, client: Client, access: Access) -> list[Job]:
    name = f"{suite}/{client.name}/{access}"
    found = [
        scenario
        for scenario in client.find(name)
        if (scenario.source.stem == _SLOW) == (suite == "grpc-slow")
        and (access == "signed" or scenario.source.stem not in _NEED_ACCOUNTS)
    ]
    scenarios, excused = applications.select(session, found, _EXCUSES)
    if not scenarios:
        return excused
    # The default timeout of 3 s is too short while the JVM warms up, with ten scenarios starting at once.
    scenarios.sort(key=lambda scenario: scenario.function == "untouchedClientsSendAndReceive")
    classpath = compile_for(session, client)
    # A topic's name may hold no dot.
    properties = [f"interop.prefix={client.name.replace('.', '')}", f"interop.accounts={access == 'signed'}"]

    def play(directory: Path) -> Iterator[Outcome]:
        endpoint = grpc_endpoint.shared(session, access)
        played = batch(session, classpath, scenarios, endpoint.address, properties)
        yield from played.converse(directory, endpoint.cluster.namesrv_address)

    return [*excused, Job(name, [scenario.name for scenario in scenarios], play)]


@cache
def compile_for(session: Session, client: Client) -> str:
    """Returns the class path, which has the remoting client too."""
    libraries = [artifacts.grpc_client_classpath(client.artifact, client.version)]
    return compile_scenarios(5, session.directory / client.name, *{"grpc", *client.directories}, libraries=libraries)


def batch(
    session: Session, classpath: str, scenarios: Sequence[Scenario], address: str, properties: Sequence[str] = ()
) -> Batch:
    """One JVM for these scenarios, whose gRPC clients dial `address`."""
    classes = ",".join({scenario.source.stem for scenario in scenarios})
    settings = [f"interop.endpoint={address}", f"interop.classes={classes}", *properties]
    return Batch(session, classpath, "SHARED", settings, [scenario.name for scenario in scenarios], "interop.GrpcMain")
