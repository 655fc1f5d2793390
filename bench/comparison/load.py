"""The yardstick, which generates every load."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.artifacts import ROOT, TARGET
from harness.network import LOOPBACK
from harness.process import HarnessError, run_tool

YARDSTICK = TARGET / "bench" / "yardstick"

# One measurement. The names are those that the yardstick prints, and a row may add its own.
Figures = dict[str, float]

_LONGEST_SECONDS = 150
_SUMMED = ("per_s", "errors", "load_cores", "pulled_mb_s", "pulls_per_s")
_HANDSHAKERS = 64


def build_yardstick() -> None:
    YARDSTICK.parent.mkdir(parents=True, exist_ok=True)
    run_tool(["rustc", "-O", "--edition", "2024", "-o", YARDSTICK, Path("bench/yardstick/main.rs")], cwd=ROOT)


def run(mode: str, target: int | Path, pids: Sequence[int], **options: int) -> Figures:
    """`target` is a port, or for `evict` a directory."""
    arguments = [mode, str(target), ",".join(map(str, pids)), *(f"{name}={value}" for name, value in options.items())]
    limit = ["timeout", "--verbose", "--foreground", str(_LONGEST_SECONDS + options.get("secs", 0))]
    return dict(json.loads(run_tool([*limit, YARDSTICK, *arguments])))


def run_on(cores: Sequence[int], mode: str, port: int, pids: Sequence[int], **options: int) -> Figures:
    """One generator for every two of these cores, each with the whole load. Latencies are the worst one's."""

    def generate(_: int) -> Figures:
        # It is this thread's, and its child inherits it.
        os.sched_setaffinity(0, cores)
        return run(mode, port, pids, **options)

    with ThreadPoolExecutor(len(cores) // 2) as pool:
        each = list(pool.map(generate, range(len(cores) // 2)))
    figures = {name: (sum if name in _SUMMED else max)(one[name] for one in each) for name in each[0]}
    return figures | {"cpu_us": 1e6 * figures["server_cores"] / max(1, figures["per_s"])}


@dataclass
class Handshakes:
    # Known once the flood is over.
    per_second: float = 0


@contextmanager
def handshaking(port: int) -> Iterator[Handshakes]:
    """Opens one TLS connection after another, several at once, with whatever time the load's core has left."""
    client = ["openssl", "s_time", "-connect", f"{LOOPBACK}:{port}", "-new", "-time", str(_LONGEST_SECONDS)]
    client += ["-no-CAfile", "-no-CApath", "-no-CAstore"]
    command, handshakes, began = ["chrt", "--idle", "0", *client], Handshakes(), time.monotonic()
    with ExitStack() as running:
        clients = [
            running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)) for _ in range(_HANDSHAKERS)
        ]
        try:
            yield handshakes
            if any(client.poll() is not None for client in clients):
                raise HarnessError("`openssl s_time` could not connect")
        finally:
            for each in clients:
                each.kill()
        # It prints a star for each.
        count = sum(len(re.findall(rb"\*", each.communicate()[0])) for each in clients)
        handshakes.per_second = count / (time.monotonic() - began)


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
