"""What all tables of results have in common."""

from collections.abc import Iterable, Sequence

from harness.artifacts import SERVER_VERSIONS

from .results import Results


def label(server: str) -> str:
    match server.split("-"):
        case ["apache", generation, *_]:
            return f"Apache {SERVER_VERSIONS[int(generation)]}"
        case [name, threads] if threads.isdecimal():
            return f"{name.capitalize()}, {threads} thread{'' if threads == '1' else 's'}"
        case _:
            return server.capitalize()


def opening(results: Results) -> str:
    return f"Measured on {results.machine}. Figures are medians, with the range of the rounds in brackets."


def problems(results: Results, rows: Iterable[str]) -> str:
    lines = []
    for row in rows:
        for server in results.samples.get(row, {}):
            if errors := sum(results.values(row, server, "errors")):
                lines.append(f"- `{row}`: {label(server)} answered {errors:,.0f} requests with an error.")
        lines += [f"- `{row}`: {label(server)} did not finish its rounds." for server in results.failures.get(row, {})]
    return "\n".join(lines) or "No server failed, or answered with an error."


def spread(results: Results, row: str, server: str, figure: str, form: str, unit: float = 1) -> str:
    if (middle := results.median(row, server, figure)) is None:
        return ""
    values = results.values(row, server, figure)
    low, typical, high = (format(value / unit, form) for value in (min(values), middle, max(values)))
    return typical if low == high else f"{typical} ({low}–{high})"


def table(header: Sequence[str], lines: Iterable[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns are aligned left. Empty if there are no lines."""
    if not (body := list(lines)):
        return ""
    rule = ["---" if column < words else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *body])
