"""How each kind of server is brought up for a turn, and put away after it."""

import os
import re
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cluster import Cluster
from harness.deployment import Deployment, Host
from harness.network import LOOPBACK, free_port, listens
from harness.process import HarnessError, Process
from harness.servers import Server
from harness.wire import Connection, Frame

from . import load, machine
from .stage import Conditions, Stage

FLOOR = "floor"
SPROCKET = "sprocket"
# Beside the store. Only a binary with the feature `lock-profile` writes it.
PROFILE_FILE = "lock-profile"

# Apache 5 waits for its slave only with the first. The second keeps a pair connected while it is frozen.
_FOR_APACHE_PAIRS = {"inSyncReplicas": 2, "haHousekeepingInterval": 3_600_000}
_TMPFS = Path("/dev/shm")
_UPDATE_SETTINGS = 25
_GET_SETTINGS = 26


@dataclass(frozen=True)
class Setup:
    # None leaves each server on its own default.
    flush: str | None = "ASYNC_FLUSH"
    # With a role, the broker is a master and has a slave on the same core.
    role: str | None = None
    open_files: int | None = None
    all_cores: bool = False
    # Whether the store is on tmpfs.
    is_in_memory: bool = False

    @property
    def settings(self) -> dict[str, str]:
        return {"flushDiskType": self.flush} if self.flush else {}


class Contender:
    """Starts anew for each turn, so that its store stays small."""

    def __init__(self, name: str, conditions: Conditions) -> None:
        self.name = name
        self._conditions = conditions
        self._running = ExitStack()

    @contextmanager
    def turn(self, setup: Setup) -> Iterator[Stage]:
        with self._running:
            yield self._start(setup)

    def close(self) -> None:
        """Ends whatever runs, and deletes its store."""
        self._running.close()

    def _start(self, setup: Setup) -> Stage:
        raise NotImplementedError

    def _new_directory(self, setup: Setup) -> Path:
        parent = _TMPFS if setup.is_in_memory else self._conditions.directory
        return Path(self._running.enter_context(tempfile.TemporaryDirectory(dir=parent)))

    def _cores(self, setup: Setup) -> Sequence[int]:
        return self._conditions.cores if setup.all_cores else [self._conditions.server_core]

    def _launcher(self, setup: Setup) -> list[str]:
        limit = ["prlimit", f"--nofile={setup.open_files}"] if setup.open_files else []
        return [*limit, "taskset", "-c", ",".join(map(str, self._cores(setup)))]


class Floor(Contender):
    def _start(self, setup: Setup) -> Stage:
        directory, port = self._new_directory(setup), free_port()
        floor = [str(load.YARDSTICK), "floor", str(port), str(directory), f"sync={setup.flush == 'SYNC_FLUSH':d}"]
        process = Process([*self._launcher(setup), *floor], directory / "output.log")
        self._running.callback(process.kill)
        process.wait_until("its port to open", lambda: listens(LOOPBACK, port))
        return Stage(self._conditions, port, [process.pid], setup.flush or "ASYNC_FLUSH")


class Broker(Contender):
    def __init__(self, server: Server, conditions: Conditions, threads: int | None = None) -> None:
        super().__init__(server.name, conditions)
        self._server = server
        self._threads = threads

    def _start(self, setup: Setup) -> Stage:
        return self._start_pair(setup) if setup.role else self._start_alone(setup)

    def _start_alone(self, setup: Setup) -> Stage:
        directory = self._new_directory(setup)
        settings = setup.settings | ({"networkThreads": str(self._threads)} if self._threads else {})
        settings |= {"enablePropertyFilter": "true"} if setup.all_cores else {}
        cluster = Cluster(self._server, directory, settings, launcher=self._launcher(setup))
        cluster.broker.environment = {"LOCK_PROFILE": str(directory / PROFILE_FILE)}
        os.sync()
        began = time.monotonic()
        self._running.enter_context(cluster)
        ready, pids = time.monotonic() - began, [cluster.broker.process.pid]
        port = cluster.broker_port
        threads = (self._threads or len(self._conditions.cores)) if setup.all_cores else None
        return Stage(self._conditions, port, pids, _flush_mode(port), threads, ready_seconds=ready, cluster=cluster)

    def _start_pair(self, setup: Setup) -> Stage:
        deployment = self._running.enter_context(Deployment(self._new_directory(setup)))
        deployment.add_name_server(self._server)
        settings = {**setup.settings, **({} if self.name == SPROCKET else _FOR_APACHE_PAIRS)}
        for number, role in enumerate((setup.role, "SLAVE")):
            identity = {"brokerName": "broker-a", "brokerId": number, "brokerRole": role}
            deployment.add_broker(self._server, {**identity, **settings}, Host(launcher=self._launcher(setup)))
        deployment.start()
        master, slave = deployment.brokers
        master.process.wait_until("its slave to connect", master.takes_a_send)
        slave.process.wait_until("the first copy", lambda: slave.log_end() >= master.log_end())
        pids = [master.process.pid, slave.process.pid]
        return Stage(self._conditions, master.port, pids, _flush_mode(master.port), deployment=deployment)


class JvmBroker(Broker):
    """Lives for as long as the setup allows, to keep its compiled code. It is frozen between turns."""

    _kept: tuple[Setup, Stage] | None = None

    @contextmanager
    def turn(self, setup: Setup) -> Iterator[Stage]:
        try:
            stage = self._thaw(setup) or self._start(setup)
            self._kept = setup, stage
            yield stage
            machine.await_quiet(stage.pids)
            _signal(stage, signal.SIGSTOP)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._kept = None
        super().close()

    def _launcher(self, setup: Setup) -> list[str]:
        """It starts sooner on every core, and is pinned afterwards."""
        return super()._launcher(replace(setup, all_cores=True))

    def _thaw(self, setup: Setup) -> Stage | None:
        if self._kept is None:
            return None
        earlier, stage = self._kept
        _signal(stage, signal.SIGCONT)
        if setup in (earlier, replace(earlier, flush=stage.flush)):
            return stage
        if setup.role and stage.deployment:
            master = stage.deployment.brokers[0]
            if master.call(_UPDATE_SETTINGS, f"brokerRole={setup.role}".encode()).code != 0:
                raise master.process.error("did not change its role")
            return stage
        self.close()
        return None

    def _start(self, setup: Setup) -> Stage:
        stage = super()._start(setup)
        machine.pin(_all_pids(stage), self._cores(setup))
        stage.is_jvm = True
        return stage


def _flush_mode(port: int) -> str:
    with closing(Connection(port)) as broker:
        settings = broker.call(Frame(_GET_SETTINGS, {})).body.decode()
    if not (line := re.search(r"^flushDiskType=(\w+)", settings, re.MULTILINE)):
        raise HarnessError("the broker does not report its flushDiskType")
    return line[1]


def _all_pids(stage: Stage) -> Sequence[int]:
    if stage.deployment:
        return [member.process.pid for member in stage.deployment.members]
    return [*stage.pids, stage.cluster.namesrv.process.pid] if stage.cluster else stage.pids


def _signal(stage: Stage, number: signal.Signals) -> None:
    for pid in _all_pids(stage):
        os.kill(pid, number)
