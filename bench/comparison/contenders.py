"""How each kind of server is brought up for a measurement, and put away after it."""

import os
import re
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster
from harness.network import LOOPBACK, free_port, listens
from harness.process import Process
from harness.servers import Server

from . import load
from .load import Row, Sample

FLOOR = "floor"

_IDLE_SECONDS = 1
_SETTLE_SECONDS = 1


@dataclass(frozen=True)
class Conditions:
    directory: Path
    server_core: int
    seconds: int
    jit_seconds: int

    @property
    def launcher(self) -> list[str]:
        return ["taskset", "-c", str(self.server_core)]


@dataclass(frozen=True)
class Start:
    """A name server and a broker together, on a new store."""

    ready_seconds: float
    idle_anonymous_bytes: int


class Contender:
    def __init__(self, name: str, conditions: Conditions) -> None:
        self.name = name
        self.starts: list[Start] = []
        self._conditions = conditions
        self._running = ExitStack()
        self._warm_for: list[Row] = []

    def measure(self, row: Row) -> Sample | None:
        """None if this contender has no such load."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends whatever runs, and deletes its store."""
        self._running.close()

    def _new_directory(self) -> Path:
        return Path(self._running.enter_context(tempfile.TemporaryDirectory(dir=self._conditions.directory)))

    def _apply(self, row: Row, port: int, *processes: Process) -> Sample:
        # Or this server would pay for writing out the pages that the last one left.
        os.sync()
        return load.apply(row, port, [process.pid for process in processes], _SETTLE_SECONDS, self._conditions.seconds)

    def _warm_up(self, row: Row, port: int, *jvms: Process) -> None:
        """Lends a JVM the load's core too: on one core its workers starve the compiler threads."""
        conditions, pids = self._conditions, [jvm.pid for jvm in jvms]
        seconds = conditions.jit_seconds // 4 if self._warm_for else conditions.jit_seconds
        _pin(pids, {conditions.server_core, *os.sched_getaffinity(0)})
        load.apply(row, port, pids, warm_seconds=0, seconds=seconds)
        _pin(pids, {conditions.server_core})
        self._warm_for.append(row)


class Floor(Contender):
    def measure(self, row: Row) -> Sample | None:
        if row.pulls or row.replicated:
            return None
        with self._running:
            directory, port = self._new_directory(), free_port()
            floor = [str(load.YARDSTICK), "floor", str(port), str(directory), f"sync={row.flush == 'SYNC_FLUSH':d}"]
            process = Process([*self._conditions.launcher, *floor], directory / "output.log")
            self._running.callback(process.kill)
            process.wait_until("its port to open", lambda: listens(LOOPBACK, port))
            return self._apply(row, port, process)


class Broker(Contender):
    """Starts anew for each measurement, so that its store stays small."""

    def __init__(self, server: Server, conditions: Conditions) -> None:
        super().__init__(server.name, conditions)
        self._server = server

    def measure(self, row: Row) -> Sample | None:
        if row.replicated:
            return None
        with self._running:
            cluster = self._start(row)
            return self._apply(row, cluster.broker_port, cluster.broker.process)

    def _start(self, row: Row) -> Cluster:
        settings = {"flushDiskType": row.flush}
        cluster = Cluster(self._server, self._new_directory(), settings, launcher=self._conditions.launcher)
        os.sync()
        began = time.monotonic()
        self._running.enter_context(cluster)
        ready = time.monotonic() - began
        time.sleep(_IDLE_SECONDS)
        self.starts.append(Start(ready, sum(map(anonymous_bytes, _pids(cluster)))))
        return cluster


class JvmBroker(Broker):
    """Lives for as long as the flush mode stays the same, to keep its compiled code. It is frozen between turns."""

    def __init__(self, server: Server, conditions: Conditions) -> None:
        super().__init__(server, conditions)
        self._cluster: Cluster | None = None

    def measure(self, row: Row) -> Sample | None:
        if row.replicated:
            return None
        if self._cluster is None or self._warm_for[0].flush != row.flush:
            self.close()
            self._cluster, self._warm_for = self._start(row), []
        cluster = self._cluster
        _signal(cluster, signal.SIGCONT)
        if row not in self._warm_for:
            self._warm_up(row, cluster.broker_port, cluster.broker.process)
        sample = self._apply(row, cluster.broker_port, cluster.broker.process)
        _signal(cluster, signal.SIGSTOP)
        return sample


def _pin(pids: list[int], cores: set[int]) -> None:
    for thread in [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def _pids(cluster: Cluster) -> list[int]:
    return [cluster.namesrv.process.pid, cluster.broker.process.pid]


def _signal(cluster: Cluster, number: signal.Signals) -> None:
    for pid in _pids(cluster):
        os.kill(pid, number)


def anonymous_bytes(pid: int) -> int:
    (kibibytes,) = re.findall(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024
