"""A whole program on a modelled chip."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewright import _core
from fusewright._files import write_whole

from ._chip import Chip, ChipLike, load_chip
from ._trace import Trace
from ._workload import integer


@dataclass(frozen=True, slots=True)
class SimulatedOperation:
    """`line` is that of the trace, or a graph's node. The energy leaves out the chip's idle power."""

    name: str
    line: int
    rank: int
    stream: int
    start_seconds: float
    seconds: float
    energy_joules: float
    flops: float
    l3_bytes: float
    limit: str


class Simulation:
    """Modelled figures for one run. The three utilizations are shares of the chip's peaks, from 0 to 1.

    `cim_utilization` is the matrix utilization in percent on a compute-in-memory chip, and None on any other. `notes`
    say what was guessed at or left out.
    """

    modelled = True

    def __init__(self, chip: Chip, native: Any) -> None:
        self._native = native
        facts = native.facts()
        self.chip = chip
        self.ranks: int = facts["ranks"]
        self.latency_seconds: float = facts["latency_seconds"]
        self.energy_joules: float = facts["energy_joules"]
        self.matrix_utilization: float = facts["matrix_utilization"]
        self.memory_utilization: float = facts["memory_utilization"]
        self.link_utilization: float = facts["link_utilization"]
        self.cim_utilization = 100 * self.matrix_utilization if chip.kind == "cim" else None
        self.notes: list[str] = facts["notes"]

    def operations(self) -> Iterator[SimulatedOperation]:
        """Those that take time, in the program's order."""
        return (SimulatedOperation(**self._native.operation(i)) for i in range(len(self._native)))

    def by_operator(self) -> list[dict[str, Any]]:
        """The totals for each operator, the slowest first. `limit` is the resource that bounds most of its time."""
        sums = ("seconds", "energy_joules", "flops", "l3_bytes")
        totals: dict[str, dict[str, Any]] = {}
        for op in map(self._native.operation, range(len(self._native))):
            if op["name"] not in totals:
                totals[op["name"]] = {"name": op["name"], "count": 0, **dict.fromkeys(sums, 0.0), "limit": Counter()}
            total = totals[op["name"]]
            total["count"] += 1
            total["limit"][op["limit"]] += op["seconds"]
            for key in sums:
                total[key] += op[key]
        rows = [total | {"limit": total["limit"].most_common(1)[0][0]} for total in totals.values()]
        return sorted(rows, key=lambda row: -row["seconds"])

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that ui.perfetto.dev opens."""
        write_whole(Path(path), self._native.timeline().encode())

    def to_dict(self) -> dict[str, Any]:
        figures = {name: value for name, value in vars(self).items() if name not in ("_native", "chip")}
        about = {"modelled": True, "chip": self.chip.name, "checked": self.chip.checked}
        return about | figures | {"operators": self.by_operator()}

    def __repr__(self) -> str:
        unit = "CIM arrays" if self.chip.kind == "cim" else "matrix units"
        return (
            f"<Simulation on {self.chip.name}, modelled: {self.latency_seconds * 1e3:.4g} ms, "
            f"{self.energy_joules * 1e3:.4g} mJ, {unit} {self.matrix_utilization:.1%} used>"
        )


def trace_of(program: Any, sample_input: Any = None) -> Trace:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(program, (torch.nn.Module, torch.export.ExportedProgram)):
        from . import _torch

        return _torch.trace_of(program, sample_input)
    if isinstance(program, _core.Graph):
        return Trace(_core.tiling.trace_of(program))
    if isinstance(program, Trace):
        return program
    raise TypeError(
        "simulate: the program must be a Graph, a Trace (see read_trace), a PyTorch module or an exported program, "
        f"not {type(program).__name__}"
    )


def simulate(program: Any, chip: ChipLike, *, sample_input: Any = None, ranks: int | None = None) -> Simulation:
    """Models one run of a Graph, a Trace, an exported PyTorch program, or a module called with `sample_input`.

    Each operator is one kernel, as it was written. `ranks` take part in each collective; by default they are those of
    the trace, or the chip's whole node if it has only one.
    """
    chip = load_chip(chip)
    if ranks is not None and integer(ranks, "ranks") < 1:
        raise ValueError(f"simulate: ranks is {ranks}; it must be at least 1")
    return Simulation(chip, _core.tiling.simulate(chip._native, trace_of(program, sample_input)._native, ranks or 0))
