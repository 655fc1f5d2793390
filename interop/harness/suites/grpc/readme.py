"""The README's first Python program, run as a reader would run it beside `sprocket serve`."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ... import artifacts
from ...network import free_port
from ...process import HarnessError, Process
from ...servers import Sprocket
from ...session import Job, Outcome, Session, Verdict, not_applicable
from .python import interpreter

_NAME = "grpc/readme"
_SECONDS = 60


def prepare(session: Session) -> list[Job]:
    if not session.wants(_NAME):
        return []
    if not isinstance(session.server, Sprocket):
        return [not_applicable(_NAME, "Apache has no `serve`")]
    return [Job("grpc-readme", [_NAME], partial(_play, session.server, interpreter()))]


def _play(sprocket: Sprocket, python: Path, directory: Path) -> Iterator[Outcome]:
    port = free_port()
    program, body = _example(port)
    (directory / "example.py").write_text(program)
    command = [str(sprocket.binary), "serve", "--port", "0", "--broker-port", "0", "--grpc-port", str(port)]
    server = Process(command, directory / "serve.log", talks=True)
    try:
        if not next(server.lines(_SECONDS), "").startswith("sprocket is ready"):
            raise server.error("printed no ready line")
        # The first run finds neither topic nor group, and the second finds both.
        for run in ("first", "second"):
            client = Process([python, "example.py"], directory / f"{run}.log", talks=True, env={"HOME": str(directory)})
            printed, status = list(client.lines(_SECONDS)), client.exit_status()
            if (printed, status, client.log.read_text()) != ([body], 0, ""):
                raise client.error(f"printed {printed} and exited with {status}; expected {body!r} and no complaint")
        server.stop()
    finally:
        server.kill()
    yield Outcome(_NAME, Verdict.PASSED)


def _example(port: int) -> tuple[str, str]:
    """The program with this port in place of 8081, and the body that it sends."""
    readme = (artifacts.ROOT / "README.md").read_text(encoding="utf-8")
    block = re.search(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)
    program, addresses = re.subn(r"(localhost|127\.0\.0\.1):8081\b", rf"\1:{port}", block[1] if block else "")
    body = re.search(r'\bb"([^"]+)"', program)
    if addresses != 1 or not body:
        raise HarnessError("README.md needs a Python block with one local address of port 8081, and a body in bytes")
    return program, body[1]
