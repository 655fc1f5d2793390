"""The results on every core, as Markdown."""

from .contenders import SPROCKET
from .markdown import label, opening, problems, spread, table
from .results import Results
from .scaling import MANY_THREADS, PROFILED, SCALING_ROWS, THREAD, threads_of, with_threads

_PROJECTED_CORES = (8, 16)


def report(results: Results) -> str:
    sections = {
        "Rates by network threads": _rates(results),
        "CPU by thread": _threads(results),
        "Serial share": _serial(results),
        "Beside TLS handshakes": _handshakes(results),
    }
    if not any(sections.values()):
        return ""
    parts = [f"### {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join([opening(results), *parts, problems(results, SCALING_ROWS)])


def default_server(results: Results, row: str) -> str:
    """The Sprocket that has as many threads as it would take by default."""
    counts = [threads_of(server) or 0 for server in results.samples.get(row, {})]
    return with_threads(max((count for count in counts if count <= min(results.cores, MANY_THREADS)), default=0))


def _rates(results: Results) -> str:
    def line(row: str, server: str) -> list[str]:
        rate = results.median(row, server, "per_s")
        others = (with_threads(1), results.best_apache(row, "per_s") or "")
        bases = [results.median(row, other, "per_s") for other in others]
        return [
            f"`{row}`",
            label(server),
            results.limit(row, server),
            spread(results, row, server, "per_s", ",.0f"),
            *(f"{rate / base:.2f}" if rate and base else "" for base in bases),
            spread(results, row, server, "cpu_us", ".2f"),
            spread(results, row, server, "p99_us", ".1f", unit=1000),
        ]

    rows = [name for name in SCALING_ROWS if name.startswith("cores")]
    figures = ["Messages/s", "÷ one thread", "÷ faster Apache", "CPU µs/message", "p99 ms"]
    return table(["Row", "Server", "Limit", *figures], (line(*pair) for pair in results.measured(rows, "per_s")), 3)


def _threads(results: Results) -> str:
    servers = {row: default_server(results, row) for row in ("cores", "cores-tmpfs", "cores-batch", "cores-behind")}
    servers = {row: server for row, server in servers.items() if results.values(row, server, "per_s")}
    names = {name for row, server in servers.items() for sample in results.samples[row][server] for name in sample}
    threads = [name for name in names if name.startswith(THREAD)]
    shares = {name: max(results.median(*pair, name) or 0 for pair in servers.items()) for name in threads}
    busy = sorted((name for name in shares if shares[name] >= 0.005), key=shares.__getitem__, reverse=True)
    titles = {name: f"`{name.removeprefix(THREAD)}`" for name in busy}
    titles |= {"server_cores": "All of the broker", "load_cores": "The load generator"}
    lines = [
        [title, *(spread(results, *pair, name, ".0%") for pair in servers.items())] for name, title in titles.items()
    ]
    consumed = ["MB/s consumed", *(spread(results, *pair, "pulled_mb_s", ".0f") for pair in servers.items())]
    return table(["Share of a core", *(f"`{row}`" for row in servers)], [*lines, consumed]) if servers else ""


def _serial(results: Results) -> str:
    def line(row: str) -> list[str]:
        share, cpu = (results.median(row, PROFILED, figure) or 0 for figure in ("serial", "cpu_us"))
        speed_ups = [cores / (1 + share * (cores - 1)) for cores in _PROJECTED_CORES]
        return [
            f"`{row}`",
            f"{cpu:.2f}",
            spread(results, row, PROFILED, "serial", ".1%"),
            f"{results.median(row, PROFILED, 'commit') or 0:.1%}",
            f"{sum(results.values(row, PROFILED, 'samples')):,.0f}",
            *(f"{speed_up:.1f} ×, {speed_up / cpu:.1f} million/s" for speed_up in speed_ups),
        ]

    projections = [f"Projection for {cores} cores" for cores in _PROJECTED_CORES]
    header = ["Row", "CPU µs/message", "Serial share", "Of which the commit and write", "Samples", *projections]
    return table(header, (line(row) for row, _ in results.measured(SCALING_ROWS, "serial")))


def _handshakes(results: Results) -> str:
    def cell(figure: str, form: str, unit: float = 1) -> str:
        return spread(results, "handshakes", SPROCKET, figure, form, unit)

    lines = [
        ["Alone", cell("alone_per_s", ",.0f"), cell("alone_p99_us", ".1f", 1000), ""],
        ["Beside the flood", cell("per_s", ",.0f"), cell("p99_us", ".1f", 1000), cell("handshakes_per_s", ",.0f")],
    ]
    return table(["`handshakes`", "Messages/s", "p99 ms", "Handshakes/s"], lines) if cell("per_s", "") else ""
