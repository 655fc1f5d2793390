"""The command line of `interop/run`."""

import argparse
import shutil
import sys
import tempfile
import textwrap
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from . import artifacts, network, servers, suites
from .process import HarnessError, kill_children
from .session import Job, Outcome, Session, Verdict

_JOBS_AT_ONCE = 3


class Report:
    """Prints outcomes as they arrive, and counts them."""

    def __init__(self) -> None:
        self.counts: Counter[Verdict] = Counter()
        self._printing = threading.Lock()

    def add(self, outcome: Outcome) -> None:
        line = f"{outcome.verdict.value:<6} {outcome.scenario}"
        if outcome.verdict is Verdict.FAILED:
            line += "\n" + textwrap.indent(outcome.detail, " " * 9)
        elif outcome.detail:
            line += f" ({outcome.detail})"
        with self._printing:
            self.counts[outcome.verdict] += 1
            print(line, flush=True)


def main() -> int:
    options = _parse_arguments()
    server = servers.obtain(options.server)
    clients = [options.client] if options.client else list(artifacts.CLIENT_VERSIONS)
    directory = Path(tempfile.mkdtemp(prefix="sprocket-interop-"))
    report = Report()
    try:
        with closing(Session(server, clients, options.filters, directory)) as session:
            jobs = suites.prepare_all(session)
            if not jobs:
                raise HarnessError(f"no scenario's name contains {' or '.join(options.filters)}")
            if options.list:
                print("\n".join(sorted(scenario for job in jobs for scenario in job.scenarios)))
                return 0
            if not network.isolate() and isinstance(server, servers.Apache):
                print("warning: without a network namespace, Apache listens on every interface", file=sys.stderr)
            _play_all(jobs, directory, report)
    finally:
        if report.counts[Verdict.FAILED]:
            print(f"logs are kept in {directory}")
        else:
            shutil.rmtree(directory)
    print(f"{report.counts[Verdict.PASSED]} passed, {report.counts[Verdict.FAILED]} failed")
    return 1 if report.counts[Verdict.FAILED] else 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="interop/run", description="Runs Apache's clients against a server.")
    parser.add_argument("--server", choices=servers.SERVER_NAMES, default="sprocket", help="default: sprocket")
    parser.add_argument("--client", type=int, choices=artifacts.CLIENT_VERSIONS, help="Java client; default: both")
    parser.add_argument("--list", action="store_true", help="print the scenarios' names and run none")
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run only scenarios whose name contains one")
    return parser.parse_args()


def _play_all(jobs: list[Job], directory: Path, report: Report) -> None:
    pool = ThreadPoolExecutor(_JOBS_AT_ONCE)
    try:
        longest_first = sorted(jobs, key=lambda job: -len(job.scenarios))
        for played in [pool.submit(_play, job, directory / job.name, report) for job in longest_first]:
            played.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        kill_children()
        pool.shutdown()


def _play(job: Job, directory: Path, report: Report) -> None:
    directory.mkdir(parents=True)
    unreported = list(job.scenarios)
    problem = "ended without a verdict"
    try:
        for outcome in job.play(directory):
            unreported.remove(outcome.scenario)
            report.add(outcome)
    except (HarnessError, OSError) as error:
        problem = str(error)
        # Trouble after the last verdict, such as an unclean stop, still has to fail the run.
        unreported = unreported or [job.name]
    for scenario in unreported:
        report.add(Outcome(scenario, Verdict.FAILED, problem))
