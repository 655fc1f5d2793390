"""The command line of `bench/run`."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness import artifacts, network, servers
from harness.process import HarnessError, run_tool

from . import balloon, chart, load, machine, scaling, scaling_tables, tables
from .contenders import FLOOR, SPROCKET, Broker, Contender, Floor, JvmBroker
from .results import Results
from .scaling import ALL_CORES, ALL_ROWS, PROFILED
from .stage import Conditions

_SERVERS = (*servers.SERVER_NAMES, FLOOR)
_STORES = artifacts.TARGET / "bench"
_PAGE = artifacts.ROOT / "docs" / "performance.md"
_START, _END = "<!-- Written by `bench/run --publish`: {}. -->\n", "<!-- End of what it writes. -->\n"

# A fixed heap with room to spare.
_APACHE_HEAP = ("-Xms2g", "-Xmx2g", "-Xmn1g")
# It sizes its pools and picks its collector for the cores that it is measured on.
_ON_ONE_CORE = "-XX:ActiveProcessorCount=1"


def main() -> int:
    options = _parse_arguments()
    if options.publish:
        _publish(Results.read(options.results))
        return 0
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        raise HarnessError("the benchmark needs Linux and two cores, one for the server and one for the load")
    options.directory.mkdir(parents=True, exist_ok=True)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    is_addition = options.rows and options.results.exists()
    results = Results.read(options.results) if is_addition else Results(machine.describe(), scaling.CORES)
    rows = _chosen_rows(options.rows, results)
    load.build_yardstick()
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.directory))).resolve()
        conditions = _conditions(directory, options)
        names = [name for server in options.servers for name in _variants(server)]
        names = [name for name in names if any(ALL_ROWS[row].rounds_of(name, 1) for row in rows)]
        contenders = [cleanup.enter_context(closing(_contender(name, conditions))) for name in names]
        if not network.isolate() and any(isinstance(contender, JvmBroker) for contender in contenders):
            print("warning: without a network namespace, Apache listens on every interface", file=sys.stderr)
        os.sched_setaffinity(0, {conditions.load_core})
        run = _Run(contenders, conditions.rounds, results, options.results, options.minutes)
        for done, row in enumerate(rows, 1):
            run.take_turns(row, nullcontext if options.quick else balloon.held_off)
            for contender in contenders:
                if not any(ALL_ROWS[later].rounds_of(contender.name, 1) for later in rows[done:]):
                    contender.close()
    reports = (tables.report(results), scaling_tables.report(results), "### Targets", tables.scoreboard(results))
    print(*filter(None, reports), sep="\n\n")
    if unfinished := [row for row in rows if row in results.failures]:
        print(f"\nTo measure the unfinished rows again: bench/run --rows {' '.join(unfinished)}", file=sys.stderr)
    return 1 if unfinished else 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description="Measures servers side by side, on one core and on all."
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ALL_ROWS, help="replace these in the results; default: start anew, all but pull-*")
    add("--servers", nargs="+", choices=_SERVERS, default=_SERVERS, help="default: all")
    add("--rounds", type=_positive, default=5, help="measurements per row and server; default: 5")
    add("--seconds", type=_positive, default=2, help="length of one measurement; default: 2")
    add("--jit-seconds", type=_positive, default=40, help="load that warms a new JVM; default: 40")
    add("--minutes", type=_positive, default=60, help="after which no turn begins; default: 60")
    add("--quick", action="store_true", help="only try that the rows work; the figures mean nothing")
    add("--directory", type=Path, default=_STORES, help="where stores go; default: target/bench")
    add("--results", type=Path, default=_STORES / "results.json", help="default: target/bench/results.json")
    add("--publish", action="store_true", help="measure nothing, and write the results into docs/performance.md")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _chosen_rows(named: Sequence[str] | None, results: Results) -> list[str]:
    if not named:
        return [name for name, row in ALL_ROWS.items() if row.is_default]
    needed = {need for name in named for need in ALL_ROWS[name].needs if not results.samples.get(need)}
    return [name for name in ALL_ROWS if name in named or name in needed]


def _conditions(directory: Path, options: argparse.Namespace) -> Conditions:
    cores = sorted(os.sched_getaffinity(0))
    if options.quick:
        return Conditions(directory, cores, rounds=1, seconds=1, jit_seconds=2, scale=0.05)
    return Conditions(directory, cores, options.rounds, options.seconds, options.jit_seconds, scale=1)


def _variants(server: str) -> list[str]:
    if server == SPROCKET:
        # The profiled one comes first, because its build takes the place of the usual binary.
        return [PROFILED, SPROCKET, *map(scaling.with_threads, scaling.THREAD_COUNTS)]
    return [FLOOR] if server == FLOOR else [server, server + ALL_CORES]


def _contender(name: str, conditions: Conditions) -> Contender:
    if name == FLOOR:
        return Floor(name, conditions)
    if name == PROFILED:
        return Broker(servers.Sprocket(_profiled_binary(), name), conditions)
    if name.startswith(SPROCKET):
        return Broker(servers.Sprocket(_usual_binary(), name), conditions, scaling.threads_of(name))
    options = _APACHE_HEAP if name.endswith(ALL_CORES) else (*_APACHE_HEAP, _ON_ONE_CORE)
    return JvmBroker(replace(servers.obtain(name.removesuffix(ALL_CORES), options), name=name), conditions)


@cache
def _usual_binary() -> Path:
    return artifacts.sprocket_binary()


def _profiled_binary() -> Path:
    if named := artifacts.named_binary("SPROCKET_PROFILED"):
        return named
    print("building Sprocket with the feature lock-profile", file=sys.stderr)
    run_tool(["cargo", "build", "--release", "--features", "sprocket-mq/lock-profile"], cwd=artifacts.ROOT)
    return Path(shutil.copy(artifacts.TARGET / "release" / "sprocket", _STORES / "sprocket-profiled"))


class _Run:
    def __init__(
        self, contenders: Sequence[Contender], rounds: int, results: Results, file: Path, minutes: int
    ) -> None:
        self._contenders = contenders
        self._rounds = rounds
        self._results = results
        self._file = file
        self._most_seconds = 60 * minutes
        self._began = time.monotonic()

    def take_turns(self, row: str, around_a_round: Callable[[], AbstractContextManager[None]]) -> None:
        """Interleaves the contenders, so that a slow spell of the machine falls on all of them."""
        self._results.samples[row], self._results.flush_modes[row] = {}, {}
        self._results.failures.pop(row, None)
        for number in range(self._rounds):
            failed = self._results.failures.get(row, {})
            taking_part = [
                each for each in self._contenders if number < ALL_ROWS[row].rounds_of(each.name, self._rounds)
            ]
            with around_a_round() if taking_part else nullcontext():
                for contender in (each for each in taking_part if each.name not in failed):
                    outcome = self._turn(row, contender)
                    self._results.save(self._file)
                    print(f"{self._elapsed():5.0f} s  {row:9} {contender.name:8}  {outcome}", file=sys.stderr)

    def _turn(self, row: str, contender: Contender) -> str:
        try:
            if self._elapsed() > self._most_seconds:
                raise HarnessError("the run's --minutes are over")
            with contender.turn(ALL_ROWS[row].setup) as stage:
                self._results.flush_modes[row][contender.name] = stage.flush
                figures = ALL_ROWS[row].measure(stage, self._results)
                self._results.samples[row].setdefault(contender.name, []).append(figures)
        # Whatever goes wrong in one turn, the others are still worth having.
        except Exception as error:
            self._results.failures.setdefault(row, {})[contender.name] = repr(error)
            return f"FAILED: {error}"
        return " ".join([stage.flush, *(f"{name}={value:g}" for name, value in list(figures.items())[:8])])

    def _elapsed(self) -> float:
        return time.monotonic() - self._began


def _publish(results: Results) -> None:
    """Leaves a part of the page as it is if the results have none of its rows."""
    if report := tables.report(results):
        picture = _PAGE.with_suffix(".svg")
        picture.write_text(chart.draw(results))
        _replace_part("one core", f"![Messages a second on one core]({picture.name})\n\n{report}")
    if report := scaling_tables.report(results):
        _replace_part("every core", report)


def _replace_part(name: str, text: str) -> None:
    before, start, rest = _PAGE.read_text().partition(_START.format(name))
    _, end, after = rest.partition(_END)
    if not (start and end):
        raise HarnessError(f"{_PAGE} lacks the lines {_START.format(name).strip()} and {_END.strip()}; put them back")
    _PAGE.write_text(f"{before}{start}\n{text}\n\n{end}{after}")
