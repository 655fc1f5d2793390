"""The command line of `bench/run`."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from harness import artifacts, network, servers
from harness.process import HarnessError

from . import balloon, chart, load, machine, tables
from .contenders import FLOOR, Broker, Contender, Floor, JvmBroker
from .results import Results
from .rows import ROWS
from .stage import Conditions

_SERVERS = (*servers.SERVER_NAMES, FLOOR)
_STORES = artifacts.TARGET / "bench"
_PAGE = artifacts.ROOT / "docs" / "performance.md"
_START, _END = "<!-- Written by `bench/run --publish`. -->\n", "<!-- End of what it writes. -->\n"

# A fixed heap with room to spare. It sizes its pools and picks its collector for the one core that it is measured on.
_APACHE_BROKER_JVM = ("-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:ActiveProcessorCount=1")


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
    results = Results.read(options.results) if is_addition else Results(machine.describe())
    rows = _chosen_rows(options.rows, results)
    load.build_yardstick()
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.directory))).resolve()
        conditions = _conditions(directory, options)
        contenders = [cleanup.enter_context(closing(_contender(name, conditions))) for name in options.servers]
        if not network.isolate() and any(isinstance(contender, JvmBroker) for contender in contenders):
            print("warning: without a network namespace, Apache listens on every interface", file=sys.stderr)
        os.sched_setaffinity(0, {conditions.load_core})
        if not options.quick:
            cleanup.enter_context(balloon.held_off())
        run = _Run(contenders, conditions.rounds, results, options.results, options.minutes)
        for row in rows:
            run.take_turns(row)
    print(tables.report(results), "### Targets", tables.scoreboard(results), sep="\n\n")
    if unfinished := [row for row in rows if row in results.failures]:
        print(f"\nTo measure the unfinished rows again: bench/run --rows {' '.join(unfinished)}", file=sys.stderr)
    return 1 if unfinished else 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measures servers side by side, on one core each.")
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, help="replace these in the results; default: start anew, all but pull-*")
    add("--servers", nargs="+", choices=_SERVERS, default=_SERVERS, help="default: all")
    add("--rounds", type=_positive, default=5, help="measurements per row and server; default: 5")
    add("--seconds", type=_positive, default=2, help="length of one measurement; default: 2")
    add("--jit-seconds", type=_positive, default=40, help="load that warms a new JVM; default: 40")
    add("--minutes", type=_positive, default=45, help="after which no turn begins; default: 45")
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
        return [name for name, row in ROWS.items() if row.is_default]
    needed = {need for name in named for need in ROWS[name].needs if not results.samples.get(need)}
    return [name for name in ROWS if name in named or name in needed]


def _conditions(directory: Path, options: argparse.Namespace) -> Conditions:
    server_core, *_, load_core = sorted(os.sched_getaffinity(0))
    if options.quick:
        return Conditions(directory, server_core, load_core, rounds=1, seconds=1, jit_seconds=2, scale=0.05)
    return Conditions(directory, server_core, load_core, options.rounds, options.seconds, options.jit_seconds, scale=1)


def _contender(name: str, conditions: Conditions) -> Contender:
    if name == FLOOR:
        return Floor(name, conditions)
    server = servers.obtain(name, _APACHE_BROKER_JVM)
    return JvmBroker(server, conditions) if isinstance(server, servers.Apache) else Broker(server, conditions)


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

    def take_turns(self, row: str) -> None:
        """Interleaves the contenders, so that a slow spell of the machine falls on all of them."""
        self._results.samples[row], self._results.flush_modes[row] = {}, {}
        self._results.failures.pop(row, None)
        for number in range(self._rounds):
            for contender in self._contenders:
                has_failed = contender.name in self._results.failures.get(row, {})
                if number < ROWS[row].rounds_of(contender.name, self._rounds) and not has_failed:
                    outcome = self._turn(row, contender)
                    self._results.save(self._file)
                    print(f"{self._elapsed():5.0f} s  {row:9} {contender.name:8}  {outcome}", file=sys.stderr)

    def _turn(self, row: str, contender: Contender) -> str:
        try:
            if self._elapsed() > self._most_seconds:
                raise HarnessError("the run's --minutes are over")
            with contender.turn(ROWS[row].setup) as stage:
                self._results.flush_modes[row][contender.name] = stage.flush
                figures = ROWS[row].measure(stage, self._results)
                self._results.samples[row].setdefault(contender.name, []).append(figures)
        # Whatever goes wrong in one turn, the others are still worth having.
        except Exception as error:
            self._results.failures.setdefault(row, {})[contender.name] = repr(error)
            return f"FAILED: {error}"
        return " ".join([stage.flush, *(f"{name}={value:g}" for name, value in list(figures.items())[:8])])

    def _elapsed(self) -> float:
        return time.monotonic() - self._began


def _publish(results: Results) -> None:
    before, start, rest = _PAGE.read_text().partition(_START)
    _, end, after = rest.partition(_END)
    if not (start and end):
        raise HarnessError(f"{_PAGE} lacks the lines {_START.strip()} and {_END.strip()}; put them back")
    picture = _PAGE.with_suffix(".svg")
    picture.write_text(chart.draw(results))
    shown = f"![Messages a second on one core]({picture.name})"
    _PAGE.write_text(f"{before}{start}\n{shown}\n\n{tables.report(results)}\n\n{end}{after}")
