"""The targets, and how the results stand against them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .contenders import FLOOR, SPROCKET
from .results import DISK, LOAD_GENERATOR, Results
from .scaling import MANY_THREADS, PROFILED, with_threads
from .scaling_tables import default_server

_APACHE = "apache"

# A value and a remark on it, or None if something that it needs was not measured.
Finding = tuple[float, str] | None


@dataclass(frozen=True)
class Target:
    row: str
    # With a place for the value.
    what: str
    bound: float
    find: Callable[[Results, str], Finding]
    is_ceiling: bool = False

    def judge(self, results: Results) -> tuple[str, str, str]:
        """The target, the measurement and the verdict."""
        wanted = f"{'≤' if self.is_ceiling else '≥'} {self.what.format(self.bound)}"
        if (finding := self.find(results, self.row)) is None:
            return wanted, "", "not measured"
        value, remark = finding
        measured = self.what.format(float(f"{value:.3g}")) + (f" ({remark})" if remark else "")
        with_errors = [
            server for server in results.samples[self.row] if any(results.values(self.row, server, "errors"))
        ]
        if any(server.startswith(SPROCKET) for server in (*with_errors, *results.failures.get(self.row, {}))):
            return wanted, measured, "**missed**, with errors"
        is_met = value <= self.bound if self.is_ceiling else value >= self.bound
        return wanted, measured, "met" if is_met else "**missed**"


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def _speed(results: Results, row: str, other: str, other_row: str | None = None) -> Finding:
    """By rate, unless the load generator or the disk holds either side back."""
    other = (results.best_apache(row, "per_s") or "") if other == _APACHE else other
    other_row = other_row or row
    by_rate = _ratio(results.median(row, SPROCKET, "per_s"), results.median(other_row, other, "per_s"))
    by_cpu = _ratio(results.median(other_row, other, "cpu_us"), results.median(row, SPROCKET, "cpu_us"))
    if by_rate is None or by_cpu is None:
        return None
    if limits := {results.limit(row, SPROCKET), results.limit(other_row, other)} & {LOAD_GENERATOR, DISK}:
        return by_cpu, f"by CPU per message; {by_rate:.2f} by rate, limited by the {' and the '.join(sorted(limits))}"
    return by_rate, ""


def _of_best_apache(results: Results, row: str, figure: str) -> float | None:
    apache = results.best_apache(row, figure) or ""
    return _ratio(results.median(row, SPROCKET, figure), results.median(row, apache, figure))


def _by_rate(results: Results, row: str) -> Finding:
    """Whatever holds either side back, because the wait for the disk is part of what is compared."""
    ratio = _of_best_apache(results, row, "per_s")
    return None if ratio is None else (ratio, "")


def _per_cpu_second(results: Results, row: str) -> Finding:
    share = _of_best_apache(results, row, "cpu_us")
    return (1 / share, "") if share else None


def _latency(results: Results, row: str, figure: str) -> Finding:
    share, rate = _of_best_apache(results, row, figure), results.median(row, SPROCKET, "rate")
    return None if share is None else (share, f"at {rate:,.0f} a second")


def _slowdown(results: Results, row: str) -> Finding:
    """Against the quietest round alone, because a stall of the machine there would pass for a success."""
    beside, read = (results.median(row, SPROCKET, figure) for figure in ("p99_us", "disk_read_mb_s"))
    alone = min(results.values(row, SPROCKET, "alone_p99_us"), default=None)
    ratio = _ratio(beside, alone)
    return None if ratio is None else (ratio, f"{beside:,.0f} against {alone:,.0f} µs; {read:,.0f} MB/s from disk")


def _on_every_core(
    results: Results, row: str, figure: str, above: str | None = None, below: str | None = None
) -> Finding:
    """Where `above` or `below` is missing, that is Sprocket with its default number of threads."""
    below = (results.best_apache(row, figure) or _APACHE) if below == _APACHE else below
    ratio = _ratio(*(results.median(row, server or default_server(results, row), figure) for server in (above, below)))
    return None if ratio is None else (ratio, "")


def _with_many_threads(row: str) -> Target:
    find = partial(_on_every_core, figure="cpu_us", above=with_threads(MANY_THREADS))
    return Target(row, f"{{:g}} × the CPU with {MANY_THREADS} threads", 1.25, find, is_ceiling=True)


def _times_apache(row: str, bound: float) -> Target:
    return Target(row, "{:g} × Apache", bound, partial(_speed, other=_APACHE))


def _of_floor(row: str, bound: float) -> Target:
    return Target(row, "{:.0%} of the floor", bound, partial(_speed, other=FLOOR))


def _at_most(row: str, what: str, bound: float, figure: str, server: str = SPROCKET) -> Target:
    def find(results: Results, row: str) -> Finding:
        value = results.median(row, server, figure)
        return None if value is None else (value, "")

    return Target(row, what, bound, find, is_ceiling=True)


TARGETS = [
    Target("defaults", "{:g} × Apache", 1.5, _by_rate),
    _times_apache("send", 4),
    _of_floor("send", 0.7),
    _times_apache("pipelined", 5),
    _of_floor("pipelined", 0.55),
    _times_apache("sync", 2.5),
    _of_floor("sync", 0.7),
    _times_apache("batch", 3),
    Target("pull", "{:g} × Apache per CPU second", 2.5, _per_cpu_second),
    *(Target(row, "{:g} × Apache per CPU second", 4, _per_cpu_second) for row in ("pop", "pop-ordered")),
    Target("receipt", "{:g} × Apache's p99", 0.2, partial(_latency, figure="p99_us"), is_ceiling=True),
    Target("receipt", "{:g} × Apache's p99.9", 0.2, partial(_latency, figure="p999_us"), is_ceiling=True),
    Target("topics", "{:.0%} of one topic", 0.7, partial(_speed, other=SPROCKET, other_row="one-topic")),
    _at_most("topics", "{:g} MB resident", 256, "resident_mb"),
    _at_most("polls", "{:g} MB resident", 200, "resident_mb"),
    _at_most("polls", "{:.2%} of a core", 0.01, "server_cores"),
    Target("cold", "{:g} × the p99 without it", 2, _slowdown, is_ceiling=True),
    _at_most("start", "{:g} s until ready", 0.2, "ready_s"),
    _at_most("start", "{:g} MB idle", 20, "idle_mb"),
    _at_most("memory", "{:g} MB under load", 128, "small_loaded_mb"),
    _at_most("memory", "{:g} MB under load, with ten times the data", 128, "large_loaded_mb"),
    _at_most("memory", "{:g} MB idle, restarted on that", 20, "large_idle_mb"),
    _at_most("memory", "{:g} s until ready on that", 0.2, "large_ready_s"),
    Target("cores", "{:g} × Apache", 3.5, partial(_on_every_core, figure="per_s", below=_APACHE)),
    Target("cores-tmpfs", "{:g} × one thread", 1.3, partial(_on_every_core, figure="per_s", below=with_threads(1))),
    Target("cores-filter", "{:g} × one thread", 1.3, partial(_on_every_core, figure="per_s", below=with_threads(1))),
    *map(_with_many_threads, ("cores-send", "cores", "cores-tmpfs", "cores-pull", "cores-filter")),
    _at_most("serial-send", "{:.1%}", 0.1, "serial", PROFILED),
    _at_most("serial-pipelined", "{:.1%}", 0.2, "serial", PROFILED),
    _at_most("serial-pull", "{:.1%}", 0.02, "serial", PROFILED),
]
