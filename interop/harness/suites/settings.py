"""What Sprocket believes of Apache's settings, against a running Apache 5: its keys, defaults and way of reading."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from .. import servers
from ..cluster import Cluster
from ..servers import Role, Server, Sprocket
from ..session import Job, Outcome, Session, Verdict, not_applicable
from ..wire import Connection, Frame

_KEYS, _READING, _PATH = _SCENARIOS = [
    "settings/every-key-is-known",
    "settings/every-difference-is-named",
    "settings/a-store-outside-ascii-is-found",
]
_GET_BROKER_CONFIG = 26
_GET_NAMESRV_CONFIG = 319

_LOOSE_LINES = {
    "fileReservedTime": "96 # hours",
    "diskMaxUsedSpaceRatio": "88%",
    "maxMessageSize": "8MB",
    "slaveReadEnable": "true ",
    "traceOn": "yes",
    "flushDiskType": "sync_flush",
    "brokerRole": "ASYNC_MASTER ",
    "brokerId": "",
}
# settings.md gives the reason for each.
_OTHER_DEFAULTS = {
    "allAckInSyncStateSet",
    "cleanFileForciblyEnable",
    "enabledAppendPropCRC",
    "haMaxTimeSlaveNotCatchup",
    "popPollingSize",
    "timerMaxDelaySec",
}
# Apache shows the port that it has worked out, and the directory as it has read it.
_NOT_COMPARED = {"haListenPort", "storePathRootDir"}


def prepare(session: Session) -> list[Job]:
    wanted = [name for name in _SCENARIOS if session.wants(name)]
    if not wanted:
        return []
    if not isinstance(session.server, Sprocket):
        return [not_applicable(name, "it takes both Sprocket and Apache") for name in wanted]
    return [Job("settings", wanted, partial(_play, servers.obtain("apache-5"), session.server, wanted))]


def _play(apache: Server, sprocket: Sprocket, wanted: list[str], directory: Path) -> Iterator[Outcome]:
    settings = {**_LOOSE_LINES, "storePathRootDir": directory / "store" / "数据"}
    with Cluster(apache, directory, settings, launcher=["env", "LC_ALL=C.UTF-8"]) as cluster:
        broker = _shown(cluster.broker_port, _GET_BROKER_CONFIG)
        namesrv = _shown(cluster.namesrv_port, _GET_NAMESRV_CONFIG)
        cluster.broker.kill()
        faults = {
            _KEYS: _unknown(sprocket, "broker", broker, directory) + _unknown(sprocket, "namesrv", namesrv, directory),
            _READING: _unnamed_differences(sprocket, _pairs(broker), directory / "broker.conf"),
            _PATH: _missed_store(sprocket, cluster.store, directory / "broker.conf"),
        }
    for name in wanted:
        yield Outcome(name, Verdict.FAILED, "\n".join(faults[name])) if faults[name] else Outcome(name, Verdict.PASSED)


def _unknown(sprocket: Sprocket, role: Role, every_key: str, directory: Path) -> list[str]:
    """Apache writes this very text over its settings file when a setting is changed at run time."""
    file = directory / f"rewritten-{role}.conf"
    file.write_text(every_key, encoding="utf-8")
    printed = _run(*sprocket.command(role, file), "-p")
    if printed.returncode != 0 or "listenPort" not in _pairs(every_key):
        return [f"the {role} does not start on Apache's own list: {printed.stderr}"]
    return [line for line in printed.stderr.splitlines() if "not a known setting" in line]


def _unnamed_differences(sprocket: Sprocket, apaches: dict[str, str], file: Path) -> list[str]:
    printed = _run(*sprocket.command("broker", file), "-p")
    ours = _pairs(printed.stdout)
    named = dict(re.findall(r'(\w+) reads as "[^"]*", but Apache takes it as "([^"]*)"', printed.stderr))
    compared = (ours.keys() & apaches.keys()) - _NOT_COMPARED
    differing = {key: apaches[key] for key in compared if ours[key] != apaches[key]}
    expected = named | {key: apaches[key] for key in _OTHER_DEFAULTS}
    return [] if differing == expected else [f"Apache differs in {differing}, and Sprocket expects {expected}"]


def _missed_store(sprocket: Sprocket, parent: Path, file: Path) -> list[str]:
    (apaches,) = parent.iterdir()
    refusal = _run(*sprocket.command("broker", file))
    escaped = "".join(letter if letter.isascii() else f"\\u{ord(letter):04X}" for letter in str(apaches))
    is_named = refusal.returncode == 1 and f"storePathRootDir={escaped}" in refusal.stderr
    return [] if is_named else [f"Apache's store is {apaches!r}, but Sprocket says {refusal.stderr}"]


def _shown(port: int, code: int) -> str:
    with closing(Connection(port)) as connection:
        return connection.call(Frame(code, {})).body.decode()


def _pairs(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
