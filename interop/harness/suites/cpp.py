"""The scenarios in interop/cpp, on the C++ client that PyPI's `rocketmq` package wraps."""

import platform
import sys

from .. import applications, artifacts
from ..process import Command
from ..session import Job, Session, not_applicable

_INTEROP = artifacts.ROOT / "interop"
_REQUIREMENTS = _INTEROP / "cpp" / "requirements.txt"

_ONE_IS_FALSE = "Apache reads this client's batch=1 as false, and stores the batch as one message"
_EXCUSES = {
    (4, "operator_rewinds_a_running_group"): "4.9 writes the new offsets in the operator's dialect, not the consumer's",
    (4, "batch_is_stored_as_consecutive_messages"): _ONE_IS_FALSE,
    (5, "batch_is_stored_as_consecutive_messages"): _ONE_IS_FALSE,
    (5, "message_out_of_its_groups_retries_becomes_a_dead_letter"): "5.x fails on a last send-back without originTopic",
}


def prepare(session: Session) -> list[Job]:
    found = applications.find("cpp", (_INTEROP / "cpp").glob("*.py"), r"^@scenario\ndef (\w+)\(")
    scenarios, excused = applications.select(session, found, _EXCUSES)
    if not scenarios:
        return excused
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return [not_applicable(scenario.name, "the client is built for x86-64 Linux") for scenario in scenarios]
    python = artifacts.python_with("cpp", _REQUIREMENTS)

    def command(scenario: applications.Scenario) -> Command:
        return ["env", f"PYTHONPATH={_INTEROP}", python, "-m", "cpp", scenario.source.stem, scenario.function]

    return [*excused, applications.process_each("cpp", session, scenarios, command)]
