"""The implementations that a run can be pointed at. All of them start from the same settings files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import artifacts, jvm

Role = Literal["namesrv", "broker"]

SERVER_NAMES = ("sprocket", "apache-4", "apache-5")

_MAIN_CLASSES = {
    "namesrv": "org.apache.rocketmq.namesrv.NamesrvStartup",
    "broker": "org.apache.rocketmq.broker.BrokerStartup",
}

# Apache 4.9 does not start without such a file. 5.x carries its own, and logs under the home directory.
_LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %t - %m%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""


@dataclass(frozen=True)
class Sprocket:
    binary: Path
    name: str = "sprocket"

    def command(self, role: Role, settings: Path) -> list[str]:
        return [str(self.binary), role, "-c", str(settings)]


@dataclass(frozen=True)
class Apache:
    name: str
    classpath: str
    broker_options: Sequence[str]

    def command(self, role: Role, settings: Path) -> list[str]:
        home = settings.parent / self.name
        (home / "conf").mkdir(parents=True, exist_ok=True)
        (home / "conf" / f"logback_{role}.xml").write_text(_LOGBACK)
        options = self.broker_options if role == "broker" else jvm.QUICK
        return [*jvm.java(home, self.classpath, options), _MAIN_CLASSES[role], "-c", str(settings)]


Server = Sprocket | Apache


def obtain(name: str, broker_jvm_options: Sequence[str] = jvm.QUICK) -> Server:
    """Builds or downloads one of SERVER_NAMES."""
    if name == "sprocket":
        return Sprocket(artifacts.sprocket_binary())
    return Apache(name, artifacts.server_classpath(int(name.removeprefix("apache-"))), broker_jvm_options)
