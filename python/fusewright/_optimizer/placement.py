"""A model and its input, ready to be measured on a back end."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from fusewright._sample import arguments_of

from .config import OptimizationConfig
from .optimizer import Optimizer, as_module, device_type_of
from .precision import copy_with
from .report import ModelReport
from .tensors import device_of, map_tensors, state_of, wait_for

EAGER = "pytorch"


class Placed:
    """The model itself if it lies where the back end needs it, and else a copy. Use it under `inference`."""

    def __init__(self, model: nn.Module, sample: Any, backend: str, config: OptimizationConfig | None) -> None:
        self.device = device = device_of(model, sample) or torch.device("cpu")
        if (wanted := None if backend == EAGER else device_type_of(backend)) not in (None, device.type):
            self.device = torch.device(str(wanted))
        optimizer = None if backend == EAGER else Optimizer(backend, config)
        if self.device != device:
            model = copy_with(model, lambda tensor: tensor.to(self.device))
        self.arguments = map_tensors(lambda tensor: tensor.to(self.device), arguments_of(sample))
        self.original = model
        self.model: Callable[..., Any] = model
        self.report: ModelReport | None = None
        if optimizer:
            optimized = optimizer.optimize(model)
            self.model, self.report, model = optimized, optimized.report, optimized.optimized_model
        self.state = list(state_of(model))

    def __call__(self) -> Any:
        """Returns when the device has finished."""
        args, kwargs = self.arguments
        result = self.model(*args, **kwargs)
        wait_for(self.device)
        return result

    def seconds_of_call(self) -> float:
        began = time.perf_counter()
        self()
        return time.perf_counter() - began


@contextlib.contextmanager
def inference(model: Callable[..., Any]) -> Iterator[nn.Module]:
    """In training mode, a benchmark's calls would change the model's batch norms."""
    module = as_module(model)
    modes = [(each, each.training) for each in module.modules()]
    try:
        with torch.no_grad():
            yield module.eval()
    finally:
        for each, training in modes:
            each.training = training


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
