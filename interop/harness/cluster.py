"""A name server and a broker that can be stopped, killed and started again on the same store and ports."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from .network import LOOPBACK, ask, free_port, listens
from .process import Command, Process, run_tool
from .servers import Role, Server, Sprocket

_GET_RUNTIME_INFO = 28
_GET_MAX_OFFSET = 30
_GET_ROUTE = 105
_DEFAULT_TOPIC = "TBW102"


class Node:
    """One role's settings file, and the process that runs on it."""

    def __init__(self, role: Role, directory: Path, settings: Mapping[str, object], launcher: Command) -> None:
        self._role = role
        self._launcher = launcher
        self._settings = directory / f"{role}.conf"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._process: Process | None = None
        self.environment: Mapping[str, str] = {}

    @property
    def process(self) -> Process:
        assert self._process is not None, f"the {self._role} is not running"
        return self._process

    def launch(self, server: Server) -> None:
        assert self._process is None, f"the {self._role} is already running"
        command = [*self._launcher, *server.command(self._role, self._settings)]
        self._process = Process(command, self._settings.with_suffix(".log"), env=self.environment)

    def stop(self) -> None:
        self.process.stop()
        self._process = None

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
        self._process = None


class Cluster:
    """Running inside a `with` block. Leaving it kills both nodes and deletes the store, but not the logs.

    `settings` are added to broker.conf, and `launcher` is put before each command, as `taskset` would be.
    """

    def __init__(
        self,
        server: Server,
        directory: Path,
        settings: Mapping[str, object] = {},
        *,
        broker_host: str = LOOPBACK,
        launcher: Command = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.server = server
        self.store = directory / "store"
        self.broker_host = broker_host
        self.broker_port = free_port()
        self.namesrv_port = free_port()
        self.namesrv_address = f"{LOOPBACK}:{self.namesrv_port}"
        namesrv = {"listenPort": self.namesrv_port, "bindAddress": LOOPBACK, "kvConfigPath": directory / "kv.json"}
        broker = {
            "brokerClusterName": "DefaultCluster",
            "brokerName": "broker-a",
            "listenPort": self.broker_port,
            "bindAddress": broker_host,
            "brokerIP1": broker_host,
            "brokerIP2": broker_host,
            "namesrvAddr": self.namesrv_address,
            "storePathRootDir": self.store,
            **settings,
        }
        self.namesrv = Node("namesrv", directory, namesrv, launcher)
        self.broker = Node("broker", directory, broker, launcher)

    def __enter__(self) -> Self:
        try:
            self.start_namesrv()
            self.start_broker()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.broker.kill()
        self.namesrv.kill()
        shutil.rmtree(self.store, ignore_errors=True)

    def start_namesrv(self) -> None:
        self.namesrv.launch(self.server)
        self.namesrv.process.wait_until("its port to open", lambda: listens(LOOPBACK, self.namesrv_port))

    def start_broker(self, server: Server | None = None) -> None:
        """Returns once the broker serves and has a route. Another `server` takes the store over."""
        self.broker.launch(server or self.server)
        self.broker.process.wait_until("a route to it", self._is_ready)

    def await_figures(self) -> None:
        """Apache 4.9 fails the request for them until it has taken its first sample."""
        self.broker.process.wait_until(
            "its figures", lambda: ask(self.broker_host, self.broker_port, _GET_RUNTIME_INFO) is not None
        )

    def back_up(self) -> None:
        """Copies a stopped broker's store, for `restore`."""
        run_tool(["cp", "--archive", "--sparse=always", self.store, self.store.with_suffix(".backup")])

    def restore(self) -> None:
        shutil.rmtree(self.store)
        self.store.with_suffix(".backup").rename(self.store)

    def _is_ready(self) -> bool:
        # The route alone may be left over from before a restart.
        return (
            ask(LOOPBACK, self.namesrv_port, _GET_ROUTE, topic=_DEFAULT_TOPIC) is not None
            and ask(self.broker_host, self.broker_port, _GET_MAX_OFFSET, topic=_DEFAULT_TOPIC, queueId="0") is not None
        )


@contextmanager
def serve(sprocket: Sprocket, directory: Path) -> Iterator[str]:
    """Runs `sprocket serve` and yields its name server's address. It must print its ready line and no other."""
    command = [str(sprocket.binary), "serve", "--ephemeral", "--port", "0", "--broker-port", "0"]
    process = Process(command, directory / "serve.log", talks=True)
    try:
        output = process.lines(seconds=300)
        line = next(output, "")
        address = r"127\.0\.0\.1:\d+"
        roles = f"name server ({address}), broker {address}, console http://{address}"
        ready = re.fullmatch(f"sprocket is ready: {roles}", line)
        if not ready:
            raise process.error(f"printed {line!r} in place of the ready line")
        yield ready[1]
        process.stop()
        if more := list(output):
            raise process.error(f"printed {more!r} after the ready line")
    finally:
        process.kill()
