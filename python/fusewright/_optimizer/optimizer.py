"""`Optimizer`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

import fusewright as fw
from fusewright import tiling
from fusewright._sample import arguments_of

from .config import OptimizationConfig
from .forward import Forward, with_forward
from .options import backend_options
from .precision import float_type_of, in_precision
from .report import ModelReport
from .tensors import device_of


class OptimizedModel:
    """Is called like the model, and has its attributes and methods, such as `generate`."""

    optimized_model: nn.Module
    report: ModelReport

    def __init__(self, optimized_model: nn.Module, report: ModelReport) -> None:
        vars(self).update(optimized_model=optimized_model, report=report)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.optimized_model(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "optimized_model":
            raise AttributeError(name)
        return getattr(self.optimized_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.optimized_model, name, value)

    def __repr__(self) -> str:
        return f"Optimized{self.optimized_model!r}"


class Optimizer:
    """Makes PyTorch models faster for inference.

    Args:
        backend: "auto" is the model's device. Otherwise one of `get_available_backends()`, or a chip to model: "yica",
            another built-in name, or a `tiling.Chip`. With a chip the model runs on the host.
        config: The default for `optimize`.
    """

    def __init__(self, backend: str | tiling.Chip = "auto", config: OptimizationConfig | None = None) -> None:
        self.backend = backend
        self.config = _checked(config) or OptimizationConfig()
        self._chip = chip_of(backend)
        if self._chip is None and backend != "auto" and not (info := fw.get_backend_info(str(backend)))["available"]:
            raise RuntimeError(f"Optimizer: the back end {backend!r} cannot run here: {info['detail']}")

    def optimize(
        self,
        model: Callable[..., Any],
        sample_input: Any = None,
        config: OptimizationConfig | None = None,
        **settings: Any,
    ) -> OptimizedModel:
        """The model itself is not changed.

        Args:
            model: A module, or a function of tensors.
            sample_input: A tensor, a tuple of arguments or a mapping of keywords, with which the model is called once
                now. Without it, the first call compiles.
            config: In the place of the optimizer's.
            settings: Fields of the configuration, or options of the torch.compile back end. A `backend` takes the
                place of the optimizer's.
        """
        config = _with_settings(_checked(config) or self.config, settings)
        if "backend" in settings or (self.backend == "auto" and "backend" in config.options):
            options = dict(config.options)
            other = Optimizer(options.pop("backend"), dataclasses.replace(config, options=options))
            return other.optimize(model, sample_input)
        module = as_module(model)
        self._check_device(device_of(module, sample_input))
        options = backend_options(config)
        if self._chip is None:
            options["backend"] = self.backend
        elif config.max_search_time is None:
            options["max_search_time"] = 0  # The host's speed is not what is asked about.

        converted = in_precision(module, config.target_precision)
        inner_type = float_type_of(config.target_precision)
        outer_type = next((each.dtype for each in module.parameters() if each.is_floating_point()), None)
        report = ModelReport(self._chip)
        forward = Forward(converted, options, report, inner_type, outer_type if inner_type else None)
        result = OptimizedModel(with_forward(converted, forward), report)
        if sample_input is not None:
            args, kwargs = arguments_of(sample_input)
            with torch.no_grad(), _statistics_kept(converted):
                result(*args, **kwargs)
        return result

    def _check_device(self, device: torch.device | None) -> None:
        wanted = device_type_of(self.backend)
        if device is not None and wanted not in (None, device.type):
            raise ValueError(
                f"optimize: the model is on {device}, but the back end {self.backend!r} needs it on {wanted}; "
                f"move it with model.to({wanted!r}), or leave the back end out"
            )


@contextlib.contextmanager
def _statistics_kept(model: nn.Module) -> Iterator[None]:
    """In training mode, a call would move the running statistics of the model's batch norms."""
    norms = [each for each in model.modules() if each.training and getattr(each, "track_running_stats", False)]
    saved = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers()]
    try:
        yield
    finally:
        for buffer, before in saved:
            buffer.copy_(before)


def chip_of(backend: str | tiling.Chip) -> tiling.Chip | None:
    """None for a back end that runs kernels."""
    if isinstance(backend, tiling.Chip):
        return backend
    if not isinstance(backend, str):
        raise TypeError(f"Optimizer: backend is a name or a tiling.Chip, not {backend!r}")
    runners = ["auto", *(status.name for status in fw.backend_statuses())] if backend != "auto" else [backend]
    if backend in runners:
        return None
    chips = {chip.name: chip for chip in tiling.builtin_chips()}
    if backend not in chips:
        raise ValueError(
            f"Optimizer: the back end {backend!r} is unknown; choose from {', '.join(runners)}, "
            f"or a chip to model: {', '.join(chips)}"
        )
    return chips[backend]


def device_type_of(backend: str | tiling.Chip) -> str | None:
    """Where PyTorch's tensors must lie for a back end. None if anywhere."""
    if backend == "auto":
        return None
    interpreted = backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    return "cpu" if backend == "cpu" or interpreted or chip_of(backend) else "cuda"


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def as_module(model: Callable[..., Any]) -> nn.Module:
    if isinstance(model, (OptimizedModel, torch.jit.ScriptModule)) or isinstance(getattr(model, "forward", 0), Forward):
        raise TypeError("optimize: the model is compiled already; pass the original")
    if not callable(model):
        raise TypeError(f"optimize: the model is a torch.nn.Module or a function, not a {type(model).__name__}")
    return model if isinstance(model, nn.Module) else _Function(model)


def _checked(config: OptimizationConfig | None) -> OptimizationConfig | None:
    if config is not None and not isinstance(config, OptimizationConfig):
        raise TypeError(f"Optimizer: config is an OptimizationConfig, not a {type(config).__name__}")
    return config


def _with_settings(config: OptimizationConfig, settings: dict[str, Any]) -> OptimizationConfig:
    names = [each.name for each in dataclasses.fields(config)]
    config = dataclasses.replace(config, **{name: value for name, value in settings.items() if name in names})
    others = {name: value for name, value in settings.items() if name not in names}
    if unknown := [name for name in others if name.startswith("enable_")]:
        raise TypeError(f"optimize: the setting {unknown[0]!r} is unknown; the configuration has {', '.join(names)}")
    return dataclasses.replace(config, options={**config.options, **others})
