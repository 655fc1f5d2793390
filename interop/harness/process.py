"""Child processes, none of which outlives the program."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

Command = Sequence[str | Path]

# With these a child would take a name server, a proxy or JVM options from the caller's shell.
_UNINHERITED = ("NAMESRV_ADDR", "ROCKETMQ_", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")

_children: list["subprocess.Popen[str]"] = []
_starting = threading.Lock()
_exiting = threading.Event()


class HarnessError(Exception):
    """Something other than a scenario's own assertion went wrong."""


class Process:
    """A child whose output is appended to `log`. With `talks`, its standard input and output are pipes."""

    def __init__(self, command: Command, log: Path, *, talks: bool = False, env: Mapping[str, str] = {}) -> None:
        self.log = log
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(_UNINHERITED)}
        with _starting, log.open("a") as output:
            if _exiting.is_set():
                raise HarnessError("the run was interrupted")
            self._child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**inherited, **env},
                stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
                stdout=subprocess.PIPE if talks else output,
                stderr=output,
                encoding="utf-8",
                errors="replace",
            )
            _children.append(self._child)

    @property
    def pid(self) -> int:
        return self._child.pid

    def is_running(self) -> bool:
        return self._child.poll() is None

    def lines(self, seconds: float) -> Iterator[str]:
        """Standard output until it ends. The child is killed if that takes more than `seconds`."""
        assert self._child.stdout is not None
        watchdog = threading.Timer(seconds, self._child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            for line in self._child.stdout:
                yield line.rstrip("\n")
        finally:
            watchdog.cancel()

    def tell(self, line: str) -> None:
        print(line, file=self._child.stdin, flush=True)

    def wait_until(self, what: str, condition: Callable[[], bool], seconds: float = 120) -> None:
        """Polls `condition`, and gives up at once if the child exits."""
        start = time.monotonic()
        while not condition():
            if self._child.poll() is not None:
                raise self.error(f"exit status {self._child.returncode} while waiting for {what}")
            waited = time.monotonic() - start
            if waited > seconds:
                raise self.error(f"waited {seconds:.0f} s for {what}")
            time.sleep(0.001 + waited / 50)

    def stop(self, seconds: float = 60) -> None:
        """Sends SIGTERM and expects a clean exit."""
        if self._child.poll() is not None:
            raise self.error(f"exit status {self._child.returncode} before it was asked to stop")
        self._child.terminate()
        try:
            status = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error(f"still running {seconds:.0f} s after SIGTERM") from None
        # A JVM reports the signal even when its shutdown hooks have run.
        if status not in (0, 128 + signal.SIGTERM):
            raise self.error(f"exit status {status} after SIGTERM")

    def exit_status(self) -> int:
        """Waits for the child to end by itself."""
        return self._child.wait()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def error(self, problem: str) -> HarnessError:
        tail = self.log.read_text(errors="replace").splitlines()[-10:]
        return HarnessError("\n".join([f"{self.log.stem}: {problem}", *tail]))


def run_tool(command: Command, cwd: Path | None = None) -> str:
    """Runs a build tool to its end and returns its standard output."""
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise HarnessError(f"{command[0]} is not installed; CONTRIBUTING.md lists what is needed") from None
    if done.returncode != 0:
        raise HarnessError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def kill_children() -> None:
    """Ends every child and refuses new ones, which also frees the threads that wait on them."""
    with _starting:
        _exiting.set()
    for child in _children:
        child.kill()
        child.wait()


def run_program(main: Callable[[], int]) -> NoReturn:
    """Exits with `main`'s status, leaving no child behind however it ends."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except HarnessError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
    finally:
        kill_children()
