"""The report of an optimized model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fusewright import tiling
from fusewright.tiling._torch import trace_of_parts
from fusewright.torch_backend import CompileReport


class GraphCall:
    """One run of a graph that Dynamo captured. It keeps the types of the inputs, and none of their memory."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        self._module = module
        self._inputs = [
            (each.shape, each.stride(), each.dtype) if isinstance(each, torch.Tensor) else each for each in inputs
        ]

    def with_blank_inputs(self) -> tuple[fx.GraphModule, tuple[Any, ...]]:
        return self._module, tuple(
            torch.empty_strided(each[0], each[1], dtype=each[2]) if isinstance(each, tuple) else each
            for each in self._inputs
        )


class ModelReport(CompileReport):
    """What was generated and what fell back. With a chip, also the modelled figures of the latest call on that chip."""

    def __init__(self, chip: tiling.Chip | None) -> None:
        super().__init__()
        self.chip = chip
        self._latest: Sequence[GraphCall] = ()
        self._simulated: tuple[Sequence[GraphCall], tiling.Simulation] | None = None

    @property
    def simulation(self) -> tiling.Simulation | None:
        """None without a chip, and before the first call."""
        calls = self._latest
        if self.chip is None or not calls:
            return None
        if self._simulated is None or self._simulated[0] is not calls:
            trace = trace_of_parts([call.with_blank_inputs() for call in calls])
            self._simulated = calls, tiling.simulate(trace, self.chip)
        return self._simulated[1]

    @property
    def modelled_latency_ms(self) -> float | None:
        return 1e3 * each.latency_seconds if (each := self.simulation) else None

    @property
    def modelled_energy_millijoules(self) -> float | None:
        return 1e3 * each.energy_joules if (each := self.simulation) else None

    @property
    def cim_utilization(self) -> float | None:
        """Modelled, in percent of the arrays' peak."""
        return each.cim_utilization if (each := self.simulation) else None

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"modelled": each.to_dict() if (each := self.simulation) else None}

    @property
    def _modelled_lines(self) -> list[str]:
        if self.chip is None:
            return []
        if (simulation := self.simulation) is None:
            return [f"{self.chip.title}: nothing is modelled before the first call"]
        lines = [
            f"One call on {self.chip.title}, with each operator as one kernel",
            f"  latency          {self.modelled_latency_ms:.4g} ms (modelled)",
            f"  energy           {self.modelled_energy_millijoules:.4g} mJ (modelled)",
        ]
        if self.cim_utilization is not None:
            lines.append(f"  cim_utilization  {self.cim_utilization:.3g}% (modelled)")
        return [*lines, *(f"  note: {note}" for note in simulation.notes), "The results are computed on the host."]

    def __str__(self) -> str:
        return "\n".join([*self._modelled_lines, super().__str__()])

    __repr__ = __str__
