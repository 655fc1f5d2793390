"""Every measurement of a run, and the JSON file that keeps them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Self

from harness.process import HarnessError

from .load import Figures

_FULL_CORE = 0.9
# A closed loop of more threads than cores leaves gaps that the scheduler cannot fill.
_FULL_MACHINE = 0.8
_BUSY_DISK = 0.5

LOAD_GENERATOR = "load generator"
DISK = "disk"


@dataclass
class Results:
    machine: str
    cores: int
    # By row and server, one for each round.
    samples: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    # By row and server.
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
    # By row and server.
    flush_modes: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls(**json.loads(file.read_text()))
        except (OSError, ValueError, TypeError) as error:
            raise HarnessError(f"cannot read results from {file} ({error}); a whole run writes them anew") from None

    def save(self, file: Path) -> None:
        partial = file.with_name(f"{file.name}.partial")
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(file)

    def flush_mode(self, row: str, server: str) -> str:
        return self.flush_modes.get(row, {}).get(server, "")

    def values(self, row: str, server: str, figure: str) -> list[float]:
        return [sample[figure] for sample in self.samples.get(row, {}).get(server, []) if figure in sample]

    def measured(self, rows: Iterable[str], figure: str) -> list[tuple[str, str]]:
        """Each of these rows with each server that has this figure in it."""
        pairs = ((row, server) for row in rows for server in self.samples.get(row, {}))
        return [(row, server) for row, server in pairs if self.values(row, server, figure)]

    def median(self, row: str, server: str, figure: str) -> float | None:
        values = self.values(row, server, figure)
        return median(values) if values else None

    def best_apache(self, row: str, figure: str) -> str | None:
        """The one with the higher rate, or the lower figure of any other kind."""
        apaches = [name for name in self.samples.get(row, {}) if name.startswith("apache")]
        medians = {name: value for name in apaches if (value := self.median(row, name, figure))}
        return (max if figure == "per_s" else min)(medians, key=medians.__getitem__, default=None)

    def limit(self, row: str, server: str) -> str:
        """What kept a closed loop from going faster."""
        cores, load_cores, disk = (self.median(row, server, f) for f in ("server_cores", "load_cores", "disk_busy"))
        if cores is None or load_cores is None or disk is None:
            return ""
        if (threads := self.median(row, server, "threads")) is not None:
            return self._limit_on_every_core(cores / threads, cores + load_cores, disk)
        if cores >= _FULL_CORE:
            return "server"
        if load_cores >= _FULL_CORE:
            return LOAD_GENERATOR
        return DISK if disk >= _BUSY_DISK else "round trips"

    def _limit_on_every_core(self, cores_per_thread: float, cores_in_all: float, disk: float) -> str:
        if cores_per_thread >= _FULL_CORE:
            return "server"
        if cores_in_all >= _FULL_MACHINE * self.cores:
            return "cores, shared with the load"
        return DISK if disk >= _BUSY_DISK else "round trips"
