"""Apache's mqadmin, on a cluster that has slaves."""

import re
from functools import partial

from ...deployment import CLUSTER, Broker
from .checks import becomes, eventually, expect, soon
from .ledger import QUEUES
from .stage import Stage
from .traffic import Traffic


def mqadmin_with_slaves(stage: Stage) -> str:
    pairs = stage.add_two_pairs("SYNC_MASTER")
    brokers = stage.deployment.brokers
    with stage.start() as traffic:
        listed = traffic.mqadmin("clusterList")
        for broker in brokers:
            _expect_row(listed, CLUSTER, broker.name, broker.settings["brokerId"], broker.address, r"V\d\S+")

        traffic.create_topic("doomed")
        traffic.mqadmin(f"updateSubGroup -c {CLUSTER} -g auditors")
        becomes("who has the topic", [True] * 4, lambda: ["doomed" in broker.topics() for broker in brokers])
        becomes("who has the group", [True] * 4, lambda: ["auditors" in broker.groups() for broker in brokers])
        traffic.mqadmin(f"deleteTopic -c {CLUSTER} -t doomed")
        becomes("who has the topic", [False] * 4, lambda: ["doomed" in broker.topics() for broker in brokers])
        soon("its route goes", lambda: not stage.deployment.name_servers[0].routed_brokers("doomed"))

        if stage.generation == 5:
            _delete_group_with_its_topics(traffic, brokers)

        traffic.start()
        traffic.await_acknowledgements(pairs[0][0])
        traffic.settle()
        for broker in brokers:
            traffic.await_offsets(broker)
        traffic.order("leave")

        if stage.generation == 5:
            for master, slave in pairs:
                eventually(partial(_expect_replication_status, traffic, master, slave))

        traffic.mqadmin(f"resetOffsetByTime -g {traffic.group} -t {traffic.topic} -s 0")
        rewound = [[0] * QUEUES] * 4
        becomes("the offsets after the reset", rewound, lambda: [traffic.offsets(broker) for broker in brokers])
        traffic.ledger().deliveries.clear()
        traffic.order("join")
        return traffic.settle()


def _delete_group_with_its_topics(traffic: Traffic, brokers: list[Broker]) -> None:
    """The tool asks slaves too, and only prints a refusal."""
    topics = {"%RETRY%auditors", "%DLQ%auditors"}
    for topic in topics:
        traffic.create_topic(topic)
    becomes("who has the topics", [True] * 4, lambda: [topics <= broker.topics() for broker in brokers])
    printed = traffic.mqadmin(f"deleteSubGroup -c {CLUSTER} -g auditors")
    expect("Exception" not in printed, f"deleteSubGroup succeeds:\n{printed}")
    left = [set[str]()] * 4
    becomes("what is left", left, lambda: [(topics | {"auditors"}) & (b.topics() | b.groups()) for b in brokers])


def _expect_replication_status(traffic: Traffic, master: Broker, slave: Broker) -> None:
    end = master.log_end()
    of_master = traffic.mqadmin(f"haStatus -b {master.address}")
    _expect_row(of_master, "#MasterCommitLogMaxOffset", end)
    _expect_row(of_master, "#SlaveNum", 1)
    _expect_row(of_master, "#InSyncSlaveNum", 1)
    _expect_row(of_master, end, 0, r"\S+", "OK")
    of_slave = traffic.mqadmin(f"haStatus -b {slave.address}")
    _expect_row(of_slave, "#MasterAddr", f"{master.host.address}:{master.port + 1}")
    _expect_row(of_slave, "#CommitLogMaxOffset", end)


def _expect_row(printed: str, *cells: object) -> None:
    """Each cell is a pattern."""
    row = r"[ \t]+".join(map(str, cells))
    expect(re.search(rf"(?<!\S){row}(?!\S)", printed), f"mqadmin prints the row {cells}:\n{printed}")
