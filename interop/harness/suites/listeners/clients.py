"""What runs on a client's host: Apache's Java remoting client, its Python gRPC client, and Sprocket's commands."""

import itertools
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ... import artifacts, jvm
from ...deployment import Host
from ...process import Command, HarnessError
from ...servers import Sprocket
from ...wire import Json
from ..clusters.checks import becomes
from ..clusters.orders import Dialogue
from ..java import SHORT_INTERVALS

Protocol = Literal["remoting", "grpc"]
PROTOCOLS: tuple[Protocol, ...] = ("remoting", "grpc")

_COMMAND_SECONDS = 120
_numbers = itertools.count()


@dataclass(frozen=True)
class Programs:
    sprocket: Sprocket
    haproxy: Command
    classpath: str
    python: Path


@dataclass(frozen=True)
class Entrance:
    """The addresses that clients start from: name servers for remoting, and a broker for gRPC."""

    remoting: str
    grpc: str
    tls: bool = False


class Application:
    """A producer and a push consumer of one topic, each of which starts on first use."""

    def __init__(self, program: Dialogue) -> None:
        self._program = program
        self._name = f"application-{next(_numbers)}"

    def ask(self, verb: str, **arguments: object) -> Json:
        return self._program.order(f"{verb} {json.dumps({'application': self._name, **arguments})}")

    def send(self, body: str, *, undecided: bool = False) -> dict[str, str]:
        """The body is also the key. An undecided message is committed when the broker checks back."""
        return dict(self.ask("send", body=body, undecided=undecided))

    def join(self, group: str, *, fails_once: bool = False) -> None:
        self.ask("join", group=group, fails_once=fails_once)

    def bodies(self) -> list[str]:
        return [delivery["body"] for delivery in self.ask("received")]

    def await_exactly(self, bodies: Sequence[str]) -> None:
        becomes("the bodies received", sorted(bodies), lambda: sorted(self.bodies()))

    def mqadmin(self, command: str) -> str:
        return str(self.ask("mqadmin", command=command))


class Clients:
    """Leaving `cleanup` ends them. `authority` is whom the gRPC client trusts; the Java client trusts anybody."""

    def __init__(
        self, programs: Programs, host: Host, directory: Path, cleanup: ExitStack, authority: Path | None = None
    ) -> None:
        self.host = host
        self._binary = programs.sprocket.binary
        java, python = directory / "java", directory / "python"
        python.mkdir(parents=True)
        options = [*jvm.QUICK, *SHORT_INTERVALS, "-Djdk.net.hosts.file=/etc/hosts"]
        remoting = [*jvm.java(java, programs.classpath, options), "interop.RemotingClients"]
        variables = [f"HOME={python}", f"PYTHONPATH={artifacts.ROOT / 'interop'}"]
        variables += [f"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH={authority}"] if authority else []
        grpc = ["env", *variables, str(programs.python), "-m", "grpc_python.orders"]
        self._programs = {
            "remoting": cleanup.enter_context(Dialogue([*host.launcher, *remoting], java)),
            "grpc": cleanup.enter_context(Dialogue([*host.launcher, *grpc], python)),
        }

    @contextmanager
    def open(
        self, protocol: Protocol, entrance: Entrance, topic: str, access_key: str = "", secret_key: str = ""
    ) -> Iterator[Application]:
        application = Application(self._programs[protocol])
        account = {"access_key": access_key, "secret_key": secret_key}
        application.ask("open", address=getattr(entrance, protocol), topic=topic, tls=entrance.tls, **account)
        try:
            yield application
        finally:
            application.ask("close")

    def attempt(self, entrance: Entrance, line: str) -> subprocess.CompletedProcess[str]:
        """Runs one of Sprocket's commands, whose words have no spaces."""
        command = [*self.host.launcher, self._binary, *line.split(), "-n", entrance.remoting]
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise HarnessError(f"`{line}` did not end") from None

    def sprocket(self, entrance: Entrance, line: str) -> str:
        """What a command prints. It must succeed without a warning."""
        done = self.attempt(entrance, line)
        if done.returncode != 0 or done.stderr:
            raise HarnessError(f"`{line}` ended with {done.returncode}: {done.stdout}{done.stderr}")
        return done.stdout


def refusal(application: Application) -> str:
    """Why a send fails."""
    try:
        application.send("refused")
    except HarnessError as error:
        return str(error)
    raise HarnessError("a send succeeded that should have failed")
