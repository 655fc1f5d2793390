"""Assertions, some of which wait."""

import time
from collections.abc import Callable

# How long anything may take. Only a failing scenario waits this long.
PATIENCE_SECONDS = 60


def equal(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise AssertionError(f"{what}: expected {expected!r:.400}, got {actual!r:.400}")


def becomes(what: str, expected: object, actual: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (last := actual()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    equal(what, expected, last)


def waited_at_least(what: str, least: float, actual: float) -> None:
    # The broker counts in whole milliseconds.
    if actual < least - 0.001:
        raise AssertionError(f"{what} came after {actual:.3f} s, before its {least} s were over")
