"""The harness's end of Orders.java."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from ... import jvm
from ...process import Command, HarnessError, Process
from ...wire import Json

_SECONDS = 3600
_OPTIONS = (*jvm.QUICK, "-Drocketmq.client.rebalance.waitInterval=1000")


class Dialogue:
    """A program that takes orders until its `with` block is left."""

    def __init__(self, command: Command, directory: Path) -> None:
        self._process = Process(command, directory / "client.log", talks=True)
        self.pid = self._process.pid
        self._replies = self._process.lines(_SECONDS)
        self.greeting = self._result("start")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def order(self, line: str) -> Json:
        self._process.tell(line)
        return self._result(line)

    def _result(self, order: str) -> Json:
        if (line := next(self._replies, None)) is None:
            raise self._process.error(f"ended during `{order}`")
        reply = json.loads(line)
        if "failure" in reply:
            raise HarnessError(f"`{order}` failed: {reply['failure']}")
        return reply["result"]


class Orders(Dialogue):
    """With a Java program. `program` is its class and arguments."""

    def __init__(
        self, directory: Path, classpath: str, program: Sequence[str], options: Sequence[str] = _OPTIONS
    ) -> None:
        super().__init__([*jvm.java(directory / "client", classpath, options), *program], directory)
