"""The `mode` and `options` of `torch.compile`, which PyTorch passes on unchecked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch

import fusewright as fw

_LONG_SEARCH = {"max_search_time": 240}
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {},
    "max-autotune": _LONG_SEARCH,
    "max-autotune-no-cudagraphs": _LONG_SEARCH,
}
_OPTIONS: dict[str, tuple[type, ...]] = {
    "algebraic_moves": (bool,),
    "allow_library": (bool,),
    "backend": (str,),
    "config": (str, type(None)),
    "max_search_time": (float, int),
    "previous_checkpoint": (str, os.PathLike, type(None)),
    "seed": (int,),
    "strict": (bool,),
    "use_cache": (bool,),
    "verbose": (bool,),
}


@dataclass(frozen=True)
class Settings:
    strict: bool
    backend: str
    search: Mapping[str, Any]

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any] | None) -> Settings:
        if mode is not None and mode not in _MODES:
            raise ValueError(f"fusewright: unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
        search = {**_MODES[mode or "default"], **(options or {})}
        for name, value in search.items():
            _check_option(name, value)
        return Settings(search.pop("strict", False), search.pop("backend", "auto"), search)

    def superoptimize(self, graph: fw.Graph, device: torch.device) -> fw.Kernel:
        """A kernel for tensors on `device`."""
        if device.type == "cpu":
            return graph.superoptimize(backend="cpu" if self.backend == "auto" else self.backend, **self.search)
        if self.backend == "cpu":
            raise ValueError(f"its tensors are on {device}, but the option backend is 'cpu'")
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a CUDA graph is being captured; call the function once before capturing it")
        return graph.superoptimize(backend=self.backend, device=device.index, **self.search)


def _check_option(name: str, value: Any) -> None:
    if name not in _OPTIONS:
        raise ValueError(f"fusewright: unknown option {name!r}; the options are {', '.join(_OPTIONS)}")
    if not isinstance(value, _OPTIONS[name]):
        raise TypeError(f"fusewright: the option {name} takes a {_OPTIONS[name][0].__name__}, not {value!r}")
    if name == "max_search_time" and not cast(float, value) >= 0:
        raise ValueError(f"fusewright: the option {name} must be 0 or more, not {value!r}")
    if name == "backend" and value not in (choices := ["auto", *fw.get_available_backends()]):
        raise ValueError(f"fusewright: the back end {value!r} cannot run here; choose from {', '.join(choices)}")
