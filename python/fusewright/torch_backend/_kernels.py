"""Finds a kernel for each distinct region, within one budget."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

import fusewright as fw
from fusewright import _ray

from ._partition import Region
from ._race import lead_of_pytorch
from ._report import CompileReport, Fallback, FallbackError, RegionReport
from ._settings import Settings

# The rest of a graph's budget is for tracing, and for searches that overrun.
_SEARCH_SHARE = 0.85
# A search with less time would time next to nothing, and a region with less of the cost has nothing to gain.
_LEAST_SECONDS = 1.0
_LEAST_COST_SHARE = 0.005
# Each search holds test data as large as its region's tensors.
_MAX_THREADS = 4


@dataclass
class _Choice:
    """A kernel with its entry in the report, or the reason why PyTorch runs the region."""

    kernel: fw.Kernel | None = None
    entry: RegionReport | None = None
    reason: str = ""
    is_failure: bool = False


class Kernels:
    """Serves all graphs of one `torch.compile` call."""

    def __init__(self, settings: Settings, report: CompileReport) -> None:
        self.settings = settings
        self.report = report
        self._choices: dict[Hashable, _Choice] = {}

    @property
    def has_searched(self) -> bool:
        return bool(self._choices)

    def fall_back(self, fallback: Fallback, *, warn: bool = False) -> None:
        self.report.fallbacks.append(fallback)
        if self.settings.strict:
            raise FallbackError(f"fusewright: strict is set, but {fallback}")
        if warn:
            warnings.warn(f"fusewright: {fallback}", stacklevel=1)

    def for_regions(
        self, regions: Sequence[Region], seconds: float, examples: Mapping[fx.Node, Any]
    ) -> dict[Region, fw.Kernel]:
        """Reports those that get no kernel. `examples` has real inputs of the graph, which are only read."""
        groups: dict[Hashable, list[Region]] = {}
        for region in regions:
            try:
                if region.inputs:
                    groups.setdefault(region.key, []).append(region)
            except (RuntimeError, TypeError, ValueError) as error:
                self.fall_back(Fallback(str(region), f"no kernel was made: {error}"), warn=True)
        budgets = _shares({key: len(group) * group[0].cost for key, group in groups.items()}, seconds)
        new = [key for key in groups if key not in self._choices]
        found = self._search_all({key: (groups[key][0], budgets[key]) for key in new}, len(regions) > 1)
        for key in new:
            self._choices[key] = self._raced(found[key], groups[key], examples) if budgets[key] else found[key]

        kernels: dict[Region, fw.Kernel] = {}
        for key, group in groups.items():
            if kernel := self._use(self._choices[key], group):
                kernels.update(dict.fromkeys(group, kernel))
        return kernels

    def _search_all(self, jobs: Mapping[Hashable, tuple[Region, float]], in_model: bool) -> dict[Hashable, _Choice]:
        """Searches that time nothing on this machine run side by side. The others have it to themselves."""
        is_remote = self.settings.searches_remotely
        together = [key for key, (_, seconds) in jobs.items() if is_remote or not seconds]
        found: dict[Hashable, _Choice] = {}
        if len(together) > 1 and not self.settings.search.get("verbose"):
            with _ray.waiting_threads(len(together)) if is_remote else _local_threads() as pool:
                choices = pool.map(lambda key: self._search(*jobs[key], in_model), together)
                found.update(zip(together, choices, strict=True))
        return found | {key: self._search(*job, in_model) for key, job in jobs.items() if key not in found}

    def _search(self, region: Region, seconds: float, in_model: bool) -> _Choice:
        settings = self.settings
        if in_model and region.is_short_on_gpu:
            # A library's call is no dependent launch. Timed alone, it does not pay for stalling its neighbours.
            settings = replace(settings, search={**settings.search, "allow_library": False})
        try:
            return _Choice(settings.superoptimize(region.imported.graph, region.device, seconds))
        except (RuntimeError, TypeError, ValueError) as error:
            return _Choice(reason=f"no kernel was made: {error}", is_failure=True)

    def _raced(self, choice: _Choice, group: Sequence[Region], examples: Mapping[fx.Node, Any]) -> _Choice:
        if choice.kernel is None or not self.settings.races_pytorch:
            return choice
        try:
            lead = lead_of_pytorch(group, choice.kernel, examples)
        except (IndexError, RuntimeError):
            return choice  # No memory for the race, or the made-up indices were out of range.
        return choice if lead is None else _Choice(reason=f"PyTorch measured {lead:.2g} times as fast as the kernel")

    def _use(self, choice: _Choice, group: Sequence[Region]) -> fw.Kernel | None:
        if choice.kernel is None:
            for region in group:
                fallback = Fallback(str(region), choice.reason)
                self.fall_back(fallback, warn=choice.is_failure and region is group[0])
            return None
        if choice.entry is None:
            choice.entry = RegionReport(choice.kernel.report, group[0].operators, 0)
            self.report.regions.append(choice.entry)
        choice.entry.count += len(group)
        return choice.kernel


@contextlib.contextmanager
def _local_threads() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(min(_MAX_THREADS, len(os.sched_getaffinity(0))))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # After Ctrl-C, no other search starts.


def _shares(costs: Mapping[Hashable, float], seconds: float) -> dict[Hashable, float]:
    """The seconds for each search. They do not depend on the clock, so a later process finds its results cached."""
    if len(costs) == 1:
        return dict.fromkeys(costs, seconds)
    least_cost = _LEAST_COST_SHARE * sum(costs.values())
    # A long kernel has more to gain, but no more candidates to try.
    weights = {key: cost**0.25 for key, cost in costs.items() if cost >= least_cost}
    # Even a first choice has to be compiled and checked.
    left = _SEARCH_SHARE * seconds - _LEAST_SECONDS * (len(costs) - len(weights))
    for key in sorted(weights, key=weights.__getitem__):
        if left * weights[key] >= _LEAST_SECONDS * sum(weights.values()):
            break
        del weights[key]
        left -= _LEAST_SECONDS
    return {key: round(left * weights[key] / sum(weights.values()), 1) if key in weights else 0 for key in costs}
