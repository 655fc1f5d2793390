"""What is measured with each server on one core. Rows run in this order, which starts the fewest JVMs."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.process import HarnessError
from harness.servers import SERVER_NAMES

from . import load, machine, pairs
from .contenders import FLOOR, SPROCKET, Setup
from .load import Figures
from .results import Results
from .stage import Stage

PIPELINED = {"conns": 4, "depth": 64}
BATCHES = {"conns": 4, "depth": 4, "batch": 100, "size": 128}
_BESIDE_A_READER = {"conns": 4, "rate": 5000, "topic": 1}
_POPPED_TOPIC = 3
_RATE_WITHOUT_APACHE = 10_000


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[[Stage, Results], Figures]
    setup: Setup = field(default_factory=Setup)
    has_floor: bool = False
    # None for as many as Sprocket has. Fewer where the target does not depend on Apache.
    apache_rounds: int | None = None
    is_long: bool = False
    is_paced: bool = False
    is_default: bool = True
    # The rows that it takes its rate from, or is compared with.
    needs: tuple[str, ...] = ()
    # Which servers, or variants of them, take part.
    is_for: Callable[[str], bool] = (*SERVER_NAMES, FLOOR).__contains__

    def rounds_of(self, server: str, usual: int) -> int:
        if not self.is_for(server):
            return 0
        if server == FLOOR:
            return usual if self.has_floor else 0
        if server != SPROCKET and self.apache_rounds is not None:
            return self.apache_rounds
        return 1 if self.is_long else usual


def _start(stage: Stage, _: Results) -> Figures:
    return {"ready_s": stage.ready_seconds, "idle_mb": _idle_mb(stage)}


def _idle_mb(stage: Stage) -> float:
    assert stage.cluster
    time.sleep(1)
    return (
        sum(machine.anonymous_bytes(node.process.pid) for node in (stage.cluster.namesrv, stage.cluster.broker)) / 1e6
    )


def _send(stage: Stage, _: Results, **shape: int) -> Figures:
    stage.warm_up("send", **shape)
    return stage.measure("send", **shape)


def _pull(stage: Stage, _: Results, size: int, count: int, depth: int = 64) -> Figures:
    # Single sends, so that a queue's records lie apart in the log. The topic's number is the size.
    stage.fill(size, conns=4, depth=depth, size=size, count=stage.conditions.scaled(count))
    stage.warm_up("pull", topic=size)
    return stage.measure("pull", topic=size)


def _pop(stage: Stage, _: Results, ordered: int) -> Figures:
    # Both rows read it. Each pass is by a new group, so it is long enough for making groups not to matter.
    stage.fill(_POPPED_TOPIC, **PIPELINED, keys=1000, count=stage.conditions.scaled(400_000))
    stage.warm_up("pop", topic=_POPPED_TOPIC, ordered=ordered)
    return stage.measure("pop", topic=_POPPED_TOPIC, ordered=ordered)


def _has_pop(server: str) -> bool:
    return server in (SPROCKET, "apache-5")


def _receipt(stage: Stage, results: Results) -> Figures:
    apaches = {row: results.best_apache(row, "per_s") for row in ("send", "pipelined")}
    best = max(results.median(row, apache or "", "per_s") or 0 for row, apache in apaches.items())
    rate = round(best / 2) or _RATE_WITHOUT_APACHE
    stage.warm_up("deliver", rate=rate)
    return stage.measure("deliver", rate=rate, secs=stage.conditions.seconds + 1) | {"rate": rate}


def _cold(stage: Stage, _: Results) -> Figures:
    assert stage.cluster
    stage.fill(_BESIDE_A_READER["topic"], conns=4, depth=8, batch=8, count=stage.conditions.scaled(800_000))
    stage.warm_up("send", **_BESIDE_A_READER)
    sends, log = partial(stage.measure, "send", **_BESIDE_A_READER), stage.cluster.store / "commitlog"
    # The last two tell what the server adds from what any reading of the disk does to this machine.
    controls = {"alone": sends(), "cached": sends(behind=1)}
    _evict(stage, log)
    beside = sends(behind=1)
    _evict(stage, log)
    with load.reading_files(log):
        controls["past"] = sends(warm=0)
    errors = sum(figures["errors"] for figures in (beside, *controls.values()))
    tails = {f"{name}_p99_us": figures["p99_us"] for name, figures in controls.items()}
    return beside | tails | {"errors": errors, "cached_mb_s": controls["cached"]["pulled_mb_s"]}


def _evict(stage: Stage, log: Path) -> None:
    os.sync()
    cache = load.run("evict", log, stage.pids)
    if cache["cached_mb"] > cache["cached_before_mb"] / 10:
        raise HarnessError(f"{cache['cached_mb']:.0f} MB of the log stay cached; choose a --directory on a disk")


def _polls(stage: Stage, _: Results) -> Figures:
    figures = stage.measure("hold", topic=2, conns=10_000, warm=2, secs=stage.conditions.scaled(5))
    return {name: figures[name] for name in ("server_cores", "anonymous_mb", "resident_mb", "errors", "pulls_per_s")}


def _memory(stage: Stage, _: Results) -> Figures:
    """Under sends and pulls, and then idle after a restart: with some data, and with ten times as much."""
    assert stage.cluster
    cluster, count, figures = stage.cluster, stage.conditions.scaled(400_000), {"errors": 0.0}
    for size, added in {"small": count, "large": 9 * count}.items():
        loads = [stage.measure("send", **PIPELINED, warm=0, count=added), stage.measure("pull")]
        name_server_mb = machine.anonymous_bytes(cluster.namesrv.process.pid) / 1e6
        figures[f"{size}_loaded_mb"] = name_server_mb + max(each["anonymous_mb"] for each in loads)
        figures["errors"] += sum(each["errors"] for each in loads)
        cluster.broker.stop()
        began = time.monotonic()
        cluster.start_broker()
        stage.pids = [cluster.broker.process.pid]
        figures |= {f"{size}_ready_s": time.monotonic() - began, f"{size}_idle_mb": _idle_mb(stage)}
    return figures | {"small_messages": count}


def _topics(stage: Stage, _: Results, topics: int, settle: int) -> Figures:
    """A long window, because the files of many queues are written seldom and in bulk. They are made before it."""
    shape, scaled = {**PIPELINED, "topics": topics, "queues": 4}, stage.conditions.scaled
    making = stage.measure("send", **shape, warm=0, secs=scaled(settle))
    figures = stage.measure("send", **shape, warm=0, secs=scaled(40))
    return figures | {name: max(figures[name], making[name]) for name in ("anonymous_mb", "resident_mb")}


_OWN_DEFAULTS = Setup(flush=None)
_FEW_FILES = Setup(open_files=1024)

ROWS = {
    "start": Row("Starting on a new store", _start, _OWN_DEFAULTS, apache_rounds=1),
    "defaults": Row("Send, 64 × 1, each server on its own defaults", _send, _OWN_DEFAULTS),
    "send": Row("Send, 64 connections × 1 in flight", _send, has_floor=True),
    "pipelined": Row("Send, 4 × 64", partial(_send, conns=4, depth=64), has_floor=True),
    "batch": Row("Batches of 100 × 128 B", lambda stage, results: _send(stage, results, **BATCHES), has_floor=True),
    "pull": Row("Pulling a backlog, 32 at a time", partial(_pull, size=1024, count=100_000)),
    "pull-128": Row("Pulling 128 B messages", partial(_pull, size=128, count=100_000), is_default=False),
    "pull-64k": Row("Pulling 64 KiB messages", partial(_pull, size=64 << 10, count=4000, depth=4), is_default=False),
    "pull-4m": Row("Pulling 4 MiB messages", partial(_pull, size=4 << 20, count=64, depth=1), is_default=False),
    "receipt": Row("Send to receipt, at half Apache's best rate", _receipt, is_paced=True, needs=("send", "pipelined")),
    "cold": Row("Sends beside a reader of a cold backlog", _cold, apache_rounds=1, is_paced=True),
    "polls": Row("10,000 connections holding long polls", _polls, apache_rounds=1, is_paced=True),
    # Last for their JVM, which is left with a timer for each ack.
    "pop": Row("Pop, 32 at a time, and an ack for each", partial(_pop, ordered=0), is_for=_has_pop),
    "pop-ordered": Row("The same, ordered, over 1,000 message groups", partial(_pop, ordered=1), is_for=_has_pop),
    "sync": Row("Send under `SYNC_FLUSH`, 64 × 1", _send, Setup(flush="SYNC_FLUSH"), has_floor=True),
    "one-topic": Row(
        "One topic of 4 queues", partial(_topics, topics=1, settle=1), _FEW_FILES, apache_rounds=0, is_long=True
    ),
    "topics": Row(
        "10,000 topics of 4 queues, `ulimit -n 1024`",
        partial(_topics, topics=10_000, settle=55),
        _FEW_FILES,
        apache_rounds=0,
        is_long=True,
        needs=("one-topic",),
    ),
    "memory": Row("Footprint with data", _memory, apache_rounds=0, is_long=True),
    "double": Row("Double write, 64 × 1", lambda stage, _: pairs.double_write(stage), Setup(role="SYNC_MASTER")),
    "catch-up": Row("A slave catching up", lambda stage, _: pairs.catch_up(stage), Setup(role="ASYNC_MASTER")),
}
