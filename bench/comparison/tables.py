"""The results on one core, and the targets, as Markdown."""

from .contenders import SPROCKET
from .markdown import label, opening, problems, spread, table
from .results import Results
from .rows import ROWS
from .scaling import ALL_ROWS
from .targets import TARGETS


def _side(results: Results, row: str, server: str) -> tuple[str, str]:
    return label(server), results.flush_mode(row, server)


def _flush_modes(results: Results, row: str) -> str:
    """One word if the servers agree."""
    modes = results.flush_modes.get(row, {})
    if len(distinct := set(modes.values())) == 1:
        return distinct.pop()
    return ", ".join(f"{label(server)} {mode}" for server, mode in modes.items())


def report(results: Results) -> str:
    if not ROWS.keys() & results.samples.keys():
        return ""
    latencies = [_latencies(results), _receipt_rate(results), _beside_readers(results)]
    footprints = [_footprint(results), _with_data(results), _polls(results), _resident(results)]
    sections = {
        "Rates": _rates(results),
        "Latency at a fixed rate": "\n\n".join(filter(None, latencies)),
        "Footprint": "\n\n".join(filter(None, footprints)),
        "Errors": problems(results, ROWS),
    }
    return "\n\n".join([opening(results), *(f"### {title}\n\n{text}" for title, text in sections.items() if text)])


def scoreboard(results: Results) -> str:
    """For whoever runs the benchmark. The manual has only the measurements."""
    lines = (
        [ALL_ROWS[target.row].title, _flush_modes(results, target.row), *target.judge(results)] for target in TARGETS
    )
    return table(["Work, 1 KiB unless stated", "Flush", "Target", "Measured", ""], lines, words=5)


def _rates(results: Results) -> str:
    def line(row: str, server: str) -> list[str]:
        rate = results.median(row, server, "per_s")
        apache = results.median(row, results.best_apache(row, "per_s") or "", "per_s")
        return [
            f"`{row}`",
            *_side(results, row, server),
            results.limit(row, server),
            spread(results, row, server, "per_s", ",.0f"),
            f"{rate / apache:.2f}" if rate and apache else "",
            spread(results, row, server, "cpu_us", ".2f"),
            spread(results, row, server, "p99_us", ".1f", unit=1000),
            spread(results, row, server, "anonymous_mb", ",.0f"),
        ]

    rows = [name for name, row in ROWS.items() if not row.is_paced]
    lines = (line(row, server) for row, server in results.measured(rows, "per_s"))
    figures = ["Messages/s", "÷ faster Apache", "CPU µs/message", "p99 ms", "Anonymous MB"]
    return table(["Row", "Server", "Flush", "Limit", *figures], lines, words=4)


def _latencies(results: Results) -> str:
    columns = {
        "p50 ms": "p50_us",
        "p99 ms": "p99_us",
        "p99.9 ms": "p999_us",
        "Generator's lateness, p99": "late_p99_us",
    }
    lines = (
        [
            f"`{row}`",
            *_side(results, row, server),
            *(spread(results, row, server, figure, ".2f", unit=1000) for figure in columns.values()),
            spread(results, row, server, "server_cores", ".0%"),
        ]
        for row, server in results.measured(["receipt", "cold"], "p99_us")
    )
    return table(["Row", "Server", "Flush", *columns, "CPU"], lines, words=3)


def _receipt_rate(results: Results) -> str:
    rate = results.median("receipt", SPROCKET, "rate")
    return f"`receipt` sends {rate:,.0f} messages a second." if rate else ""


def _beside_readers(results: Results) -> str:
    columns = {
        "Alone": "alone_p99_us",
        "Beside a consumer, from the cache": "cached_p99_us",
        "From the disk": "p99_us",
        "Beside `cat`, from the disk": "past_p99_us",
    }
    rates = {"MB/s consumed from the cache": "cached_mb_s", "MB/s from the disk": "pulled_mb_s"}
    lines = (
        [
            *_side(results, row, server),
            *(spread(results, row, server, figure, ".2f", unit=1000) for figure in columns.values()),
            *(spread(results, row, server, figure, ".0f") for figure in rates.values()),
        ]
        for row, server in results.measured(["cold"], "p99_us")
    )
    return table(["`cold`: p99 ms of sends", "Flush", *columns, *rates], lines, words=2)


def _footprint(results: Results) -> str:
    lines = (
        [
            *_side(results, row, server),
            spread(results, row, server, "ready_s", ".3f"),
            spread(results, row, server, "idle_mb", ".1f"),
        ]
        for row, server in results.measured(["start"], "ready_s")
    )
    return table(
        ["`start`: name server and broker", "Flush", "Seconds until ready", "Idle anonymous MB"], lines, words=2
    )


def _with_data(results: Results) -> str:
    count = results.median("memory", SPROCKET, "small_messages")
    columns = {"loaded_mb": ".1f", "idle_mb": ".1f", "ready_s": ".3f"}
    lines = (
        [
            f"{count * times:,.0f} messages",
            results.flush_mode("memory", SPROCKET),
            *(spread(results, "memory", SPROCKET, f"{size}_{figure}", form) for figure, form in columns.items()),
        ]
        for size, times in {"small": 1, "large": 10}.items()
        if count
    )
    figures = ["Anonymous MB under load", "After a restart", "Seconds until ready"]
    return table(["`memory`: Sprocket with", "Flush", *figures], lines, words=2)


def _polls(results: Results) -> str:
    columns = {"server_cores": ".2%", "anonymous_mb": ",.0f", "pulls_per_s": ",.0f"}
    lines = (
        [
            *_side(results, row, server),
            *(spread(results, row, server, figure, form) for figure, form in columns.items()),
        ]
        for row, server in results.measured(["polls"], "server_cores")
    )
    return table(
        ["`polls`: 10,000 connections", "Flush", "CPU", "Anonymous MB", "Polls renewed a second"], lines, words=2
    )


def _resident(results: Results) -> str:
    peaks = {row: results.median(row, SPROCKET, "resident_mb") for row in ("topics", "polls")}
    figures = " and ".join(f"{peak:,.0f} MB in `{row}`" for row, peak in peaks.items() if peak)
    return f"Sprocket's resident memory peaks at {figures}." if figures else ""
