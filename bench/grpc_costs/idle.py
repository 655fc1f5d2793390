"""The memory that idle consumers take."""

import re
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.deployment import Broker
from harness.network import LOOPBACK
from harness.suites.clusters.checks import becomes, expect_equal
from harness.suites.clusters.orders import Orders

from .contenders import TOPIC, Running, create_group

_GET_MEMBERS, _COUNT_WAITING_POPS = 203, 200_055
_GROUPS = 100
_ESTABLISHED = "01"
_JVM_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseParallelGC", "-Xms2g", "-Xmx2g")


@dataclass(frozen=True)
class Memory:
    """Resident bytes, of files too. The kernel's socket buffers are not among them."""

    before: int
    held: int
    peak: int


def measure(server: Running, directory: Path, classpath: str, count: int, seconds: float, *, tls: bool) -> Memory:
    """Holds the consumers for `seconds`, and checks that the broker has them all before and after."""
    broker, before = server.owner, _status_bytes(server, "VmRSS")
    groups = {f"idle-{n}": len(range(n, count, _GROUPS)) for n in range(min(count, _GROUPS))}
    program = ["interop.IdleConsumers", LOOPBACK, str(server.port), str(tls), broker.name, TOPIC]

    with Orders(directory, classpath, program, _JVM_OPTIONS) as consumers:
        for group, members in groups.items():
            create_group(broker, group)
            consumers.order(f"add {group} {members}")
        for pause in (0, seconds):
            time.sleep(pause)
            consumers.order("check")
            for group, members in groups.items():
                becomes(
                    f"the members and waiting receives of {group}", (members, members), partial(_idle, broker, group)
                )
        expect_equal("the connections", count, _connections_to(server.port))
        return Memory(before, _status_bytes(server, "VmRSS"), _status_bytes(server, "VmHWM"))


def _idle(broker: Broker, group: str) -> tuple[int, int]:
    members = {member["clientId"] for member in broker.read(_GET_MEMBERS, consumerGroup=group)["connectionSet"]}
    waiting = broker.ask(_COUNT_WAITING_POPS, consumerGroup=group, topic=TOPIC, queueId=-1)
    return len(members), int(waiting.fields["pollingNum"])


def _status_bytes(server: Running, name: str) -> int:
    (kibibytes,) = re.findall(rf"{name}:\s+(\d+) kB", Path(f"/proc/{server.owner.process.pid}/status").read_text())
    return int(kibibytes) * 1024


def _connections_to(port: int) -> int:
    sockets = (line.split() for table in Path("/proc/self/net").glob("tcp*") for line in table.read_text().splitlines())
    # A table that changes while it is read can repeat a line.
    return len({peer for _, own, peer, state, *_ in sockets if own.endswith(f":{port:04X}") and state == _ESTABLISHED})
