"""`EnergyProfiler`."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from .config import OptimizationConfig
from .nvml import EnergyCounter, NoSensorError
from .placement import Placed, check_count, inference

_FIGURES = (
    "avg_power_watts",
    "idle_power_watts",
    "total_energy_joules",
    "energy_per_inference_millijoules",
    "energy_efficiency_tops_per_watt",
)
# A counter that stands still for this long does not count.
_LONGEST_STEP_SECONDS = 2.0
# A read can take longer than a small model's call.
_READ_EVERY_SECONDS = 0.01


class EnergyProfiler:
    """The energy of a model's calls, above what the idle device draws.

    Args:
        min_seconds: How long the calls go on at least, so that the counter takes many steps. Idling takes half of that.
    """

    def __init__(self, config: OptimizationConfig | None = None, min_seconds: float = 2) -> None:
        if not 0 < min_seconds < math.inf:
            raise ValueError(f"EnergyProfiler: min_seconds must be above 0, not {min_seconds!r}")
        self.config = config
        self.min_seconds = min_seconds

    def profile_energy_consumption(
        self, model: Callable[..., Any], test_input: Any, backend: str = "auto", iterations: int = 100
    ) -> dict[str, Any]:
        """`source` is "measured", "modelled" or "none", and `note` says more. With "none", each figure is None.

        Args:
            backend: One of `Optimizer`'s, or "pytorch" for the model as it is.
            iterations: The least number of calls. The result's `iterations` is the number that was made.
        """
        check_count("profile_energy_consumption: iterations", iterations)
        with inference(model) as module:
            placed = Placed(module, test_input, backend, self.config)
            if placed.report and placed.report.chip:
                return _modelled(placed, iterations)
            try:
                with contextlib.closing(_counter_of(placed.device)) as counter:
                    return self._measured(placed, counter, iterations)
            except NoSensorError as error:
                return {"source": "none", "note": f"no sensor: {error}", "iterations": 0, **dict.fromkeys(_FIGURES)}

    def _measured(self, placed: Placed, counter: EnergyCounter, iterations: int) -> dict[str, Any]:
        args, kwargs = placed.arguments
        with FlopCounterMode(display=False) as flops:
            placed.original(*args, **kwargs)
        placed()
        time.sleep(self.min_seconds / 2)  # For the device to cool down from the search.
        joules, seconds, _ = _between_steps(counter, lambda: time.sleep(0.001), self.min_seconds / 2, 1)
        idle_watts = joules / seconds
        joules, seconds, calls = _between_steps(counter, placed, self.min_seconds, iterations)
        figures = _figures(joules, seconds, calls, idle_watts, flops.get_total_flops())
        return {"source": "measured", "note": "by NVML, for the whole board and any other process on it", **figures}


def _counter_of(device: torch.device) -> EnergyCounter:
    if device.type != "cuda":
        raise NoSensorError(f"the model runs on {device}, and only NVIDIA's GPUs are read")
    return EnergyCounter(f"GPU-{torch.cuda.get_device_properties(device).uuid}")


def _between_steps(
    counter: EnergyCounter, work: Callable[[], Any], min_seconds: float, min_calls: int
) -> tuple[float, float, int]:
    """Joules, seconds and calls. The span starts and ends just as the counter moves, under the same load."""

    def work_until_step() -> tuple[float, float, int]:
        before, began, calls = counter.joules(), time.perf_counter(), 0
        while time.perf_counter() < began + _LONGEST_STEP_SECONDS:
            calls += _repeat(work, _READ_EVERY_SECONDS, 1)
            if (now := counter.joules()) != before:
                return now, time.perf_counter(), calls
        raise NoSensorError("the GPU's energy counter does not move")

    first, began, _ = work_until_step()
    calls = _repeat(work, min_seconds, min_calls)
    last, ended, more = work_until_step()
    return last - first, ended - began, calls + more


def _repeat(work: Callable[[], Any], min_seconds: float, min_calls: int) -> int:
    end, calls = time.perf_counter() + min_seconds, 0
    while calls < min_calls or time.perf_counter() < end:
        work()
        calls += 1
    return calls


def _modelled(placed: Placed, calls: int) -> dict[str, Any]:
    placed()
    one = placed.report.simulation if placed.report else None
    if one is None:
        raise ValueError("profile_energy_consumption: the model has no operator that could be modelled")
    flops = sum(each.flops for each in one.operations())
    figures = _figures(calls * one.energy_joules, calls * one.latency_seconds, calls, one.chip["energy.idle"], flops)
    return {"source": "modelled", "note": f"from the description of {one.chip.title}; nothing was measured", **figures}


def _figures(joules: float, seconds: float, calls: int, idle_watts: float, flops: float) -> dict[str, Any]:
    net = max(joules - idle_watts * seconds, 0)
    values = (net / seconds, idle_watts, net, 1e3 * net / calls, flops * calls / net / 1e12 if net else None)
    return {"iterations": calls, **dict(zip(_FIGURES, values, strict=True))}
