"""The yardstick, which generates every load."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.artifacts import ROOT, TARGET
from harness.process import HarnessError, run_tool

YARDSTICK = TARGET / "bench" / "yardstick"

# One measurement. The names are those that the yardstick prints, and a row may add its own.
Figures = dict[str, float]

_LONGEST_SECONDS = 150


def build_yardstick() -> None:
    YARDSTICK.parent.mkdir(parents=True, exist_ok=True)
    run_tool(["rustc", "-O", "--edition", "2024", "-o", YARDSTICK, Path("bench/yardstick/main.rs")], cwd=ROOT)


def run(mode: str, target: int | Path, pids: Sequence[int], **options: int) -> Figures:
    """`target` is a port, or for `evict` a directory."""
    arguments = [mode, str(target), ",".join(map(str, pids)), *(f"{name}={value}" for name, value in options.items())]
    limit = ["timeout", "--verbose", "--foreground", str(_LONGEST_SECONDS + options.get("secs", 0))]
    return dict(json.loads(run_tool([*limit, YARDSTICK, *arguments])))


@contextmanager
def reading_files(directory: Path) -> Iterator[None]:
    """Reads them once, past the server, with whatever time the load's core has left."""
    command = ["chrt", "--idle", "0", "cat", *map(str, sorted(directory.iterdir()))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reader:
        try:
            yield
            if reader.poll():
                raise HarnessError(f"`chrt --idle 0 cat` could not read the files in {directory}")
        finally:
            reader.kill()
