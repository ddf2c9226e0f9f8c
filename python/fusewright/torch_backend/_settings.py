"""The `mode` and `options` of `torch.compile`, which PyTorch passes on unchecked."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

import fusewright as fw
from fusewright import _bundle
from fusewright._search import CONFIGS, EXECUTORS, weights_of

_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"max_search_time": 240, "cuda_graphs": True},
    "max-autotune-no-cudagraphs": {"max_search_time": 240},
}
_NONE = type(None)
# Those that go to `superoptimize` as they are.
_SEARCH_OPTIONS: dict[str, tuple[Any, ...]] = {
    "algebraic_moves": (bool,),
    "allow_library": (bool,),
    "config": (str, _NONE),
    "executor": (str, _NONE),
    "objectives": (Mapping, _NONE),
    "previous_checkpoint": (str, os.PathLike, _NONE),
    "seed": (int,),
    "use_cache": (bool,),
    "verbose": (bool,),
}
_OPTIONS: dict[str, tuple[Any, ...]] = _SEARCH_OPTIONS | {
    "backend": (str,),
    "bundle": (str, os.PathLike, _NONE),
    "channels_last": (bool,),
    "cuda_graphs": (bool,),
    "exclude": (Callable, _NONE),
    "freeze": (bool,),
    "fuse": (bool,),
    "max_search_time": (float, int),
    "plan_memory": (bool,),
    "specialize_after": (int, _NONE),
    "strict": (bool,),
}
_CHOICES = {"config": CONFIGS, "executor": EXECUTORS}


@dataclass(frozen=True)
class Settings:
    """docs/pytorch.md gives their meanings."""

    search: Mapping[str, Any]
    backend: str = "auto"
    bundle: str | os.PathLike[str] | None = None
    channels_last: bool = True
    cuda_graphs: bool = False
    exclude: Callable[[fx.Node], str | None] | None = None
    freeze: bool = False
    fuse: bool = True
    max_search_time: float = 60
    plan_memory: bool = True
    specialize_after: int | None = 8
    strict: bool = False

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any] | None) -> Settings:
        if mode is not None and mode not in _MODES:
            raise ValueError(f"fusewright: unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
        given = {**_MODES[mode or "default"], **(options or {})}
        for name, value in given.items():
            _check_option(name, value)
        search = {name: value for name, value in given.items() if name in _SEARCH_OPTIONS and value is not None}
        if torch.compiler.config.force_disable_caches:
            search["use_cache"] = False
        return Settings(search, **{name: value for name, value in given.items() if name not in _SEARCH_OPTIONS})

    @property
    def searches_remotely(self) -> bool:
        return str(self.search.get("executor", "threads")) != "threads"

    @property
    def races_pytorch(self) -> bool:
        """Whether PyTorch's kernels, which are a library's, may win a region by being faster."""
        wants_ours = self.strict or not self.fuse or self.backend != "auto" or "objectives" in self.search
        return bool(self.search.get("allow_library", True)) and not wants_ours and self.bundle is None

    def superoptimize(self, graph: fw.Graph, device: torch.device, seconds: float) -> fw.Kernel:
        """A kernel for tensors on `device`."""
        search = functools.partial(self._search, graph, device, seconds)
        if self.bundle is None:
            return search()
        with contextlib.nullcontext() if device.type == "cpu" else torch.cuda.device(device):
            gpu = None if device.type == "cpu" else torch.cuda.current_device()
            return _bundle.kernel_from(self.bundle, graph, gpu, seconds > 0, search)

    def _search(self, graph: fw.Graph, device: torch.device, seconds: float) -> fw.Kernel:
        if device.type == "cpu":
            backend = "cpu" if self.backend == "auto" else self.backend
            return graph.superoptimize(backend, max_search_time=seconds, **self.search)
        if self.backend == "cpu":
            raise ValueError(f"its tensors are on {device}, but the option backend is 'cpu'")
        return graph.superoptimize(self.backend, max_search_time=seconds, device=device.index, **self.search)


def _check_option(name: str, value: Any) -> None:
    if name not in _OPTIONS:
        raise ValueError(f"fusewright: unknown option {name!r}; the options are {', '.join(sorted(_OPTIONS))}")
    if not isinstance(value, _OPTIONS[name]):
        raise TypeError(f"fusewright: the option {name} takes a {_OPTIONS[name][0].__name__}, not {value!r}")
    if (least := {"max_search_time": 0, "specialize_after": 1}.get(name)) is not None and value is not None:
        if not value >= least:
            raise ValueError(f"fusewright: the option {name} must be {least} or more, not {value!r}")
    elif name in _CHOICES and value not in (None, *_CHOICES[name]):
        raise ValueError(f"fusewright: the option {name} is one of {', '.join(_CHOICES[name])}, not {value!r}")
    elif name == "objectives":
        weights_of(value)
    elif name == "backend" and value not in (choices := ["auto", *fw.get_available_backends()]):
        raise ValueError(f"fusewright: the back end {value!r} cannot run here; choose from {', '.join(choices)}")
