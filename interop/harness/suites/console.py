"""The scenarios in interop/console, which drive Chromium and promtool against servers of their own."""

from collections.abc import Iterator
from pathlib import Path

from .. import applications, artifacts
from ..servers import Sprocket
from ..session import Job, Outcome, Session, not_applicable

_INTEROP = artifacts.ROOT / "interop"


def prepare(session: Session) -> list[Job]:
    found = applications.find("console", (_INTEROP / "console").glob("*.py"), r"^@scenario\ndef (\w+)\(")
    scenarios, _ = applications.select(session, found, {})
    server = session.server
    if not scenarios:
        return []
    if not isinstance(server, Sprocket):
        return [not_applicable(scenario.name, "Apache has no console") for scenario in scenarios]
    python = artifacts.python_with("console", _INTEROP / "console" / "requirements.txt")

    # One at a time, as each may start a browser.
    def play(directory: Path) -> Iterator[Outcome]:
        env = {"PYTHONPATH": str(_INTEROP), "SPROCKET": str(server.binary)}
        for scenario in scenarios:
            command = [str(python), "-m", "console", scenario.source.stem, scenario.function]
            yield applications.play_in_process(scenario, command, directory / scenario.topic, env)

    return [Job("console", [scenario.name for scenario in scenarios], play)]
