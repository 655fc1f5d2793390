"""The command line of `bench/timers`."""

import argparse
import random
import struct
import time
from statistics import median

from comparison.machine import anonymous_bytes
from harness.cluster import Cluster
from harness.process import HarnessError
from harness.wire import Connection, Frame, join_properties, split_records

from .broker import pull, queue_end, running, succeeded

_SEND = 310
_IN_FLIGHT = 500
_SPREAD_MILLIS = 20_000
# A message's number and due time.
_BODY = struct.Struct(">qq84x")


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/timers", description="Holds many timers, and kills the broker.")
    parser.add_argument("--count", type=int, default=1_000_000, help="default: 1000000")
    count = parser.parse_args().count
    with running("ASYNC_FLUSH", {}) as cluster:
        idle = anonymous_bytes(cluster.broker.process.pid)
        first_due = _now() + 5_000 + count // 15
        peak = _set_timers(cluster, count, first_due)
        if _now() >= first_due:
            raise HarnessError("timers fell due before all were sent; this machine is too busy for the benchmark")
        print(f"{count:,} timers pending: {(peak - idle) / 1e6:.1f} MB of anonymous memory added, at the peak")

        _kill_and_start(cluster)
        print(f"after SIGKILL: {(anonymous_bytes(cluster.broker.process.pid) - idle) / 1e6:.1f} MB added")
        broker = Connection(cluster.broker_port)
        cluster.broker.process.wait_until("half to be delivered", lambda: queue_end(broker, "many") >= count // 2)
        print(f"second SIGKILL with {queue_end(broker, 'many'):,} delivered")
        _kill_and_start(cluster)
        is_right = _audit(Connection(cluster.broker_port), count)

        late = _lateness(Connection(cluster.broker_port))
        print(f"idle, from due time to consumer: {min(late)} to {max(late)} ms, median {median(late):.0f} ms")
    return 0 if is_right and min(late) >= 0 else 1


def _now() -> int:
    return time.time_ns() // 1_000_000


def _timer(topic: str, number: int, due: int) -> Frame:
    properties = join_properties({"UNIQ_KEY": f"{number:032X}", "TIMER_DELIVER_MS": due})
    fields = {"a": "bench", "b": topic, "c": "TBW102", "d": "1", "e": "0", "f": "0", "g": "0", "h": "0"}
    return Frame(_SEND, fields | {"i": properties}, _BODY.pack(number, due))


def _set_timers(cluster: Cluster, count: int, first_due: int) -> int:
    """Returns the most anonymous memory that the broker had meanwhile."""
    broker, peak, chance = Connection(cluster.broker_port), 0, random.Random(1)
    for first in range(0, count, _IN_FLIGHT):
        numbers = range(first, min(first + _IN_FLIGHT, count))
        sent = [broker.send(_timer("many", n, first_due + chance.randrange(_SPREAD_MILLIS))) for n in numbers]
        for request in sent:
            succeeded(broker.reply_to(request))
        peak = max(peak, anonymous_bytes(cluster.broker.process.pid))
    return peak


def _kill_and_start(cluster: Cluster) -> None:
    cluster.broker.kill()
    cluster.start_broker()


def _audit(broker: Connection, count: int) -> bool:
    seen: set[int] = set()
    delivered = early = 0
    while (reply := pull(broker, "many", delivered, wait_seconds=3)).body:
        for record in split_records(reply.body):
            number, due = _BODY.unpack(record["body"])
            seen.add(number)
            delivered += 1
            early += record["storedAt"] < due
    lost, repeated = count - len(seen), delivered - len(seen)
    print(f"delivered: {delivered:,}; lost: {lost}; repeated: {repeated}; early: {early}")
    return lost == repeated == early == 0


def _lateness(broker: Connection) -> list[int]:
    start = _now() + 500
    for number in range(200):
        succeeded(broker.call(_timer("few", number, start + 23 * number)))
    late: list[int] = []
    while len(late) < 200:
        reply = succeeded(pull(broker, "few", len(late), wait_seconds=10))
        late += [_now() - _BODY.unpack(record["body"])[1] for record in split_records(reply.body)]
    return late
