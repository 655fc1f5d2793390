"""The tests in interop/go, on Apache's Go client."""

from functools import cache
from pathlib import Path

from .. import applications, artifacts
from ..process import Command, run_tool
from ..session import Job, Session

_MODULE = artifacts.ROOT / "interop" / "go"

_EXCUSES = {
    (apache, "TagOutsideAsciiSelectsItsMessages"): "Apache trusts this client's tag hashes, which are not Java's"
    for apache in (4, 5)
}


def prepare(session: Session) -> list[Job]:
    # The security suite has the servers that those need.
    found = [scenario for scenario in find("go") if scenario.source.stem not in {"access_test", "tls_test"}]
    scenarios, excused = applications.select(session, found, _EXCUSES)
    if not scenarios:
        return excused
    binary = build(session.directory, tls=False)
    return [*excused, applications.process_each("go", session, scenarios, lambda scenario: command(binary, scenario))]


def find(suite: str) -> list[applications.Scenario]:
    return applications.find(suite, _MODULE.glob("*_test.go"), r"^func Test(\w+)\(")


@cache
def build(directory: Path, *, tls: bool) -> Path:
    """With `tls`, on the later version of the client that has it."""
    binary, options = ("go-tls.test", ["-tags=tls", "-modfile=tls.mod"]) if tls else ("go.test", [])
    run_tool(["go", "test", "-c", *options, "-o", directory / binary], cwd=_MODULE)
    return directory / binary


def command(binary: Path, scenario: applications.Scenario) -> Command:
    return [binary, f"-test.run=^Test{scenario.function}$"]
