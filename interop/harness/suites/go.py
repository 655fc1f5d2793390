"""The tests in interop/go, on Apache's Go client."""

from .. import applications, artifacts
from ..process import Command, run_tool
from ..session import Job, Session

_MODULE = artifacts.ROOT / "interop" / "go"

_EXCUSES = {
    (apache, "TagOutsideAsciiSelectsItsMessages"): "Apache trusts this client's tag hashes, which are not Java's"
    for apache in (4, 5)
}


def prepare(session: Session) -> list[Job]:
    found = applications.find("go", _MODULE.glob("*_test.go"), r"^func Test(\w+)\(")
    scenarios, excused = applications.select(session, found, _EXCUSES)
    if not scenarios:
        return excused
    binary = session.directory / "go.test"
    run_tool(["go", "test", "-c", "-o", binary], cwd=_MODULE)

    def command(scenario: applications.Scenario) -> Command:
        return [binary, f"-test.run=^Test{scenario.function}$"]

    return [*excused, applications.process_each("go", session, scenarios, command)]
