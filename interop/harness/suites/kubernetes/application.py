"""Apache's Java producer and consumer on a host of their own, and the ledger of what they were told."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ... import jvm
from ...deployment import CLUSTER, Broker, Host, NameServer
from ...servers import Sprocket
from ..clusters.checks import eventually, expect, expect_equal
from ..clusters.ledger import QUEUES, Ledger
from ..clusters.orders import Dialogue
from .kubelet import Pod
from .release import NAME, Release

# About a second's worth.
_ENOUGH = 100


class Application(Dialogue):
    """It has cluster DNS, unless it is given an `outside` address of the name servers."""

    def __init__(self, release: Release, classpath: str, options: Sequence[str] = (), outside: str = "") -> None:
        self._release = release
        self._ledger = Ledger()
        kubelet = release.kubernetes.kubelet
        launcher = list(kubelet.add_host().launcher)
        if not outside:
            script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
            launcher += ["unshare", "--mount", "sh", "-c", script, kubelet.resolv_conf(release.namespace)]
        # The client's default, which the harness raises elsewhere.
        connecting = "-Dcom.rocketmq.remoting.client.connect.timeout=3000"
        options = [*jvm.QUICK, "-Drocketmq.client.rebalance.waitInterval=1000", connecting, *options]
        program = ["interop.Traffic", outside or f"{release.host(NAME)}:9876"]
        java = jvm.java(release.directory / "client", classpath, options, asks_dns=not outside)
        super().__init__([*launcher, *java, *program], release.directory)
        self.topic, self.group = self.greeting

    def start(self, broker_names: Sequence[str]) -> None:
        """Creates the topic, and returns once each of these replica sets takes sends."""

        def create() -> None:
            self.order(f"mqadmin updateTopic -c {CLUSTER} -t {self.topic} -r {QUEUES} -w {QUEUES}")
            route = self.order(f"mqadmin topicRoute -t {self.topic}")
            expect(all(name in route for name in broker_names), f"the route has {broker_names}: {route}")

        eventually(create)
        self.order("join")
        self.order("send")
        self.await_acknowledgements(broker_names)

    def ledger(self) -> Ledger:
        self._ledger.enter(self.order("news"))
        return self._ledger

    def await_acknowledgements(self, broker_names: Sequence[str]) -> None:
        """From each of these, of sends that begin after this call."""
        since = self.ledger().begun

        def are_enough() -> bool:
            stored_on = [answer.place.broker_name for answer in self.ledger().acknowledged(since)]
            return all(stored_on.count(name) >= _ENOUGH for name in broker_names)

        self._release.wait(f"{broker_names} acknowledge sends", are_enough)

    def failures_since(self, first: int) -> int:
        """Of the sends from this number on. The producer pauses, so that none is under way."""
        self.order("rest")
        ledger = self.ledger()
        self.order("send")
        return ledger.begun - first - len(ledger.acknowledged(first))

    def settle(self) -> str:
        """Ends the load. The consumer must get all that was acknowledged."""
        self.order("rest")
        acknowledged = self.ledger().acknowledged()
        eventually(lambda: self.ledger().check_delivered(acknowledged))
        return self.ledger().summary()

    def expect_stored(self, replicas: int) -> None:
        """Every replica of every set has each of its messages in the place that the ledger names."""
        for name in {answer.place.broker_name for answer in self.ledger().answers}:
            eventually(partial(self.check_stored, name, replicas))

    def check_stored(self, broker_name: str, replicas: int) -> None:
        name_server = NameServer(*self._member(NAME))
        name_server.port = 9876
        addresses = name_server.replicas(broker_name).values()
        expect_equal(f"the replicas of {broker_name}", replicas, len(addresses))
        for address in addresses:
            broker = Broker(*self._member(address.partition(".")[0]))
            broker.port, broker.settings["brokerName"] = 10911, broker_name
            self._ledger.check_stored(broker, self.topic)

    def master_of(self, broker_name: str) -> Pod:
        """The one that acknowledged last. A message's id has the address of its pod's Service."""
        by = [answer.by for answer in self.ledger().acknowledged() if answer.place.broker_name == broker_name][-1]
        (pod,) = (pod for name, pod in self._release.pods().items() if by == f"{self._release.cluster_ip(name)}:10911")
        return pod

    def _member(self, service: str) -> tuple[Sprocket, Path, Host]:
        directory = Path(tempfile.mkdtemp(dir=self._release.directory)) / service
        return Sprocket(self._release.kubernetes.kubelet.sprocket), directory, Host(self._release.cluster_ip(service))
