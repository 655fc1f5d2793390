"""The four ways to serve a gRPC client that are compared."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import artifacts, jvm
from harness.deployment import CLUSTER, Broker, Deployment, Host
from harness.network import LOOPBACK, free_port, listens
from harness.process import Process
from harness.servers import Apache, Role, Server
from harness.wire import to_json

TOPIC = GROUP = "bench"

_CREATE_TOPIC, _CREATE_GROUP = 17, 200
_SETTINGS = {"brokerClusterName": CLUSTER, "brokerName": "broker-a", "flushDiskType": "ASYNC_FLUSH"}
# Or Apache refuses sends that have queued for 200 ms, as they do while it is cold.
_PATIENT = {"brokerFastFailureEnable": "false", "osPageCacheBusyTimeOutMills": 30_000}
_PROXY = "org.apache.rocketmq.proxy.ProxyStartup"
_JVM_OPTIONS = (
    # As in Apache's start scripts, but for their heaps of 8 and 4 GiB.
    *("-Xms2g", "-Xmx2g", "-XX:+UseG1GC", "-XX:G1HeapRegionSize=16m", "-XX:G1ReservePercent=25"),
    *("-XX:InitiatingHeapOccupancyPercent=30", "-XX:SoftRefLRUPolicyMSPerMB=0", "-XX:-OmitStackTraceInFastThrow"),
    # It sizes its pools for the one core that it is measured on.
    "-XX:ActiveProcessorCount=1",
    # So that the compilers' time can be told from the rest.
    "-XX:-UseDynamicNumberOfCompilerThreads",
)


@dataclass(frozen=True)
class Running:
    port: int
    # All that a call passes through. The name server is not among them.
    pids: Sequence[int]
    # The broker that has the topic.
    owner: Broker


@dataclass(frozen=True)
class Contender:
    label: str
    # Takes a deployment that has a name server, and Sprocket.
    start: Callable[[Deployment, Server, Host], AbstractContextManager[Running]]
    is_jvm: bool = False

    @contextmanager
    def running(self, sprocket: Server, directory: Path, host: Host) -> Iterator[Running]:
        """Sprocket's brokers start on `host`. A JVM starts on every core."""
        with Deployment(directory) as deployment:
            deployment.add_name_server(sprocket)
            with self.start(deployment, sprocket, host) as running:
                _create_topic(deployment, running.owner)
                yield running


@contextmanager
def _sprocket(deployment: Deployment, server: Server, host: Host) -> Iterator[Running]:
    port = free_port()
    broker = deployment.add_broker(server, {**_SETTINGS, "grpcServerPort": port}, host)
    deployment.start()
    yield Running(port, [broker.process.pid], broker)


@contextmanager
def _forwarded(deployment: Deployment, server: Server, host: Host) -> Iterator[Running]:
    owner = deployment.add_broker(server, {**_SETTINGS, "brokerName": "broker-b"}, host)
    with _sprocket(deployment, server, host) as access_point:
        yield Running(access_point.port, [*access_point.pids, owner.process.pid], owner)


@contextmanager
def _cluster_mode(deployment: Deployment, *_: object) -> Iterator[Running]:
    port, home = free_port(), deployment.directory / "proxy"
    broker = deployment.add_broker(
        Apache("apache-5", artifacts.server_classpath(5), _JVM_OPTIONS), _SETTINGS | _PATIENT
    )
    deployment.start()
    proxy = Process(_proxy_command(home, port, deployment.namesrv_address), home / "proxy.log")
    try:
        proxy.wait_until("its port to open", lambda: listens(LOOPBACK, port))
        yield Running(port, [broker.process.pid, proxy.pid], broker)
    finally:
        proxy.kill()


@dataclass(frozen=True)
class _BrokerInProxy(Apache):
    port: int
    namesrv: str

    def command(self, role: Role, settings: Path) -> list[str]:
        return [
            *_proxy_command(settings.parent / self.name, self.port, self.namesrv),
            "-pm",
            "local",
            "-bc",
            str(settings),
        ]


@contextmanager
def _local_mode(deployment: Deployment, *_: object) -> Iterator[Running]:
    port = free_port()
    server = _BrokerInProxy("apache-5", artifacts.proxy_classpath(), _JVM_OPTIONS, port, deployment.namesrv_address)
    broker = deployment.add_broker(server, _SETTINGS | _PATIENT)
    deployment.start()
    broker.process.wait_until("its port for gRPC to open", lambda: listens(LOOPBACK, port))
    yield Running(port, [broker.process.pid], broker)


def _proxy_command(home: Path, port: int, namesrv: str) -> list[str]:
    java, file = jvm.java(home, artifacts.proxy_classpath(), _JVM_OPTIONS), home / "proxy.json"
    ports = {"grpcServerPort": port, "remotingListenPort": port + 1}
    addresses = {"localServeAddr": LOOPBACK, "remotingAccessAddr": LOOPBACK}
    file.write_text(json.dumps({"rocketMQClusterName": CLUSTER, "enablePrintJstack": False, **ports, **addresses}))
    return ["env", f"RMQ_PROXY_HOME={home}", *java, _PROXY, "-n", namesrv, "-pc", str(file)]


def create_group(broker: Broker, name: str) -> None:
    broker.ask(_CREATE_GROUP, to_json({"groupName": name}))


def _create_topic(deployment: Deployment, owner: Broker) -> None:
    for broker in deployment.brokers:
        create_group(broker, GROUP)
    queues = {"readQueueNums": 8, "writeQueueNums": 8, "perm": 6, "attributes": "+message.type=NORMAL"}
    owner.ask(_CREATE_TOPIC, topic=TOPIC, defaultTopic="TBW102", topicFilterType="SINGLE_TAG", order="false", **queues)
    owner.process.wait_until("a route", lambda: bool(deployment.name_servers[0].routed_brokers(TOPIC)))


_APACHE = f"Apache {artifacts.SERVER_VERSIONS[5]}"
# Sprocket comes first, so that the client is warm and leaves the cores to Apache's warm-up.
CONTENDERS = {
    "sprocket": Contender("Sprocket", _sprocket),
    "forwarded": Contender("Sprocket, forwarded", _forwarded),
    "cluster": Contender(f"{_APACHE}, broker and proxy", _cluster_mode, is_jvm=True),
    "local": Contender(f"{_APACHE}, local mode", _local_mode, is_jvm=True),
}
