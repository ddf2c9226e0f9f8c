"""`PerformanceMonitor`."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .bottlenecks import Bottleneck, bottlenecks_of
from .probe import CapturedGraph, Probe, device_among
from .report import ModelReport
from .tensors import wait_for

active_monitors: list[PerformanceMonitor] = []


@dataclass(frozen=True)
class PerformanceReport:
    """A figure is None if nothing that it rests on has run.

    Attributes:
        optimization_time_ms: Tracing, searching and compiling, also where a first call does them.
        inference_time_ms: Measured: the median of the calls that compiled nothing and were not profiled, or else
            the monitor's own run of the graphs. For a modelled chip it is the host's time.
        memory_efficiency: The weights, inputs and outputs, in percent of the peak memory of a run.
        cim_utilization: Modelled, in percent, and only for a compute-in-memory chip.
    """

    calls: int
    optimization_time_ms: float
    inference_time_ms: float | None
    memory_efficiency: float | None
    cim_utilization: float | None
    modelled_latency_ms: float | None
    modelled_energy_millijoules: float | None


class PerformanceMonitor:
    """Watches the optimized models that are called, on any thread, inside its `with` block."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._probes: dict[CapturedGraph, Probe] = {}
        self._reports: dict[int, ModelReport] = {}
        self._latest: WatchedCall | None = None
        self._calls = 0
        self._optimization_seconds = 0.0
        self._plain_seconds: list[float] = []

    def __enter__(self) -> PerformanceMonitor:
        if active_monitors:
            raise RuntimeError("PerformanceMonitor: one is active already, and two would disturb each other")
        active_monitors.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active_monitors.remove(self)

    def generate_report(self) -> PerformanceReport:
        latest = self._latest
        findings = [probe.findings for probe in self._probes.values()]
        seconds = statistics.median(self._plain_seconds) if self._plain_seconds else None
        if seconds is None and latest:
            seconds = sum(probe.findings.seconds for probe in latest.probes)
        peak_bytes = sum(each.peak_bytes for each in findings)
        return PerformanceReport(
            calls=self._calls,
            optimization_time_ms=1e3 * self._optimization_seconds,
            inference_time_ms=1e3 * seconds if seconds else None,
            memory_efficiency=100 * sum(each.needed_bytes for each in findings) / peak_bytes if peak_bytes else None,
            cim_utilization=latest.report.cim_utilization if latest else None,
            modelled_latency_ms=latest.report.modelled_latency_ms if latest else None,
            modelled_energy_millijoules=latest.report.modelled_energy_millijoules if latest else None,
        )

    def analyze_bottlenecks(self, least_impact: float = 1) -> list[Bottleneck]:
        """Where time is lost, the most first. Leaves out what costs less than `least_impact` percent."""
        profiles = [(probe.findings, probe.runs) for probe in self._probes.values()]
        return [each for each in bottlenecks_of(profiles, list(self._reports.values())) if each.impact >= least_impact]


class WatchedCall:
    """One call of an optimized model, while a monitor is active."""

    def __init__(self, report: ModelReport) -> None:
        self.report = report
        self.probes: list[Probe] = []
        self._monitor = next(iter(active_monitors), None) or PerformanceMonitor()
        self._device = torch.device("cpu")
        self._began = time.perf_counter()
        self._backend_seconds = report.seconds
        self._probing_seconds = 0.0
        self._compiles = False
        self._is_disturbed = False

    def run(self, graph: CapturedGraph, inputs: Sequence[Any]) -> Any:
        probe = self._monitor._probes.get(graph) or self._monitor._probes.setdefault(graph, Probe(graph))
        probe.runs += 1
        self.probes.append(probe)
        self._device = device_among(inputs)
        self._compiles |= not graph.builds
        if self.report.mutates_inputs and graph.builds and not probe.is_done:
            self._is_disturbed = True
            return probe.measure(inputs)
        result = graph.run(inputs)
        if not self.report.mutates_inputs and not probe.is_done:
            self._measure_unseen(probe, inputs)
        return result

    def _measure_unseen(self, probe: Probe, inputs: Sequence[Any]) -> None:
        """A graph that changes nothing is measured at once, in runs of its own."""
        wait_for(self._device)
        began = time.perf_counter()
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            while not probe.is_done:
                probe.measure(inputs)
        self._probing_seconds += time.perf_counter() - began

    def finish(self) -> None:
        wait_for(self._device)
        seconds = time.perf_counter() - self._began - self._probing_seconds
        monitor = self._monitor
        with monitor._lock:
            monitor._calls += 1
            monitor._latest = self
            monitor._reports[id(self.report)] = self.report
            if self._compiles or self.report.seconds != self._backend_seconds:
                monitor._optimization_seconds += seconds
            elif not self._is_disturbed:
                monitor._plain_seconds.append(seconds)
