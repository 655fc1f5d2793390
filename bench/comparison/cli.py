"""The command line of `bench/run`."""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from harness import artifacts, network, servers
from harness.process import HarnessError

from . import load, tables
from .contenders import FLOOR, Broker, Conditions, Contender, Floor, JvmBroker
from .load import ROWS, Row, Sample
from .pairs import JvmPair, Pair

_SERVERS = (*servers.SERVER_NAMES, FLOOR)

# A fixed heap with room to spare. On one core the JVM picks the serial collector itself.
_APACHE_BROKER_JVM = ("-Xms2g", "-Xmx2g", "-Xmn1g")


def main() -> int:
    options = _parse_arguments()
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        raise HarnessError("the benchmark needs Linux and two cores, one for the server and one for the load")
    server_core, *_, load_core = sorted(os.sched_getaffinity(0))
    load.build_yardstick()
    options.directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.directory))).resolve()
        conditions = Conditions(directory, server_core, options.seconds, options.jit_seconds)
        contenders = [
            cleanup.enter_context(closing(contender))
            for name in options.servers
            for contender in _contenders(name, conditions)
        ]
        if not network.isolate() and any(isinstance(contender, JvmBroker) for contender in contenders):
            print("warning: without a network namespace, Apache listens on every interface", file=sys.stderr)
        os.sched_setaffinity(0, {load_core})

        versions = ", ".join(f"apache-{number} is {version}" for number, version in artifacts.SERVER_VERSIONS.items())
        print(f"Medians of {options.rounds} x {options.seconds} s. ", end="")
        print(f"Servers on core {server_core}, load on core {load_core}; {versions}.\n", flush=True)
        for name, row in ROWS.items():
            if name in options.rows and (samples := _take_turns(row, contenders, options.rounds)):
                print(tables.of_load(row, samples), flush=True)
        if starts := {contender.name: contender.starts for contender in contenders if contender.starts}:
            print(tables.of_starts(starts))
    return 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measures servers side by side, on one core each.")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    parser.add_argument("--servers", nargs="+", choices=_SERVERS, default=_SERVERS, help="default: all")
    parser.add_argument("--rounds", type=_positive, default=3, help="measurements per row and server; default: 3")
    parser.add_argument("--seconds", type=_positive, default=2, help="length of one measurement; default: 2")
    parser.add_argument("--jit-seconds", type=_positive, default=30, help="load that warms a new JVM; default: 30")
    stores = artifacts.TARGET / "bench"
    parser.add_argument("--directory", type=Path, default=stores, help="where stores go; default: target/bench")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _contenders(name: str, conditions: Conditions) -> list[Contender]:
    if name == FLOOR:
        return [Floor(name, conditions)]
    server = servers.obtain(name, _APACHE_BROKER_JVM)
    if isinstance(server, servers.Apache):
        return [JvmBroker(server, conditions), JvmPair(server, conditions)]
    return [Broker(server, conditions), Pair(server, conditions)]


def _take_turns(row: Row, contenders: Sequence[Contender], rounds: int) -> dict[str, list[Sample]]:
    """Interleaves the contenders, so that a slow spell of the machine falls on all of them."""
    samples = defaultdict(list)
    for _ in range(rounds):
        for contender in contenders:
            if sample := contender.measure(row):
                samples[contender.name].append(sample)
    return samples
