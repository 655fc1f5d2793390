"""The results as Markdown."""

from collections.abc import Iterator, Mapping
from statistics import median

from comparison.markdown import table

from .calls import Costs
from .contenders import CONTENDERS
from .idle import Memory


def of_calls(results: Mapping[str, Costs]) -> str:
    header = ["Call", "Body", "Server", "CPU, µs a message", "× Sprocket's", "Messages a second", "Memory, MB"]
    return table(header, _call_lines(results), words=3)


def _call_lines(results: Mapping[str, Costs]) -> Iterator[list[str]]:
    for row in next(iter(results.values())).samples:
        micros = {name: [sample.micros for sample in costs.samples[row]] for name, costs in results.items()}
        ours = median(micros.get("sprocket", [0]))
        for name, own in micros.items():
            rate = median(sample.messages / sample.seconds for sample in results[name].samples[row])
            yield [
                *row,
                CONTENDERS[name].label,
                f"{median(own):,.1f} ({min(own):,.1f}–{max(own):,.1f})",
                f"{median(own) / ours:.1f}" if ours else "",
                f"{rate:,.0f}",
                f"{results[name].anonymous_bytes[row[1]] / 1e6:,.0f}",
            ]


def of_compilers(results: Mapping[str, Costs]) -> str:
    """Shows how warm each JVM was."""
    lines = []
    for name, costs in results.items():
        if CONTENDERS[name].is_jvm:
            samples = [sample for row in costs.samples.values() for sample in row]
            share = sum(it.compiler_seconds for it in samples) / sum(it.cpu_seconds for it in samples)
            lines.append(f"- {CONTENDERS[name].label}: the JIT compilers, which are left out, would add {share:.0%}.")
    return "\n".join(lines)


def of_idle_consumers(count: int, results: Mapping[str, Memory]) -> str:
    header = [f"{count:,} idle consumers", "Resident before, MB", "With them", "At the peak", "Added for each, kB"]
    lines = (
        [
            transport,
            *(f"{size / 1e6:,.0f}" for size in (memory.before, memory.held, memory.peak)),
            f"{(memory.held - memory.before) / count / 1e3:.1f}",
        ]
        for transport, memory in results.items()
    )
    return table(header, lines)
