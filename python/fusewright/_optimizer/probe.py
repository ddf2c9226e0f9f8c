"""Instrumented runs of a compiled graph: the time of each kernel, and the memory."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from fusewright import _core
from fusewright.bench.memory import memory_growth
from fusewright.torch_backend import CompileReport

from .tensors import bytes_in, tensors_in, wait_for

# The profiler and the peak of memory belong to the whole process.
_instruments = threading.Lock()


@dataclass
class Findings:
    """Of one run. Kernels, ours and PyTorch's, go by their names."""

    seconds: float = 0
    kernel_seconds: dict[str, float] = field(default_factory=dict)
    launches: Counter[str] = field(default_factory=Counter)
    # The weights, the inputs and the outputs.
    needed_bytes: int = 0
    peak_bytes: int = 0


class CapturedGraph:
    """`builds` counts its first run, and each later one that made kernels for a new shape."""

    def __init__(self, compiled: Callable[..., Any], report: CompileReport) -> None:
        self._compiled = compiled
        self._report = report
        self.builds = 0

    def run(self, inputs: Sequence[Any]) -> Any:
        before = self._report.seconds
        result = self._compiled(*inputs)
        self.builds += not self.builds or self._report.seconds != before
        return result


def device_among(inputs: Sequence[Any]) -> torch.device:
    return next((each.device for each in tensors_in(inputs) if each.is_cuda), torch.device("cpu"))


class Probe:
    """Takes its measurements one to a run, since each would disturb the others."""

    def __init__(self, graph: CapturedGraph) -> None:
        self.findings = Findings()
        self.runs = 0
        self._graph = graph
        self._builds = -1
        self._pending: list[Callable[[Sequence[Any]], Any]] = []

    @property
    def is_done(self) -> bool:
        return not self._pending and self._builds == self._graph.builds

    def measure(self, inputs: Sequence[Any]) -> Any:
        with _instruments:
            if self._builds != self._graph.builds:
                self._builds, self.findings = self._graph.builds, Findings()
                self._pending = [self._time_kernels, self._time_whole, self._measure_memory]
            return self._pending.pop(0)(inputs) if self._pending else self._graph.run(inputs)

    def _time_whole(self, inputs: Sequence[Any]) -> Any:
        device = device_among(inputs)
        wait_for(device)
        began = time.perf_counter()
        result = self._graph.run(inputs)
        wait_for(device)
        self.findings.seconds = time.perf_counter() - began
        return result

    def _time_kernels(self, inputs: Sequence[Any]) -> Any:
        device = device_among(inputs)
        on_gpu = device.type == "cuda"
        wait_for(device)
        with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU], acc_events=True) as log:
            _core.begin_launch_log()
            try:
                result = self._graph.run(inputs)
                wait_for(device)
            finally:
                launches = _core.end_launch_log()
        for event in log.events() or ():
            if on_gpu and event.device_type.name == "CUDA":
                launches.append((event.name, event.time_range.elapsed_us() / 1e6))
            elif not on_gpu and event.name.startswith("aten::") and event.cpu_parent is None:
                launches.append((event.name, event.cpu_time_total / 1e6))
        for name, seconds in launches:
            self.findings.kernel_seconds[name] = self.findings.kernel_seconds.get(name, 0) + seconds
            self.findings.launches[name] += 1
        return result

    def _measure_memory(self, inputs: Sequence[Any]) -> Any:
        with memory_growth(device_among(inputs)) as growth:
            result = self._graph.run(inputs)
        if growth.bytes is not None:
            self.findings.needed_bytes = bytes_in(tensors_in((inputs, result)))
            self.findings.peak_bytes = max(bytes_in(tensors_in(inputs)) + growth.bytes, self.findings.needed_bytes)
        return result
