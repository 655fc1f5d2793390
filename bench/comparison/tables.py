"""Results as Markdown tables. Every figure is a median, except errors, which are summed."""

from collections.abc import Mapping, Sequence
from statistics import median

from .contenders import FLOOR, Start
from .load import Row, Sample


def of_load(row: Row, samples: Mapping[str, Sequence[Sample]]) -> str:
    rates = {name: median(sample.per_second for sample in own) for name, own in samples.items()}
    faster_apache = max((rate for name, rate in rates.items() if name.startswith("apache")), default=None)
    header = ["Server", "Messages/s", "Range", "CPU µs/message", "p99 ms", "Errors", "÷ faster Apache", "÷ floor"]
    lines = [
        [
            name,
            f"{rates[name]:,.0f}",
            f"{min(s.per_second for s in own):,.0f} to {max(s.per_second for s in own):,.0f}",
            f"{median(s.cpu_micros for s in own):.2f}",
            _milliseconds([s.p99_micros for s in own if s.p99_micros is not None]),
            f"{sum(s.errors for s in own):,}",
            _ratio(rates[name], faster_apache),
            _ratio(rates[name], rates.get(FLOOR)),
        ]
        for name, own in samples.items()
    ]
    return table(row.title, [header, *lines])


def of_starts(starts: Mapping[str, Sequence[Start]]) -> str:
    lines = [
        [
            name,
            f"{median(start.ready_seconds for start in own):.3f}",
            f"{median(start.idle_anonymous_bytes for start in own) / 1e6:.1f}",
            str(len(own)),
        ]
        for name, own in starts.items()
    ]
    header = ["Server", "Seconds until ready", "Idle RssAnon MB", "Starts"]
    return table("Name server and broker together, on a new store", [header, *lines])


def _milliseconds(micros: Sequence[float]) -> str:
    return f"{median(micros) / 1000:.2f}" if micros else "-"


def _ratio(rate: float, reference: float | None) -> str:
    return f"{rate / reference:.2f}" if reference else "-"


def table(title: str, lines: Sequence[Sequence[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    padded = [[name.ljust(first), *map(str.rjust, figures, others)] for name, *figures in lines]
    padded.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join([title, "", *(f"| {' | '.join(cells)} |" for cells in padded), ""])
