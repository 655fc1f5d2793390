"""Running commands against one cluster, and checking what they print."""

import json
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import jvm
from ...cluster import Cluster
from ...process import HarnessError, Process

_PATIENCE_SECONDS = 120


class Shell:
    """In a command, `@` stands for `name`, which no other scenario's topics and groups start with."""

    def __init__(self, binary: Path, cluster: Cluster, classpath: str, directory: Path) -> None:
        directory.mkdir()
        self.name = directory.name
        self.cluster = cluster
        self._binary = binary
        self._classpath = classpath
        self._directory = directory
        self._members: list[Process] = []

    def lines(self, line: str, stdin: str = "") -> list[Any]:
        """Each line that a command prints with `--json`. It must succeed."""
        done = self._run(line, stdin)
        if done.returncode != 0:
            raise HarnessError(f"`{line}` ended with {done.returncode}: {done.stdout}{done.stderr}")
        return [json.loads(printed) for printed in done.stdout.splitlines()]

    def run(self, line: str) -> Any:
        return self.lines(line)[0]

    def verdict(self, line: str) -> tuple[int, Any]:
        """The exit status of a command that prints its result even if it fails, and that result."""
        done = self._run(line, "")
        if not done.stdout:
            raise HarnessError(f"`{line}` ended with {done.returncode} and no result: {done.stderr}")
        return done.returncode, json.loads(done.stdout)

    def succeeds(self, line: str) -> bool:
        return self._run(line, "").returncode == 0

    def fails(self, line: str, complaint: str) -> None:
        done = self._run(line, "")
        if done.returncode != 1 or complaint not in done.stdout + done.stderr:
            raise HarnessError(
                f"`{line}` ended with {done.returncode} and no {complaint!r}: {done.stdout}{done.stderr}"
            )

    def start_java_member(self, tags: str, *options: str) -> Path:
        """Joins group `@` on topic `@`. Returns the file in which it lists what it receives."""
        home = self._directory / f"member{len(self._members)}"
        java = jvm.java(home, self._classpath, [*jvm.QUICK, "-Drocketmq.client.rebalance.waitInterval=1000", *options])
        command = [*java, "interop.Member", self.cluster.namesrv_address, self.name, self.name, tags]
        self._members.append(Process(command, home.with_suffix(".log")))
        return self._members[-1].log

    def close(self) -> None:
        for member in self._members:
            member.kill()

    def _run(self, line: str, stdin: str) -> subprocess.CompletedProcess[str]:
        words = [*shlex.split(line.replace("@", self.name)), "--json", "-n", self.cluster.namesrv_address]
        command = [str(self._binary), *words, *(() if "--timeout" in words else ("--timeout", "60s"))]
        try:
            return subprocess.run(
                command, input=stdin, capture_output=True, text=True, timeout=_PATIENCE_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise HarnessError(f"`{line}` did not end") from None


def column(items: list[Any], field: str) -> list[Any]:
    return [item[field] for item in items]


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise HarnessError(f"{what}: expected {expected!r}, found {found!r}")


def eventually(what: str, look: Callable[[], object], expected: object) -> None:
    """Apache builds its queues and indexes only after it has answered a send."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (found := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    expect(what, found, expected)
