"""Two replica sets under the controller. One loses its master while gRPC clients work through a single broker."""

from collections.abc import Callable, Sequence

from ....deployment import Broker, Deployment
from ..checks import becomes, eventually, expect, expect_equal
from ..failover import SETTINGS
from ..ledger import QUEUES, offsets
from ..orders import Orders
from ..stage import Stage
from .ledger import Ledger, Receipt, stored

_FAILING, _OTHER = "broker-a", "broker-b"
# About two seconds' worth, for one topic on one master.
_ENOUGH = 40


def through_the_successor(stage: Stage) -> str:
    """The endpoint first forwards the calls for its own set, and then serves them."""
    return _fail_over(stage, lambda slave, _: slave)


def through_another_sets_master(stage: Stage) -> str:
    """The endpoint has no part in the election, and must learn of it."""
    return _fail_over(stage, lambda _, other_master: other_master)


def _fail_over(stage: Stage, choose_endpoint: Callable[[Broker, Broker], Broker]) -> str:
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    for name in (_FAILING, _OTHER) * 2:
        deployment.add_broker(stage.server, {**SETTINGS, **controlled, "brokerName": name})
    deployment.start()
    master, other = _await_pair(deployment, _FAILING), _await_pair(deployment, _OTHER)
    (slave,) = (replica for replica in deployment.replicas(_FAILING) if replica is not master)
    with _Traffic(stage, choose_endpoint(slave, other)) as traffic:
        traffic.await_flow([master, other])
        master.kill()
        becomes(f"the master of {_FAILING}", str(slave), lambda: str(deployment.master(_FAILING)))
        traffic.await_flow([slave, other])
        return traffic.settle([slave, other])


def _await_pair(deployment: Deployment, name: str) -> Broker:
    """Returns its master."""
    becomes(f"the slaves in sync in {name}", 1, lambda: deployment.master(name).slaves_in_sync())
    return deployment.master(name)


class _Traffic(Orders):
    """The harness's end of GrpcTraffic.java, which sends and consumes from the start."""

    def __init__(self, stage: Stage, endpoint: Broker) -> None:
        program = ["interop.GrpcTraffic", stage.deployment.namesrv_address, endpoint.address]
        super().__init__(stage.deployment.directory, stage.classpath, program)
        self._ledger = Ledger(self.greeting)

    def await_flow(self, masters: Sequence[Broker]) -> None:
        """Until each master has acknowledged new sends to each topic, and every consumer has had them."""
        since = self._news().begun

        def acknowledged() -> list[Receipt]:
            fresh = [it for it in self._news().receipts if it.message.number >= since]
            for topic in self._ledger.groups:
                for master in masters:
                    count = len({it.message for it in fresh} & stored([master], topic).keys())
                    expect(count >= _ENOUGH, f"{master} acknowledges {_ENOUGH} more sends to {topic}, not {count}")
            return fresh

        self._await_deliveries(eventually(acknowledged))

    def settle(self, masters: Sequence[Broker]) -> str:
        self.order("rest")
        ledger = self._news()
        self._await_deliveries(ledger.receipts)
        ledger.check_order()
        ledger.check_stored(masters)
        eventually(lambda: self._check_offsets(masters))
        return ledger.summary()

    def _news(self) -> Ledger:
        self._ledger.enter(self.order("news"))
        return self._ledger

    def _await_deliveries(self, receipts: Sequence[Receipt]) -> None:
        eventually(lambda: self._news().check_delivered(receipts))

    def _check_offsets(self, masters: Sequence[Broker]) -> None:
        """They show that the acks have arrived too."""
        for topic, groups in self._ledger.groups.items():
            for master in masters:
                ends = [master.queue_end(topic, queue) for queue in range(QUEUES)]
                for group in groups:
                    expect_equal(f"the offsets of {group} on {master}", ends, offsets(master, group, topic))
