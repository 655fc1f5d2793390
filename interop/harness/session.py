"""What a suite is given, and what it hands back."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TypeVar, cast

from .cluster import Cluster
from .process import HarnessError
from .servers import Server

_Shared = TypeVar("_Shared")

# Every optional feature on, and every wait short. Scenarios rely on these values.
BROKER_SETTINGS = {
    "enablePropertyFilter": "true",
    "traceTopicEnable": "true",
    "recallMessageEnable": "true",
    "messageDelayLevel": "1s 3s 1s 2s",
    "transactionTimeOut": 3000,
    "transactionCheckInterval": 2000,
    "transactionCheckMax": 3,
    # Apache 5 notes decisions in batches, and checks a decided transaction again if its batch is still open.
    "transactionOpBatchInterval": 100,
    "mappedFileSizeCommitLog": 64 << 20,
    # On a busy machine Apache would otherwise refuse any send that has queued for 200 ms.
    "brokerFastFailureEnable": "false",
    "osPageCacheBusyTimeOutMills": 30_000,
}


class Verdict(Enum):
    PASSED = "ok"
    FAILED = "FAILED"
    NOT_APPLICABLE = "n/a"


@dataclass(frozen=True)
class Outcome:
    scenario: str
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Job:
    """Scenarios that are played together. `play` gets an empty directory; a scenario it does not report has failed."""

    name: str
    scenarios: Sequence[str]
    play: Callable[[Path], Iterable[Outcome]]


def not_applicable(scenario: str, reason: str) -> Job:
    return Job(scenario, [scenario], lambda _: [Outcome(scenario, Verdict.NOT_APPLICABLE, reason)])


class Session:
    """One run of `interop/run`."""

    def __init__(self, server: Server, clients: Sequence[int], filters: Sequence[str], directory: Path) -> None:
        self.server = server
        self.clients = clients
        self.directory = directory
        self._filters = filters
        self._cleanup = ExitStack()
        self._starting = threading.Lock()
        self._shared: dict[str, object] = {}

    def wants(self, scenario: str) -> bool:
        return not self._filters or any(part in scenario for part in self._filters)

    def shared_cluster(self) -> Cluster:
        """The cluster for scenarios that keep to their own topics and groups. It starts on first use."""
        return self.shared("shared", lambda directory: Cluster(self.server, directory, BROKER_SETTINGS))

    def shared(self, name: str, start: Callable[[Path], AbstractContextManager[_Shared]]) -> _Shared:
        """Servers for all jobs of the run. The first to ask for `name` starts them, in a directory of that name."""
        with self._starting:
            if name not in self._shared:
                try:
                    self._shared[name] = self._cleanup.enter_context(start(self.directory / name))
                except HarnessError as error:
                    self._shared[name] = error
            if isinstance(started := self._shared[name], HarnessError):
                raise started
            return cast(_Shared, started)

    def close(self) -> None:
        self._cleanup.close()
