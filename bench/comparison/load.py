"""The loads, and the yardstick that generates them."""

import json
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


ROWS = {
    "send": Row("1 KiB sends, 64 connections x 1 in flight", 64, 1),
    "pipelined": Row("1 KiB sends, 4 connections x 64 in flight", 4, 64),
    "pull": Row("Pulls of a 1 KiB backlog, 8 connections x 32 messages", 8, 1, pulls=True),
    "sync": Row("1 KiB sends under SYNC_FLUSH, 64 connections x 1 in flight", 64, 1, flush="SYNC_FLUSH"),
}


@dataclass(frozen=True)
class Sample:
    per_second: float
    cpu_micros: float
    p99_micros: float
    errors: int


def build_yardstick() -> None:
    YARDSTICK.parent.mkdir(parents=True, exist_ok=True)
    run_tool(["rustc", "-O", "--edition", "2024", "-o", YARDSTICK, Path("bench/yardstick.rs")], cwd=ROOT)


def apply(row: Row, port: int, pid: int, warm_seconds: int, seconds: int) -> Sample:
    if row.pulls:
        apply(ROWS["pipelined"], port, pid, warm_seconds=0, seconds=2)
    shape = [f"conns={row.connections}", f"depth={row.in_flight}", f"warm={warm_seconds}", f"secs={seconds}"]
    result = json.loads(run_tool([YARDSTICK, "pull" if row.pulls else "send", str(port), str(pid), *shape]))
    return Sample(result["per_s"], result["cpu_us"], result["p99_us"], result["errors"])
