"""The command line of `bench/pop`."""

import argparse
import os
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

from comparison import load
from comparison.load import Figures
from comparison.machine import anonymous_bytes, await_quiet
from comparison.markdown import table
from harness.cluster import Cluster
from harness.process import HarnessError
from harness.wire import Connection, Frame, split_records

from .broker import await_checkpoint, prepared, queue_end, succeeded

_SEND = 310
_POP = 200_050
_ACK = 200_051
_NOTHING_FOUND = 210
_AN_HOUR = 3_600_000
# The yardstick's first.
_TOPIC = "yard0"
_MESSAGE_GROUPS = 1000
_WAITING = {"conns": 100, "depth": 100}
_SETTINGS = {"flushDiskType": "ASYNC_FLUSH", "popPollingSize": 20_000}


@dataclass(frozen=True)
class _Size:
    messages: int
    rounds: int
    seconds: int
    redeliveries: int


@dataclass(frozen=True)
class _Line:
    what: str
    measured: str
    target: str = ""
    holds: bool = True
    # A short run says nothing about these.
    needs_full_run: bool = False


def main() -> int:
    description = "Measures POP with many messages in flight, behind a stuck one, and with many waiting pops."
    parser = argparse.ArgumentParser(prog="bench/pop", description=description)
    parser.add_argument("--quick", action="store_true", help="only try that it works; the figures mean nothing")
    is_quick = parser.parse_args().quick
    size = _Size(20_000, 1, 1, 10) if is_quick else _Size(1_000_000, 5, 2, 100)
    parts: list[Callable[[Cluster, _Size], Iterator[_Line]]] = [
        partial(_in_flight, batch=32),
        partial(_in_flight, batch=1),
        _behind_a_stuck_message,
        _waiting_pops,
        _redelivery,
    ]
    load.build_yardstick()
    cores, lines = sorted(os.sched_getaffinity(0)), list[_Line]()
    with prepared() as (server, directory):
        os.sched_setaffinity(0, {cores[-1]})
        for part in parts:
            with Cluster(server, directory, _SETTINGS, launcher=["taskset", "-c", str(cores[0])]) as cluster:
                lines += part(cluster, size)

    def verdict(line: _Line) -> str:
        if not line.target or (is_quick and line.needs_full_run):
            return ""
        return "met" if line.holds else "**missed**"

    cells = ([line.what, line.measured, line.target, verdict(line)] for line in lines)
    print(table([f"With {size.messages:,} messages, under `ASYNC_FLUSH`", "Measured", "Target", ""], cells, words=4))
    return 1 if "**missed**" in map(verdict, lines) else 0


