"""What the servers hold, read all through a run. None of it may grow."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from comparison.machine import anonymous_bytes
from harness.cluster import Cluster


@dataclass
class Gauge:
    name: str
    read: Callable[[], float]
    # How much it may rise and still count as flat.
    tolerance: float
    readings: list[float] = field(default_factory=list)

    def quarters(self) -> list[float]:
        """The median of each quarter of the run."""
        length = len(self.readings) // 4
        return [median(self.readings[quarter * length :][:length]) for quarter in range(4)]

    def is_flat(self) -> bool:
        """The first quarter is for caches to fill."""
        _, second, _, last = self.quarters()
        return last - second <= self.tolerance


def of(cluster: Cluster) -> list[Gauge]:
    def of_process(role: str, pid: int) -> list[Gauge]:
        return [
            Gauge(f"{role}: anonymous MB", lambda: anonymous_bytes(pid) / 1e6, tolerance=2),
            Gauge(f"{role}: descriptors", lambda: len(list(Path(f"/proc/{pid}/fd").iterdir())), tolerance=4),
        ]

    return [
        *of_process("Broker", cluster.broker.process.pid),
        *of_process("Name server", cluster.namesrv.process.pid),
        Gauge("Store: MB on disk", lambda: _disk_bytes(cluster.store) / 1e6, tolerance=32),
    ]


def _disk_bytes(store: Path) -> int:
    total = 0
    for directory, _, files in os.walk(store):
        for file in files:
            with suppress(FileNotFoundError):
                total += Path(directory, file).stat().st_blocks * 512
    return total
