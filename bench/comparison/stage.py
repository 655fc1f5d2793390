"""A running server, as a row sees it."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cluster import Cluster
from harness.deployment import Deployment

from . import load, machine
from .load import Figures


@dataclass(frozen=True)
class Conditions:
    directory: Path
    # Where they do not share them all, the server has the first and the load the last.
    cores: Sequence[int]
    rounds: int
    seconds: int
    jit_seconds: int
    # Of the rows' backlogs and long windows.
    scale: float

    @property
    def server_core(self) -> int:
        return self.cores[0]

    @property
    def load_core(self) -> int:
        return self.cores[-1]

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))


@dataclass
class Stage:
    conditions: Conditions
    port: int
    # The brokers, without the name server.
    pids: Sequence[int]
    # As the server itself reports it.
    flush: str
    # Set if it shares every core with the load: how many threads it serves connections with.
    threads: int | None = None
    is_jvm: bool = False
    ready_seconds: float = 0
    cluster: Cluster | None = None
    deployment: Deployment | None = None
    _warm_for: list[object] = field(default_factory=list)
    _filled: set[int] = field(default_factory=set)

    def warm_up(self, mode: str, **options: int) -> None:
        """Once for each load. A JVM gets the load's core too, because on one its workers starve the compiler."""
        if not self.is_jvm or (mode, options) in self._warm_for:
            return
        seconds = self.conditions.jit_seconds // 5 if self._warm_for else self.conditions.jit_seconds
        machine.pin(self.pids, self.conditions.cores)
        load.run(mode, self.port, self.pids, **options, warm=0, secs=max(1, seconds))
        machine.await_quiet(self.pids)
        if self.threads is None:
            machine.pin(self.pids, [self.conditions.server_core])
        self._warm_for.append((mode, options))

    def fill(self, topic: int, **options: int) -> None:
        """Once for each topic."""
        if topic not in self._filled:
            load.run("send", self.port, self.pids, **options, topic=topic, warm=0)
            machine.await_quiet(self.pids)
            self._filled.add(topic)

    def measure(self, mode: str, **options: int) -> Figures:
        # Or this server would pay for writing out the pages that the last one left.
        os.sync()
        directory = self.conditions.directory
        began, busy = time.monotonic(), machine.disk_busy_seconds(directory)
        options = {"warm": 1, "secs": self.conditions.seconds, **options}
        if self.threads is None:
            figures = load.run(mode, self.port, self.pids, **options)
        else:
            figures = load.run_on(self.conditions.cores, mode, self.port, self.pids, **options) | {
                "threads": self.threads
            }
        return figures | {"disk_busy": (machine.disk_busy_seconds(directory) - busy) / (time.monotonic() - began)}
