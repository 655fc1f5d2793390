"""Expectations, some of which wait, and the comparison of two replicas' logs."""

import time
from collections.abc import Callable
from typing import TypeVar

from ...deployment import Broker
from ...process import HarnessError

# Only a failing scenario waits this long. Apache 5's slave asks for its master's topics once a minute.
_PATIENCE_SECONDS = 100

T = TypeVar("T")


def expect(holds: object, promise: str) -> None:
    if not holds:
        raise HarnessError(f"expected that {promise}")


def expect_equal(what: str, expected: T, actual: T) -> None:
    if actual != expected:
        raise HarnessError(f"{what}: expected {expected!r:.400}, got {actual!r:.400}")


def eventually(attempt: Callable[[], T]) -> T:
    """Repeats an attempt until it raises nothing."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except (HarnessError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def soon(promise: str, holds: Callable[[], object]) -> None:
    eventually(lambda: expect(holds(), promise))


def becomes(what: str, expected: T, actual: Callable[[], T]) -> None:
    eventually(lambda: expect_equal(what, expected, actual()))


def await_copy(master: Broker, slave: Broker) -> int:
    """Waits until the slave has all that the master has now, and returns how much that is."""
    end = master.log_end()
    soon(f"{slave} reaches offset {end} of {master}", lambda: slave.log_end() >= end)
    return end


def expect_equal_logs(master: Broker, slave: Broker, files_at_least: int = 1) -> None:
    """Byte for byte from offset 0, the padding at the end of each file included."""
    end = await_copy(master, slave)
    expect(slave.log_end() <= master.log_end(), f"{slave} has nothing that {master} lacks")
    files = sorted(file for file in (master.store / "commitlog").iterdir() if int(file.name) < end)
    expect(len(files) >= files_at_least, f"{master} has {files_at_least} log files or more, not {len(files)}")
    for file in files:
        start = int(file.name)
        with file.open("rb") as original, (slave.store / "commitlog" / file.name).open("rb") as copy:
            ours, theirs = original.read(end - start), copy.read(end - start)
        if ours != theirs:
            same = next(
                (n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), len(theirs)
            )
            raise HarnessError(f"the logs of {master} and {slave} differ at offset {start + same}")
