"""Measured kernel times against their floors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import fusewright as fw

from .probe import Findings
from .report import ModelReport

# A floor below this is lost in the cost of a launch.
_SMALL_SECONDS = 2e-6


@dataclass(frozen=True)
class Bottleneck:
    """Times are totals over the calls that were watched.

    Attributes:
        impact: The time above the floor, in percent of all the time. Without a floor, the whole time counts.
        floor_ms: Modelled: a generated kernel's bytes or arithmetic at the chip model's peak. None for other work.
    """

    component: str
    impact: float
    optimization_suggestion: str
    measured_ms: float
    floor_ms: float | None


def bottlenecks_of(profiles: Sequence[tuple[Findings, int]], reports: Sequence[ModelReport]) -> list[Bottleneck]:
    """Each profile comes with the number of runs that it stands for."""
    seconds: dict[str, float] = defaultdict(float)
    launches: dict[str, int] = defaultdict(int)
    for findings, runs in profiles:
        for name, each in findings.kernel_seconds.items():
            seconds[name] += runs * each
            launches[name] += runs * findings.launches[name]
    busy = sum(seconds.values())
    total = max(sum(runs * findings.seconds for findings, runs in profiles), busy)
    if not total:
        return []
    ours = {
        kernel.name: (kernel, region)
        for report in reports
        for region in report.regions
        for kernel in region.report.kernels
    }

    def found(component: str, measured: float, floor: float | None, suggestion: str) -> Bottleneck:
        impact = 100 * max(measured - (floor or 0), 0) / total
        return Bottleneck(component, round(impact, 1), suggestion, 1e3 * measured, floor and 1e3 * floor)

    between = "Give each call more work, remove the report's fallbacks, or on a GPU try cuda_graphs=True if it is off."
    bottlenecks = [found("Python and launches between the kernels", total - busy, None, between)]
    for name, measured in seconds.items():
        if name in ours:
            kernel, region = ours[name]
            operators = ", ".join(dict.fromkeys(map(_short_name, region.operators))) or "a change of layout"
            floor = launches[name] * max(kernel.memory_seconds, kernel.arithmetic_seconds)
            bottlenecks.append(found(f"{name} (of {operators})", measured, floor, _advice(kernel, region.report)))
        else:
            bottlenecks.append(found(f"{name} (PyTorch)", measured, None, _fallback_advice(name, reports)))
    return sorted(bottlenecks, key=lambda each: -each.impact)


def _short_name(operator: str) -> str:
    return operator.removeprefix("aten::").removeprefix("aten.").partition(".")[0]


def _advice(kernel: fw.KernelReport, search: fw.Report) -> str:
    if max(kernel.memory_seconds, kernel.arithmetic_seconds) < _SMALL_SECONDS:
        return "It has too little work to fill the device: use a larger batch."
    if search.stop_reason != "converged":
        return f"Its search ended early ({search.stop_reason}): raise max_search_time."
    if kernel.memory_seconds > kernel.arithmetic_seconds:
        return f"It moves {kernel.bytes / 1e6:.3g} MB: a narrower target_precision moves less."
    return f"It does {kernel.flops / 1e9:.3g} GFLOP: on a GPU, a 16-bit target_precision uses the matrix units."


def _fallback_advice(name: str, reports: Sequence[ModelReport]) -> str:
    reasons = {_short_name(each.operator): each.reason for report in reports for each in report.fallbacks}
    if reason := reasons.get(_short_name(name)):
        return f"It is left to PyTorch: {reason}."
    return "PyTorch runs it; the report's fallbacks say which operators it runs, and why."