def _in_flight(cluster: Cluster, size: _Size, batch: int) -> Iterator[_Line]:
    count = _fill(cluster, size)
    # Or the pops would get the memory that the sends have freed.
    cluster.broker.stop()
    cluster.start_broker()
    idle = _anonymous_mb(cluster)
    popped = _load(cluster, "pop", conns=4, depth=max(1, 16 // batch), batch=batch, ack=0, group=0, count=count)
    added = {"at the peak": popped["anonymous_mb"] - idle}
    await_checkpoint(cluster, Connection(cluster.broker_port), _send("other"))
    added["after a checkpoint"] = _anonymous_mb(cluster) - idle

    cluster.broker.kill()
    began = time.monotonic()
    cluster.start_broker()
    is_kept = Connection(cluster.broker_port).call(_pop("yard0", _AN_HOUR)).code == _NOTHING_FOUND
    seconds = time.monotonic() - began
    added["after SIGKILL and a restart"] = _anonymous_mb(cluster) - idle

    what = f"In flight, popped {batch} at a time"
    for when, megabytes in added.items():
        yield _Line(f"{what}: memory added {when}", f"{megabytes:.1f} MB", "under 64 MB", megabytes < 64, True)
    yield _Line(f"{what}: that restart, until a pop is answered", f"{seconds:.2f} s")
    yield _Line(f"{what}: all still invisible then", "yes" if is_kept else "no", "yes", is_kept)


def _behind_a_stuck_message(cluster: Cluster, size: _Size) -> Iterator[_Line]:
    count, broker, groups = _fill(cluster, size), Connection(cluster.broker_port), iter(range(4 * size.rounds))

    def consume(ordered: int, is_stuck: bool) -> Figures:
        group, left = next(groups), 0
        if is_stuck:
            succeeded(broker.call(_pop(f"yard{group}", _AN_HOUR, order=bool(ordered))))
            # In order, the rest of its message group waits for it.
            left = len(range(0, count, _MESSAGE_GROUPS)) if ordered else 1
        return _load(cluster, "pop", ordered=ordered, group=group, count=count - left)

    for ordered, what in enumerate(("Unordered", f"Ordered, {_MESSAGE_GROUPS:,} message groups")):
        rounds = [(consume(ordered, is_stuck=False), consume(ordered, is_stuck=True)) for _ in range(size.rounds)]
        rate, busy = (median(free[figure] for free, _ in rounds) for figure in ("per_s", "server_cores"))
        yield _Line(f"{what}: pop and ack from one queue", f"{rate:,.0f} a second, on {busy:.0%} of a core")
        ratios = [stuck["per_s"] / free["per_s"] for free, stuck in rounds]
        yield _Line(f"{what}: the same behind a stuck message", _spread(ratios), "≥ 0.9 ×", median(ratios) >= 0.9, True)


def _waiting_pops(cluster: Cluster, size: _Size) -> Iterator[_Line]:
    waiting, topics = _WAITING["conns"] * _WAITING["depth"], iter(range(2 * size.rounds))

    def wake(**shape: int) -> Figures:
        return _load(cluster, "wake", **shape, topic=next(topics), warm=1, secs=size.seconds)

    rounds = [(wake(conns=1), wake(**_WAITING)) for _ in range(size.rounds)]
    outcomes = sorted({(many["woken"], many["received"], many["still_waiting"]) for _, many in rounds})
    yield _Line(
        f"{waiting:,} waiting pops, after one send: answered; given it; still waiting",
        " or ".join("; ".join(f"{count:,.0f}" for count in outcome) for outcome in outcomes),
        f"1; 1; {waiting - 1:,}",
        outcomes == [(1, 1, waiting - 1)],
    )
    alone = median(one["cpu_us"] for one, _ in rounds)
    yield _Line("CPU for a send, its pop and its ack, with one waiting pop", f"{alone:.0f} µs")
    ratios = [many["cpu_us"] / one["cpu_us"] for one, many in rounds]
    yield _Line(f"The same with {waiting:,}", _spread(ratios), "≤ 2 ×", median(ratios) <= 2, True)


def _redelivery(cluster: Cluster, size: _Size) -> Iterator[_Line]:
    broker, chance, late = Connection(cluster.broker_port), random.Random(1), []
    for offset in range(size.redeliveries):
        succeeded(broker.call(_send(_TOPIC)))
        first = succeeded(broker.call(_pop("late", chance.randrange(50, 150)))).fields
        again = succeeded(broker.call(_pop("late", _AN_HOUR, wait_millis=10_000)))
        late.append(time.time_ns() / 1e6 - int(first["popTime"]) - int(first["invisibleTime"]))
        (record,) = split_records(again.body)
        place = {"consumerGroup": "late", "topic": _TOPIC, "queueId": "0", "offset": str(offset)}
        succeeded(broker.call(Frame(_ACK, place | {"extraInfo": record["properties"]["POP_CK"]})))
    what = "From a deadline to a waiting pop"
    yield _Line(f"{what}: least", f"{min(late):.1f} ms", "never early", min(late) >= 0)
    yield _Line(f"{what}: median", f"{median(late):.1f} ms")
    yield _Line(f"{what}: greatest", f"{max(late):.1f} ms", "≤ 100 ms", max(late) <= 100, True)


def _fill(cluster: Cluster, size: _Size) -> int:
    """One connection, so that the message groups take strict turns. Returns the count, which is a little higher."""
    _load(cluster, "send", conns=1, depth=256, size=128, keys=_MESSAGE_GROUPS, count=size.messages)
    await_quiet([cluster.broker.process.pid])
    return queue_end(Connection(cluster.broker_port), _TOPIC)


def _load(cluster: Cluster, mode: str, **options: int) -> Figures:
    figures = load.run(mode, cluster.broker_port, [cluster.broker.process.pid], **{"queues": 1, "warm": 0, **options})
    if figures["errors"]:
        raise HarnessError(f"the broker refused {figures['errors']:,.0f} requests of `yardstick {mode}`")
    return figures


def _anonymous_mb(cluster: Cluster) -> float:
    return anonymous_bytes(cluster.broker.process.pid) / 1e6


def _spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} × ({min(ratios):.2f}–{max(ratios):.2f})"


def _send(topic: str) -> Frame:
    return Frame(
        _SEND, {"a": "bench", "b": topic, "c": "TBW102", "d": "1", "e": "0", "f": "0", "g": "0", "h": "0"}, b"."
    )


def _pop(group: str, invisible_millis: int, *, wait_millis: int = 0, order: bool = False) -> Frame:
    """Of one message."""
    fields = {"consumerGroup": group, "topic": _TOPIC, "queueId": "0", "maxMsgNums": "1", "initMode": "0"}
    times = {"invisibleTime": str(invisible_millis), "pollTime": str(wait_millis), "bornTime": "0"}
    return Frame(_POP, fields | times | {"order": str(order).lower()})
