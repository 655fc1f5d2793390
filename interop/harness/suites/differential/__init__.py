"""Plays seeded random request sequences against Sprocket and Apache 5, and compares the replies.

DIFFERENTIAL_SEEDS names other seeds than the usual ones: one, or a range such as 1-500.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ... import artifacts, servers
from ...cluster import Cluster
from ...process import HarnessError
from ...session import BROKER_SETTINGS, Job, Outcome, Session, Verdict, not_applicable
from .forks import FORKS
from .game import DELAY_LEVELS, Game, Mismatch
from .producing import MAX_BODY_SIZE
from .rules import RULES
from .sequences import SEQUENCES, clear_away
from .side import Side

_USUAL_SEEDS = "1-8"
_ROWS = "differential/every-rule-has-a-row"
_PAGE = artifacts.ROOT / "docs" / "compatibility.md"

SETTINGS = {
    **BROKER_SETTINGS,
    "messageDelayLevel": " ".join(f"{seconds}s" for seconds in DELAY_LEVELS),
    "maxMessageSize": MAX_BODY_SIZE,
    "mappedFileSizeConsumeQueue": 60_000,
    # No sequence lasts long enough to be asked about a transaction.
    "transactionTimeOut": 3_600_000,
    "transactionCheckInterval": 3_600_000,
    # Records differ in size, so a limit in bytes would end the two sides' pulls at different messages.
    "maxTransferBytesOnMessageInMemory": 8 << 20,
    # The defaults differ.
    "flushDiskType": "ASYNC_FLUSH",
    "timerMaxDelaySec": 3 * 86_400,
}


def prepare(session: Session) -> list[Job]:
    jobs = [Job(_ROWS, [_ROWS], _check_rows)] if session.wants(_ROWS) else []
    names = [name for kind in SEQUENCES if session.wants(name := f"differential/{kind}")]
    if not isinstance(session.server, servers.Sprocket):
        return jobs + [not_applicable(name, "it compares Sprocket with Apache") for name in names]
    if names:
        pair = (servers.obtain("apache-5"), session.server)
        jobs.append(Job("differential/sequences", names, partial(_compare, pair, names, _seeds())))
    return jobs


def _seeds() -> range:
    text = os.environ.get("DIFFERENTIAL_SEEDS", _USUAL_SEEDS)
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not (seeds := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise HarnessError(f"DIFFERENTIAL_SEEDS={text} is neither a seed nor a range such as 1-500")
    return seeds


def _check_rows(_: Path) -> Iterator[Outcome]:
    rows = set(re.findall(r"^\| ([^|]+?) \|", _PAGE.read_text(), re.MULTILINE))
    missing = sorted(({rule.row for rule in RULES} | {fork.row for fork in FORKS}) - rows)
    if missing:
        yield Outcome(_ROWS, Verdict.FAILED, f"docs/compatibility.md has no row for: {', '.join(missing)}")
    else:
        yield Outcome(_ROWS, Verdict.PASSED)


def _compare(pair: Sequence[servers.Server], names: Sequence[str], seeds: range, directory: Path) -> Iterator[Outcome]:
    with (
        Cluster(pair[0], directory / "apache", SETTINGS) as apache,
        Cluster(pair[1], directory / "sprocket", SETTINGS) as sprocket,
    ):
        for name in names:
            tally: Counter[str] = Counter()
            failures = (_play(name, Game(seed, Side(apache), Side(sprocket), tally), directory) for seed in seeds)
            if failure := next(filter(None, failures), None):
                yield Outcome(name, Verdict.FAILED, failure)
            else:
                requests = tally.pop("requests")
                yield Outcome(name, Verdict.PASSED, f"{len(seeds)} seeds, {requests} requests, {len(tally)} rules used")


def _play(name: str, game: Game, directory: Path) -> str | None:
    """Says what went wrong, if anything did."""
    kind, seed = name.partition("/")[2], game.seed
    try:
        SEQUENCES[kind](game)
    except (Mismatch, HarnessError, OSError) as problem:
        transcript = directory / f"{kind}-seed{seed}.txt"
        transcript.write_text("".join(f"{step} {line}\n" for step, line in enumerate(game.transcript, 1)))
        details = problem.differences[:10] if isinstance(problem, Mismatch) else [problem]
        lines = [f"seed {seed}, step {game.step}: {''.join(game.transcript[-1:])}", *map(str, details)]
        lines.append(f"all steps up to it: {transcript}")
        return "\n".join([*lines, f"to replay them: DIFFERENTIAL_SEEDS={seed} interop/run {name}"])
    finally:
        # A server that has died is reported above, or by the next sequence.
        with suppress(HarnessError, OSError):
            clear_away(game)
    return None
