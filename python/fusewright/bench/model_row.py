"""Measures one whole model: ours through `torch.compile`, and its peers."""

from __future__ import annotations

import functools
import gc
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from fusewright import torch_backend
from fusewright._optimizer.precision import in_precision
from fusewright._optimizer.tensors import bytes_in, state_of, wait_for

from .memory import memory_growth
from .models import MODELS, Driven
from .row import attempt, compiled_peer
from .search import CACHE_VARIABLE
from .timing import Trial, median_seconds, new_trial

# Calls in a CPU's round at most. All rounds together must fit a decoder's cache.
_CPU_CALLS = 20


@dataclass(frozen=True)
class ModelSettings:
    device_type: str
    dtype: str
    peers: Sequence[str]
    # Of the back end.
    options: dict[str, Any]
    shrink: int = 1


@dataclass
class ModelRow:
    """The dictionaries are by contender. Cold and warm seconds are those of the first call in a process."""

    name: str
    weight_bytes: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    speedup: float | None = None
    error: dict[str, float] = field(default_factory=dict)
    cold_seconds: dict[str, float] = field(default_factory=dict)
    warm_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    # Ours: the launches of a call, and the operators that are left to PyTorch.
    launches: int = 0
    fallbacks: dict[str, int] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


class _Subject:
    def __init__(self, name: str, settings: ModelSettings, cache_folder: str | None) -> None:
        if cache_folder:
            os.environ[CACHE_VARIABLE] = cache_folder
        torch.compiler.reset()
        gc.collect()
        self._name = name
        self._settings = settings
        self.device = torch.device(settings.device_type)
        self.report = torch_backend.CompileReport()
        torch.manual_seed(0)
        with self.device:
            self.model = in_precision(MODELS[name].build(settings.shrink).eval(), settings.dtype)

    def driven(self, model: nn.Module) -> Driven:
        torch.manual_seed(1)
        with self.device:
            return MODELS[self._name].drive(model, self._settings.shrink)

    def contender(self, name: str, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        if name != "ours":
            return compiled_peer(name, step)
        backend = functools.partial(torch_backend.backend, options=self._settings.options, report=self.report)
        return torch.compile(step, backend=backend, dynamic=False)

    def first_call_seconds(self, function: Callable[[], Tensor], driven: Driven) -> float:
        driven.rewind()
        wait_for(self.device)
        began = time.perf_counter()
        function()
        wait_for(self.device)
        return time.perf_counter() - began

    def allocated_bytes(self) -> int:
        gc.collect()
        return torch.cuda.memory_allocated() if self.device.type == "cuda" else 0


@torch.no_grad()
def measure_model(name: str, settings: ModelSettings, cache_folder: str | None) -> ModelRow:
    subject = _Subject(name, settings, cache_folder)
    row = ModelRow(name, bytes_in(state_of(subject.model)))
    reference = _result_of(subject.driven(in_precision(subject.model, "float32")))
    driven = subject.driven(subject.model)
    # Random weights amplify rounding by much or little, so the limit follows eager's own error.
    limit = max(3 * _error(_result_of(driven), reference), 4 * torch.finfo(getattr(torch, settings.dtype)).eps, 1e-4)
    held_bytes = subject.allocated_bytes() or row.weight_bytes

    functions = {}
    for contender in ["ours", *settings.peers]:
        with attempt(name, contender, settings.device_type, row.failed):
            if settings.device_type == "cuda":
                torch.cuda.empty_cache()  # The tuner allocates outside PyTorch.
            before = subject.allocated_bytes()
            function = subject.contender(contender, driven.step)
            seconds = subject.first_call_seconds(function, driven)
            if contender != "eager":
                row.cold_seconds[contender] = seconds
            kept_bytes = subject.allocated_bytes() - before
            with memory_growth(subject.device) as growth:
                function()
            if growth.bytes is not None:
                row.peak_bytes[contender] = held_bytes + kept_bytes + growth.bytes
            functions[contender] = function

    trials: dict[str, Trial] = {}
    for contender, function in functions.items():
        with attempt(name, contender, settings.device_type, row.failed, announce=False):
            trial = new_trial(
                settings.device_type, function, [()] * (_CPU_CALLS if subject.device.type == "cpu" else 1)
            )
            driven.rewind()
            row.error[contender] = error = _error(trial.output(), reference)
            if not error <= limit:
                raise ValueError(f"wrong result: its error is {error:.1e}, and the limit {limit:.1e}")
            trials[contender] = trial
    row.seconds = median_seconds(trials)
    if "ours" in row.seconds and (peers := [row.seconds[peer] for peer in settings.peers if peer in row.seconds]):
        row.speedup = min(peers) / row.seconds["ours"]
    row.launches = sum(each.count * len(each.report.kernels) for each in subject.report.regions)
    for fallback in subject.report.fallbacks:
        row.fallbacks[fallback.operator] = row.fallbacks.get(fallback.operator, 0) + 1
    return row


@torch.no_grad()
def measure_warm_starts(
    name: str, settings: ModelSettings, cache_folder: str | None, contenders: Sequence[str]
) -> dict[str, float]:
    """For a new process, after `measure_model` has filled the caches on disk."""
    subject = _Subject(name, settings, cache_folder)
    driven = subject.driven(subject.model)
    return {each: subject.first_call_seconds(subject.contender(each, driven.step), driven) for each in contenders}


def _result_of(driven: Driven) -> Tensor:
    driven.rewind()
    return driven.step()


def _error(result: Tensor, reference: Tensor) -> float:
    return float((result.double() - reference.double()).norm() / reference.double().norm())
