"""The loads, and the yardstick that generates them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.artifacts import ROOT, TARGET
from harness.process import run_tool

YARDSTICK = TARGET / "bench" / "yardstick"


@dataclass(frozen=True)
class Row:
    title: str
    connections: int
    in_flight: int
    flush: str = "ASYNC_FLUSH"
    pulls: bool = False
    replicated: bool = False
    catches_up: bool = False


ROWS = {
    "send": Row("1 KiB sends, 64 connections x 1 in flight", 64, 1),
    "pipelined": Row("1 KiB sends, 4 connections x 64 in flight", 4, 64),
    "pull": Row("Pulls of a 1 KiB backlog, 8 connections x 32 messages", 8, 1, pulls=True),
    "sync": Row("1 KiB sends under SYNC_FLUSH, 64 connections x 1 in flight", 64, 1, flush="SYNC_FLUSH"),
    "double": Row("1 KiB sends to a SYNC_MASTER and its slave, 64 connections x 1 in flight", 64, 1, replicated=True),
    "catch-up": Row("A slave catching up on 1 KiB messages", 4, 64, replicated=True, catches_up=True),
}


@dataclass(frozen=True)
class Sample:
    per_second: float
    cpu_micros: float
    p99_micros: float | None
    errors: int


def build_yardstick() -> None:
    YARDSTICK.parent.mkdir(parents=True, exist_ok=True)
    run_tool(["rustc", "-O", "--edition", "2024", "-o", YARDSTICK, Path("bench/yardstick/main.rs")], cwd=ROOT)


def apply(row: Row, port: int, pids: Sequence[int], warm_seconds: int, seconds: int) -> Sample:
    if row.pulls:
        apply(ROWS["pipelined"], port, pids, warm_seconds=0, seconds=2)
    shape = [f"conns={row.connections}", f"depth={row.in_flight}", f"warm={warm_seconds}", f"secs={seconds}"]
    target = ["pull" if row.pulls else "send", str(port), ",".join(map(str, pids))]
    result = json.loads(run_tool([YARDSTICK, *target, *shape]))
    return Sample(result["per_s"], result["cpu_us"], result["p99_us"], result["errors"])
