"""Pairs of one Apache broker and one Sprocket broker, and the move from the one kind to the other."""

import time

from ...deployment import CLUSTER, Broker
from ...servers import Server
from . import failover, held
from .checks import await_copy, becomes, eventually, expect, expect_equal, expect_equal_logs, soon
from .damage import Damage, start_scrubbing
from .held import HeldMessages
from .ledger import records
from .stage import SMALL_FILES, Stage
from .traffic import Traffic

_SETTINGS = {**SMALL_FILES, **held.SETTINGS, "slaveReadEnable": "true"}
_FILES = 3
# Several times as long as a new controller waits for a group's other replicas.
_HEAD_START_SECONDS = 6


def sprocket_slave_of_apache(stage: Stage, apache: Server) -> str:
    """Under Sprocket's name server. In the end the slave is restarted as master."""
    master, slave = _pair(stage, stage.server, apache, stage.server)
    with stage.start() as traffic:
        messages = HeldMessages(traffic, master)
        _replicate(traffic, master, slave)
        becomes(f"the readiness of {slave}", "ok", slave.readiness)
        # Apache's checksum covers the body alone, which starts at byte 88.
        starts = sorted(record["logOffset"] for _, record in records(master, traffic.topic))
        damage = Damage(slave, [starts[10] + 90], starts[100])
        start_scrubbing(slave)
        damage.await_repair()

        messages.hold()
        await_copy(master, slave)
        master.kill()
        messages.expect_pending()
        reached = traffic.offsets(slave)
        slave.stop()
        slave.settings |= {"brokerRole": "ASYNC_MASTER", "brokerId": 0}
        slave.start()
        becomes("the offsets after the promotion", reached, lambda: traffic.offsets(slave))
        soon("the promoted slave keeps its groups", lambda: "auditors" in slave.groups())
        becomes("the deleted topic after the promotion", False, lambda: "doomed" in slave.topics())
        traffic.start()
        traffic.await_acknowledgements(slave)
        messages.await_delivery(slave)
        return traffic.settle(slave)


def apache_slave_of_sprocket(stage: Stage, apache: Server) -> str:
    """Under Apache's name server. In the end the slave alone serves a consumer."""
    master, slave = _pair(stage, apache, stage.server, apache)
    with stage.start() as traffic:
        _replicate(traffic, master, slave)

        traffic.order("send")
        traffic.await_acknowledgements(master)
        master.kill()
        traffic.order("join")
        return traffic.settle(slave)


def move_slave_first(stage: Stage, apache: Server) -> str:
    """Under Apache's name server."""
    master, slave = _pair(stage, apache, apache, apache)
    return _move(stage, master, slave, order=(slave, master))


def move_master_first(stage: Stage, apache: Server) -> str:
    """Under Sprocket's name server."""
    master, slave = _pair(stage, stage.server, apache, apache)
    return _move(stage, master, slave, order=(master, slave))


def lagging_slave_converts_first(stage: Stage, apache: Server) -> str:
    """Both stores go straight from Apache to the controller. The shorter log starts first, and must not win."""
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    master, slave = (stage.add(apache, failover.GROUP, role, _SETTINGS) for role in ("ASYNC_MASTER", "SLAVE"))
    with stage.start() as traffic:
        traffic.start()
        traffic.await_acknowledgements(master)
        soon(f"{slave} learns of the topic", lambda: traffic.topic in slave.topics())
        slave.stop()
        traffic.await_acknowledgements(master)
        master.stop()
        for broker in (slave, master):
            broker.server = stage.server
            broker.settings |= controlled

        slave.launch()
        eventually(slave.log_end)
        time.sleep(_HEAD_START_SECONDS)
        expect(not slave.takes_a_send(), f"{slave} waits for the longer log")
        master.start()
        slave.await_ready()
        expect_equal("the first elected master", str(master), str(failover.await_whole_group(deployment, traffic)))
        return failover.settle(deployment, traffic)


def _pair(stage: Stage, name_server: Server, master: Server, slave: Server) -> tuple[Broker, Broker]:
    stage.deployment.add_name_server(name_server)
    return stage.add(master, "broker-a", "SYNC_MASTER", _SETTINGS), stage.add(slave, "broker-a", "SLAVE", _SETTINGS)


def _replicate(traffic: Traffic, master: Broker, slave: Broker) -> None:
    """Leaves the pair idle, with everything consumed and copied."""
    traffic.create_topic("doomed")
    traffic.mqadmin(f"updateSubGroup -c {CLUSTER} -g auditors")
    traffic.start()
    traffic.await_acknowledgements(master, 400)
    slave.kill()
    traffic.expect_no_acknowledgement(master)
    slave.start()
    traffic.await_acknowledgements(master, 400)
    traffic.settle(master)
    traffic.await_offsets(master)
    traffic.order("leave")
    expect_equal_logs(master, slave, _FILES)

    soon(f"{slave} learns of the topics", lambda: {traffic.topic, "doomed"} <= slave.topics())
    soon(f"{slave} learns of the groups", lambda: {traffic.group, "auditors"} <= slave.groups())
    traffic.await_offsets(slave)
    traffic.await_stored(slave)
    # mqadmin would tell the slave too.
    master.delete_topic("doomed")
    soon(f"{slave} learns of the deletion", lambda: "doomed" not in slave.topics())


def _move(stage: Stage, master: Broker, slave: Broker, order: tuple[Broker, Broker]) -> str:
    """The steps in docs/migration.md. Sprocket starts on each broker's own store and settings."""
    with stage.start() as traffic:
        messages = HeldMessages(traffic, master)
        traffic.start()
        traffic.await_acknowledgements(master, 400)
        for broker in order:
            if broker is master:
                messages.hold()
            broker.stop()
            broker.server = stage.server
            broker.start()
            traffic.await_acknowledgements(master, 300)
        messages.await_delivery(master)
        summary = traffic.settle(master, slave)
        traffic.await_offsets(master)
        traffic.await_offsets(slave)
        expect_equal_logs(master, slave, _FILES)
        return summary
