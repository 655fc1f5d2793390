"""Replicas under the controller, on loopback: planned changes of master, and the loss of the controller."""

from ...deployment import CLUSTER, Broker, Deployment
from ...process import run_tool
from ...servers import Sprocket
from . import held
from .checks import eventually, expect, expect_equal, expect_equal_logs
from .held import HeldMessages
from .popping import Popping
from .stage import SMALL_FILES, Stage
from .traffic import Traffic

GROUP = "broker-a"
# Slaves serve reads so that the ledger can be checked against each.
SETTINGS = {
    "brokerClusterName": CLUSTER,
    "brokerName": GROUP,
    "slaveReadEnable": "true",
    **SMALL_FILES,
    **held.SETTINGS,
}


def static_pair_converts_in_place(stage: Stage) -> str:
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    master, slave = (stage.add(stage.server, GROUP, role, SETTINGS) for role in ("SYNC_MASTER", "SLAVE"))
    with stage.start() as traffic:
        messages = HeldMessages(traffic, master)
        traffic.start()
        traffic.await_acknowledgements(master)
        for broker in (slave, master):
            broker.stop()
            broker.settings |= controlled
        # The slave comes first, and is behind.
        slave.launch()
        master.start()
        slave.await_ready()
        expect_equal("the first elected master", str(master), str(await_whole_group(deployment, traffic)))

        messages.hold()
        master.kill()
        messages.expect_pending()
        traffic.await_acknowledgements(slave)
        master.start()
        messages.await_delivery(slave)
        return settle(deployment, traffic)


def masters_hand_over(stage: Stage) -> str:
    """Replication is asynchronous, so a master that merely went would lose what it had not yet sent."""
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    for _ in range(2):
        deployment.add_broker(stage.server, {**SETTINGS, **controlled, "allAckInSyncStateSet": "false"})
    with stage.start() as traffic:
        traffic.start()
        for _ in range(2):
            master = await_whole_group(deployment, traffic)
            epoch = epoch_of(master)
            master.stop()
            await_successor(deployment, traffic, master, epoch)
            master.start()

        master = await_whole_group(deployment, traffic)
        epoch = epoch_of(master)
        assert isinstance(stage.server, Sprocket)
        run_tool([stage.server.binary, "cluster", "transfer", GROUP, "-n", deployment.namesrv_address])
        await_successor(deployment, traffic, master, epoch)
        return settle(deployment, traffic)


def master_serves_without_controller(stage: Stage) -> str:
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    controller = list(deployment.name_servers)
    deployment.add_name_server(stage.server)
    for _ in range(2):
        deployment.add_broker(stage.server, {**SETTINGS, **controlled})
    with stage.start() as traffic:
        traffic.start()
        master = await_whole_group(deployment, traffic)
        epoch = epoch_of(master)
        for member in controller:
            member.kill()
        # At 200 a second or fewer, this outlasts every time-out of a failover.
        traffic.await_acknowledgements(master, 2000)
        traffic.await_deliveries()
        traffic.create_topic("made-meanwhile")

        for member in controller:
            member.start()
        expect_equal("the master", str(master), str(await_whole_group(deployment, traffic)))
        expect_equal("its epoch", epoch, epoch_of(master))
        master.kill()
        await_successor(deployment, traffic, master, epoch)
        master.start()
        return settle(deployment, traffic)


def pop_consumer_outlives_its_master(stage: Stage) -> str:
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    for _ in range(2):
        deployment.add_broker(stage.server, {**SETTINGS, **controlled})
    with stage.start() as traffic:
        traffic.start()
        master = await_whole_group(deployment, traffic)
        with Popping(deployment, GROUP, traffic.topic) as consumer:
            # The second kill tests what the first master has copied since it came back.
            for _ in range(2):
                epoch = epoch_of(master)
                consumer.await_acks()
                master.kill()
                await_successor(deployment, traffic, master, epoch)
                master.start()
                master = await_whole_group(deployment, traffic)
            summary = settle(deployment, traffic)
            return f"{summary}; {consumer.settle(master, traffic.ledger())}"


def epoch_of(broker: Broker) -> int:
    return int(broker.status()["masterEpoch"])


def await_whole_group(deployment: Deployment, traffic: Traffic) -> Broker:
    """Returns the master, once every replica is in sync with it and it serves the producer."""

    def whole() -> Broker:
        master = deployment.master(GROUP)
        expect_equal(f"the slaves in sync with {master}", len(deployment.brokers) - 1, master.slaves_in_sync())
        return master

    master = eventually(whole)
    traffic.await_acknowledgements(master)
    return master


def await_successor(deployment: Deployment, traffic: Traffic, former: Broker, epoch: int) -> Broker:
    """Returns the master of a later epoch, once it serves the producer."""

    def elected() -> Broker:
        master = deployment.master(GROUP)
        expect(master is not former and epoch_of(master) > epoch, f"another replica succeeds {former}")
        return master

    master = eventually(elected)
    traffic.await_acknowledgements(master)
    return master


def settle(deployment: Deployment, traffic: Traffic) -> str:
    """Every replica must end with the whole ledger, the same bytes and the group's offsets."""
    master = await_whole_group(deployment, traffic)
    summary = traffic.settle(*deployment.brokers)
    for slave in deployment.brokers:
        if slave is not master:
            expect_equal_logs(master, slave)
        traffic.await_offsets(slave)
    return f"{summary}, epoch {epoch_of(master)}"
