"""What a scenario is given, and the settings of Apache's sample deployments."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...deployment import CLUSTER, Broker, Deployment, Settings
from ...servers import Apache, Server
from .checks import await_copy, soon
from .traffic import Traffic

# So that a few seconds of load fill several files, and replicas cross from one to the next.
SMALL_FILES = {
    "mappedFileSizeCommitLog": 256 << 10,
    "mappedFileSizeConsumeQueue": 2000,
    "maxHashSlotNum": 100,
    "maxIndexNum": 4000,
}

_FOR_APACHE = {
    # Or its slave serves no reads, even while the master is down.
    "slaveReadEnable": "true",
    # Or 5.x waits for no slave. It waits even for one that is down, and has to give up before the client does.
    "inSyncReplicas": 2,
    "slaveTimeout": 2000,
    # Or a busy machine fails sends.
    "brokerFastFailureEnable": "false",
    "osPageCacheBusyTimeOutMills": 30_000,
}


def sample(name: str, role: str) -> Settings:
    """The keys and values of a file in Apache's conf/2m-noslave, 2m-2s-async or 2m-2s-sync."""
    return {
        "brokerClusterName": CLUSTER,
        "brokerName": name,
        "brokerId": 1 if role == "SLAVE" else 0,
        "deleteWhen": "04",
        "fileReservedTime": 48,
        "brokerRole": role,
        "flushDiskType": "ASYNC_FLUSH",
    }


@dataclass(frozen=True)
class Stage:
    """An empty deployment. `server` is the one under test, and `generation` that of the Java client."""

    deployment: Deployment
    server: Server
    generation: int
    classpath: str

    def add(self, server: Server, name: str, role: str, more: Mapping[str, object] = {}) -> Broker:
        needs = _FOR_APACHE if isinstance(server, Apache) else {}
        if role == "ASYNC_MASTER":
            needs = {key: value for key, value in needs.items() if key != "inSyncReplicas"}
        return self.deployment.add_broker(server, {**sample(name, role), **needs, **more})

    def add_two_pairs(self, role: str) -> list[tuple[Broker, Broker]]:
        self.deployment.add_name_server(self.server)
        names = ("broker-a", "broker-b")
        return [(self.add(self.server, name, role), self.add(self.server, name, "SLAVE")) for name in names]

    def start(self) -> Traffic:
        self.deployment.start()
        for slave in self.deployment.brokers:
            if slave.settings.get("brokerRole") == "SLAVE":
                _await_pair(self.deployment.master(slave.name), slave)
        return Traffic(self.deployment, self.generation, self.classpath)


def _await_pair(master: Broker, slave: Broker) -> None:
    """Before any load, because Apache sends an empty slave only its last file."""
    soon(f"{master} acknowledges a send", master.takes_a_send)
    await_copy(master, slave)
