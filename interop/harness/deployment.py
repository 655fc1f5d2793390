"""Any number of name servers and brokers, of either kind, each of which can be stopped, frozen or killed."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from .cluster import Node
from .network import LOOPBACK, free_port, listens
from .process import Command, HarnessError, Process
from .servers import Role, Server
from .wire import Connection, Frame, Json, from_fastjson

CLUSTER = "DefaultCluster"
MASTER_ID = "0"

_SEND = 10
_GET_TOPICS = 21
_GET_RUNTIME_INFO = 28
_GET_MAX_OFFSET = 30
_GET_ROUTE = 105
_GET_CLUSTER_INFO = 106
_GET_GROUPS = 201
_DELETE_TOPIC = 215
_GET_REPLICATION_STATUS = 907
_ANSWER_SECONDS = 10

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Host:
    """Where a member runs. `launcher` is put before its command, as `nsenter` or `taskset` would be."""

    address: str = LOOPBACK
    launcher: Command = ()


THIS_HOST = Host()


class Member:
    """`server` and `settings` may be changed while it is down. Its directory and ports stay."""

    role: Role

    def __init__(self, server: Server, directory: Path, host: Host) -> None:
        directory.mkdir(parents=True)
        self.server = server
        self.directory = directory
        self.host = host
        self.port = free_port()
        self.address = f"{host.address}:{self.port}"
        self.settings: dict[str, object] = {"listenPort": self.port, "bindAddress": host.address}
        self._node: Node | None = None

    def __str__(self) -> str:
        return self.directory.name

    @property
    def is_up(self) -> bool:
        return self._node is not None

    @property
    def process(self) -> Process:
        assert self._node is not None, f"{self} is not running"
        return self._node.process

    def launch(self) -> None:
        assert self._node is None, f"{self} is already running"
        self._node = Node(self.role, self.directory, self.settings, self.host.launcher)
        self._node.launch(self.server)

    def start(self) -> None:
        self.launch()
        self.await_ready()

    def await_ready(self) -> None:
        self.process.wait_until(f"{self} to open its port", lambda: listens(self.host.address, self.port))

    def stop(self) -> None:
        self.process.stop()
        self._node = None

    def kill(self) -> None:
        if self._node is not None:
            self._node.kill()
        self._node = None

    def freeze(self) -> None:
        os.kill(self.process.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.process.pid, signal.SIGCONT)

    def call(self, code: int, body: bytes = b"", /, **fields: object) -> Frame:
        with closing(Connection(self.port, self.host.address, _ANSWER_SECONDS)) as connection:
            return connection.call(Frame(code, {name: str(value) for name, value in fields.items()}, body))

    def ask(self, code: int, body: bytes = b"", /, **fields: object) -> Frame:
        """As `call`, for a request that has to succeed."""
        reply = self.call(code, body, **fields)
        if reply.code != 0:
            raise HarnessError(f"{self} answered request {code} with {reply.code}: {reply.remark}")
        return reply

    def read(self, code: int, /, **fields: object) -> Json:
        return from_fastjson(self.ask(code, **fields).body)


class NameServer(Member):
    role = "namesrv"

    def replicas(self, broker_name: str) -> dict[str, str]:
        """Their addresses, by broker id."""
        return dict(self.read(_GET_CLUSTER_INFO)["brokerAddrTable"].get(broker_name, {}).get("brokerAddrs", {}))

    def routed_brokers(self, topic: str) -> set[str]:
        reply = self.call(_GET_ROUTE, topic=topic)
        return {queues["brokerName"] for queues in from_fastjson(reply.body)["queueDatas"]} if reply.body else set()


class Broker(Member):
    role = "broker"
    name_servers: Sequence[NameServer] = ()

    @property
    def name(self) -> str:
        return str(self.settings["brokerName"])

    @property
    def store(self) -> Path:
        return self.directory / "store"

    def await_ready(self) -> None:
        self.process.wait_until(f"{self} to answer and be registered", self._is_ready)

    def _is_ready(self) -> bool:
        # The registration alone may be left over from before a restart.
        with suppress(HarnessError, OSError):
            self.log_end()
            return any(self.address in known.replicas(self.name).values() for known in self.name_servers if known.is_up)
        return False

    def status(self) -> dict[str, str]:
        return dict(self.read(_GET_RUNTIME_INFO)["table"])

    def log_end(self) -> int:
        if self.server.name != "apache-5":
            return int(self.status()["commitLogMaxOffset"])
        # For its figures Apache 5 walks through a million timer slots, which is too slow to poll.
        link = self.read(_GET_REPLICATION_STATUS)
        return int(link["masterCommitLogMaxOffset"] if link["master"] else link["haClientRuntimeInfo"]["maxOffset"])

    def queue_end(self, topic: str, queue: int) -> int:
        return int(self.ask(_GET_MAX_OFFSET, topic=topic, queueId=queue).fields["offset"])

    def topics(self) -> set[str]:
        return set(self.read(_GET_TOPICS)["topicConfigTable"])

    def delete_topic(self, topic: str) -> None:
        self.ask(_DELETE_TOPIC, topic=topic)

    def groups(self) -> set[str]:
        return set(self.read(_GET_GROUPS)["subscriptionGroupTable"])

    def slaves_in_sync(self) -> int:
        """Apache 4.9 cannot say."""
        return int(self.read(_GET_REPLICATION_STATUS)["inSyncSlaveNums"])

    def readiness(self) -> str:
        """What Sprocket's /readyz says."""
        with closing(HTTPConnection(self.host.address, self.port - 1, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().read().decode().strip()

    def takes_a_send(self) -> bool:
        """Whether it answers one with SEND_OK. The message goes to the topic that is named after the broker."""
        place = {"topic": self.name, "queueId": 0, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1}
        return self.call(_SEND, b"probe", producerGroup="probe", sysFlag=0, bornTimestamp=0, flag=0, **place).code == 0


class Deployment:
    """Add name servers, then brokers, then `start`. Leaving a `with` block kills all and deletes the stores."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.name_servers: list[NameServer] = []
        self.brokers: list[Broker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            member.kill()
        for broker in self.brokers:
            shutil.rmtree(broker.store, ignore_errors=True)

    @property
    def members(self) -> list[Member]:
        return [*self.name_servers, *self.brokers]

    @property
    def namesrv_address(self) -> str:
        return ";".join(name_server.address for name_server in self.name_servers)

    def add_name_server(self, server: Server, host: Host = THIS_HOST) -> NameServer:
        added = NameServer(server, self.directory / f"namesrv-{len(self.name_servers)}", host)
        added.settings["kvConfigPath"] = added.directory / "kv.json"
        self.name_servers.append(added)
        return added

    def add_controller(self, server: Server, hosts: Sequence[Host] = (THIS_HOST,) * 3) -> Settings:
        """Adds a name server on each host. Returns the settings that put a broker under their controller."""
        peers = [f"{host.address}:{free_port()}" for host in hosts]
        for number, host in enumerate(hosts):
            added = self.add_name_server(server, host)
            added.settings |= {
                "enableControllerInNamesrv": "true",
                "controllerDLegerGroup": "group1",
                "controllerDLegerPeers": ";".join(f"n{n}-{peer}" for n, peer in enumerate(peers)),
                "controllerDLegerSelfId": f"n{number}",
                "controllerStorePath": added.directory / "controller",
            }
        return {"enableControllerMode": "true", "controllerAddr": ";".join(peers)}

    def add_broker(self, server: Server, settings: Settings, host: Host = THIS_HOST) -> Broker:
        number = len(self.replicas(str(settings["brokerName"])))
        added = Broker(server, self.directory / f"{settings['brokerName']}-{number}", host)
        added.name_servers = self.name_servers
        added.settings |= {
            "brokerIP1": host.address,
            "brokerIP2": host.address,
            "namesrvAddr": self.namesrv_address,
            "storePathRootDir": added.store,
            **settings,
        }
        self.brokers.append(added)
        return added

    def start(self) -> None:
        """Masters go before slaves, because Apache's slave looks for its master only when it registers."""
        slaves = [broker for broker in self.brokers if broker.settings.get("brokerRole") == "SLAVE"]
        others = [broker for broker in self.brokers if broker not in slaves]
        stages: list[Sequence[Member]] = [self.name_servers, others, slaves]
        for stage in stages:
            for member in stage:
                member.launch()
            for member in stage:
                member.await_ready()

    def replicas(self, broker_name: str) -> list[Broker]:
        return [broker for broker in self.brokers if broker.name == broker_name]

    def master(self, broker_name: str) -> Broker:
        """The running replica that all running name servers give id 0."""
        named = {known.replicas(broker_name).get(MASTER_ID) for known in self.name_servers if known.is_up}
        for broker in self.replicas(broker_name):
            if broker.is_up and named == {broker.address}:
                return broker
        raise HarnessError(f"the name servers agree on no running master of {broker_name}: they name {named}")
