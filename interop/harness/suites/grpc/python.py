"""The scenarios in interop/grpc_python, on PyPI's `rocketmq-python-client`."""

from pathlib import Path

from ... import artifacts
from ...process import Command
from ...session import Job, Session
from ._program import Program

_PACKAGE = artifacts.ROOT / "interop" / "grpc_python"


def prepare(session: Session) -> list[Job]:
    declaration = r"^def ([a-z]\w+)\(f: Fixture\)"
    return Program("python", list(_PACKAGE.glob("*.py")), declaration, _install).jobs(session)


def interpreter() -> Path:
    """One that has the client."""
    return artifacts.python_with("grpc-python", _PACKAGE / "requirements.txt")


def _install() -> Command:
    return ["env", f"PYTHONPATH={_PACKAGE.parent}", interpreter(), "-m", _PACKAGE.name]
