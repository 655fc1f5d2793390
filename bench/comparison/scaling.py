"""The rows in which servers may use every core, and the variants of the servers that take part in them."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import load, machine
from .contenders import PROFILE_FILE, SPROCKET, Setup
from .load import Figures
from .results import Results
from .rows import BATCHES, PIPELINED, ROWS, Row
from .stage import Stage

THREAD = "thread "
PROFILED = f"{SPROCKET}-profiled"
ALL_CORES = "-all-cores"
CORES = len(os.sched_getaffinity(0))
# The most that a broker takes by default.
MANY_THREADS = 16
THREAD_COUNTS = sorted({count for count in (1, 2, 4, 8, 32, 64) if count <= CORES} | {min(CORES, 64), MANY_THREADS})

# Where the lock is taken under which the log is written.
_COMMIT_FILES = ("group_commit.rs", "sequencer.rs")
_EVERY_CORE = Setup(all_cores=True)


def with_threads(count: int) -> str:
    return f"{SPROCKET}-{count}"


def threads_of(server: str) -> int | None:
    match = re.fullmatch(rf"{SPROCKET}-(\d+)", server)
    return int(match[1]) if match else None


def _measure(stage: Stage, mode: str, **shape: int) -> Figures:
    """With each thread's share of a core."""
    (pid,) = stage.pids
    stage.warm_up(mode, **shape)
    stage.measure(mode, **{**shape, "behind": 0}, warm=0, secs=1)
    before = machine.cpu_seconds_by_thread(pid)
    figures = stage.measure(mode, **shape, warm=0, secs=stage.conditions.seconds + 1)
    after = machine.cpu_seconds_by_thread(pid)
    return figures | {THREAD + name: (used - before.get(name, 0)) / figures["seconds"] for name, used in after.items()}


def _sends(**shape: int) -> Callable[[Stage, Results], Figures]:
    return lambda stage, _: _measure(stage, "send", **shape)


def _fill(stage: Stage, **shape: int) -> dict[str, int]:
    stage.fill(1, **PIPELINED, **shape, count=stage.conditions.scaled(100_000))
    return {"topic": 1, **shape}


def _pull(stage: Stage, _: Results, **shape: int) -> Figures:
    return _measure(stage, "pull", **_fill(stage, **shape))


def _beside_a_consumer(stage: Stage, _: Results) -> Figures:
    stage.fill(0, **PIPELINED, count=stage.conditions.scaled(800_000))
    return _measure(stage, "send", **PIPELINED, behind=1)


def _serial(stage: Stage, _: Results, mode: str, shape: dict[str, int]) -> Figures:
    """The share of the profiler's samples that fell under a shared lock."""
    assert stage.cluster
    shape = _fill(stage) if mode == "pull" else shape
    stage.measure(mode, **shape, warm=0, secs=1)
    file = stage.cluster.store.with_name(PROFILE_FILE)
    before = _samples(file)
    figures = stage.measure(mode, **shape, warm=0, secs=2 * stage.conditions.seconds)
    taken = {site: count - before.get(site, 0) for site, count in _samples(file).items()}
    total = taken.pop("all")
    commit = sum(count for site, count in taken.items() if Path(site.partition(":")[0]).name in _COMMIT_FILES)
    return figures | {"serial": sum(taken.values()) / total, "commit": commit / total, "samples": total}


def _samples(file: Path) -> dict[str, int]:
    counts: dict[str, int] = {}
    for count, site in (line.split(" ", 1) for line in file.read_text().splitlines()):
        counts[site] = counts.get(site, 0) + int(count)
    return counts


def _handshakes(stage: Stage, _: Results) -> Figures:
    """On one core, which the handshakes then have to share."""
    sends = partial(stage.measure, "send", **PIPELINED)
    alone = sends()
    with load.handshaking(stage.port) as handshakes:
        beside = sends()
    extra = {"alone_per_s": alone["per_s"], "alone_p99_us": alone["p99_us"], "handshakes_per_s": handshakes.per_second}
    return beside | extra


def _sprockets(server: str) -> bool:
    return threads_of(server) is not None


def _with_apache(server: str) -> bool:
    return _sprockets(server) or server.endswith(ALL_CORES)


def _as_it_comes(server: str) -> bool:
    return threads_of(server) == min(CORES, MANY_THREADS)


def _serial_row(work: str, mode: str, **shape: int) -> Row:
    return Row(f"Serial share of {work}", partial(_serial, mode=mode, shape=shape), _EVERY_CORE, is_for=PROFILED.__eq__)


SCALING_ROWS = {
    "cores-send": Row("Send, 64 × 1, on every core", _sends(), _EVERY_CORE, is_for=_with_apache),
    "cores": Row("Send, 4 × 64, on every core", _sends(**PIPELINED), _EVERY_CORE, is_for=_with_apache),
    "cores-tmpfs": Row(
        "The same on tmpfs", _sends(**PIPELINED), Setup(all_cores=True, is_in_memory=True), is_for=_sprockets
    ),
    "cores-pull": Row("Pulling a backlog, on every core", _pull, _EVERY_CORE, is_for=_with_apache),
    "cores-filter": Row("The same, one message in ten", partial(_pull, filter=1), _EVERY_CORE, is_for=_sprockets),
    "cores-batch": Row("Batches, on every core", _sends(**BATCHES), _EVERY_CORE, is_for=_as_it_comes),
    "cores-behind": Row(
        "Send, 4 × 64, beside a lagging consumer", _beside_a_consumer, _EVERY_CORE, is_for=_as_it_comes
    ),
    "serial-send": _serial_row("a send, 64 × 1", "send"),
    "serial-pipelined": _serial_row("a send, 4 × 64", "send", **PIPELINED),
    "serial-pull": _serial_row("a pull", "pull"),
    "handshakes": Row("Send, 4 × 64, beside a flood of TLS handshakes", _handshakes, is_for=SPROCKET.__eq__),
}

ALL_ROWS = ROWS | SCALING_ROWS
