"""The arguments of `superoptimize`."""

from __future__ import annotations

import math
import numbers
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fusewright import _core, _ray
from fusewright._backends import defaults, gpu_backend
from fusewright._checkpoint import Checkpoint

_OBJECTIVES = ("latency", "memory", "energy")
CONFIGS = ("mlp", "attention", "lora")
EXECUTORS = ("threads", "ray")
# Mirage's users narrow its enumeration and set up its timing with these. This search derives or measures all of that.
_HINTS = frozenset(
    {
        "blockdims",
        "fmaps",
        "franges",
        "griddims",
        "imaps",
        "is_formal_verified",
        "max_num_kernel_graph_op",
        "max_num_threadblock_graph_op",
        "num_search_thread",
        "omaps",
        "profile_iters",
        "save_codes",
        "use_graph_dataset",
        "use_symbolic_search",
        "warmup_iters",
    }
)


def options_for(backend: str | None, device: Any, seconds: float, seed: int) -> _core.Options:
    if backend is None:
        backend = "auto"
    if not isinstance(backend, str):
        raise TypeError(f"superoptimize: backend is a name, such as 'cpu' or 'cuda', not {backend!r}")
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"superoptimize: seed must be an integer, not {seed!r}")
    options = _core.Options()
    options.backend, options.device_index = _place(backend, device)
    options.max_search_seconds = budget_of(seconds)
    options.seed = int(seed) % 2**64
    # Tune with as many threads as PyTorch's calls will get.
    if (torch := sys.modules.get("torch")) is not None:
        options.threads = torch.get_num_threads()
    return options


def apply_hints(options: _core.Options, config: str | None, hints: Mapping[str, Any]) -> None:
    if config is not None and config not in CONFIGS:
        raise ValueError(f"superoptimize: config is one of {', '.join(CONFIGS)}, not {config!r}; it may be left out")
    for name, value in hints.items():
        if name == "use_cached_graphs":
            options.use_cache = options.use_cache and bool(value)
        elif name == "search_time_limit_sec":
            options.max_search_seconds = budget_of(value)
        elif name not in _HINTS:
            raise TypeError(f"superoptimize: the keyword {name!r} is unknown; help(fusewright.Graph) lists them")


def warn_about(kernel: _core.Kernel, options: _core.Options) -> None:
    """Tells the caller of `superoptimize` what it would not expect of this result."""
    doubts = [check for check in kernel.report.checks if "NOT PROVED" in check or "OUTSIDE" in check]
    if doubts:
        warnings.warn(
            f"superoptimize: no candidate passed every check, so compare this kernel's results on your own data, or "
            f"try a longer max_search_time or algebraic_moves=False. {'. '.join(doubts)}",
            RuntimeWarning,
            stacklevel=3,
        )
    if options.backend == "auto" and kernel.device is None:
        for status in _core.backend_statuses():
            if status.name != "cpu" and status.has_device and not status.available:
                warnings.warn(
                    f"superoptimize: there is a GPU, but this kernel is for the CPU; pass backend='cpu' if that is "
                    f"meant. {status.name}: {status.detail}",
                    RuntimeWarning,
                    stacklevel=3,
                )


def search(
    graph: _core.Graph,
    options: _core.Options,
    verbose: bool,
    checkpoint: str | os.PathLike[str] | None,
    executor: str | None,
) -> _core.Kernel:
    if executor not in (None, *EXECUTORS):
        raise ValueError(f"superoptimize: executor is 'threads' or 'ray', not {executor!r}")

    def run(on_timing: Callable[[str, str, float], None] | None) -> _core.Kernel:
        return _ray.search(graph, options) if executor == "ray" else _run(graph, options, verbose, on_timing)

    if checkpoint is None:
        return run(None)
    saved = Checkpoint(Path(checkpoint), graph, options)
    if (kernel := saved.result()) is None:
        saved.resume()
        kernel = run(saved.add_timing)
        saved.add_result(kernel)
        if saved.problem:
            warnings.warn(f"superoptimize: previous_checkpoint {saved.problem}", stacklevel=3)
    return kernel


def weights_of(objectives: Mapping[str, float] | None) -> tuple[float, float, float]:
    """Those of latency, memory and energy, scaled to a sum of 1."""
    if objectives is None:
        return 1, 0, 0
    if not isinstance(objectives, Mapping):
        raise TypeError(f"objectives are weights, such as {{'latency': 0.7, 'memory': 0.3}}, not {objectives!r}")
    for name, weight in objectives.items():
        if name not in _OBJECTIVES:
            raise ValueError(f"the objective {name!r} is unknown; choose from {', '.join(_OBJECTIVES)}")
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"the weight of the objective {name} must be a number, 0 or more, not {weight!r}")
    if not (total := sum(objectives.values())):
        raise ValueError("objectives need a weight above 0; leave them out for latency alone")
    latency, memory, energy = (float(objectives.get(name, 0) / total) for name in _OBJECTIVES)
    return latency, memory, energy


def budget_of(seconds: Any, caller: str = "superoptimize") -> float:
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"{caller}: max_search_time is a number of seconds, not {seconds!r}")
    if not float(seconds) >= 0:
        raise ValueError(f"{caller}: max_search_time must be 0 or more, not {seconds!r}")
    return float(seconds)


def _place(backend: str, device: Any) -> tuple[str, int]:
    """The back end, and the GPU's index or -1."""
    index = -1 if defaults.device is None else defaults.device
    if device is not None:
        match = re.fullmatch(r"(cpu)(?::0)?|cuda|(?:cuda:)?([0-9]{1,4})", str(device))
        if match is None:
            raise ValueError(f"superoptimize: device is a GPU's index, 'cpu', 'cuda' or like 'cuda:1', not {device!r}")
        if backend == "auto":
            backend = match[1] or gpu_backend()
        if (backend == "cpu") != bool(match[1]):
            raise ValueError(f"superoptimize: the device {device!r} is not of the back end {backend!r}; leave one out")
        index = index if match[2] is None else int(match[2])
    elif backend == "auto":
        backend = defaults.backend
    return backend, -1 if backend == "cpu" else index


def _run(
    graph: _core.Graph, options: _core.Options, verbose: bool, on_timing: Callable[[str, str, float], None] | None
) -> _core.Kernel:
    if not verbose and os.environ.get("YIRAGE_VERBOSE", "").lower() in ("", "0", "false", "off"):
        return _core.superoptimize(graph, options, None, on_timing)
    from fusewright._progress import Display  # rich is slow to import.

    with Display() as display:
        kernel = _core.superoptimize(graph, options, display.update, on_timing)
    display.summarize(kernel.report)
    return kernel
