"""The arguments of `superoptimize`, and its checkpoint."""

from __future__ import annotations

import numbers
import os
import re
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusewright import _core
from fusewright._backends import defaults, get_backend_info, get_default_backend, gpu_backend

_CONFIGS = ("mlp", "attention", "lora")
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
    options.max_search_seconds = _budget(seconds)
    options.seed = int(seed) % 2**64
    # Tune with as many threads as PyTorch's calls will get.
    if (torch := sys.modules.get("torch")) is not None:
        options.threads = torch.get_num_threads()
    return options


def apply_hints(options: _core.Options, config: str | None, hints: Mapping[str, Any]) -> None:
    if config is not None and config not in _CONFIGS:
        raise ValueError(f"superoptimize: config is one of {', '.join(_CONFIGS)}, not {config!r}; it may be left out")
    for name, value in hints.items():
        if name == "use_cached_graphs":
            options.use_cache = options.use_cache and bool(value)
        elif name == "search_time_limit_sec":
            options.max_search_seconds = _budget(value)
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
    graph: _core.Graph, options: _core.Options, verbose: bool, checkpoint: str | os.PathLike[str] | None
) -> _core.Kernel:
    if checkpoint is None:
        return _run(graph, options, verbose)
    path = Path(checkpoint)
    try:
        saved = _core.load(path) if path.exists() else None
    except RuntimeError:
        saved = None  # A kernel that cannot run on this machine.
    except ValueError as error:
        warnings.warn(f"superoptimize: previous_checkpoint is not used, and is left as it is: {error}", stacklevel=3)
        return _run(graph, options, verbose)
    if saved is not None and _answers(saved, graph, options):
        return saved
    kernel = _run(graph, options, verbose)
    try:
        kernel.save(path)
    except ValueError as error:
        warnings.warn(f"superoptimize: previous_checkpoint was not written: {error}", stacklevel=3)
    return kernel


def _budget(seconds: Any) -> float:
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"superoptimize: max_search_time is a number of seconds, not {seconds!r}")
    if not float(seconds) >= 0:
        raise ValueError(f"superoptimize: max_search_time must be 0 or more, not {seconds!r}")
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


def _answers(saved: _core.Kernel, graph: _core.Graph, options: _core.Options) -> bool:
    """Whether a saved kernel is one that this search could have returned."""
    report = saved.report
    return (
        report.program == graph._program
        and report.backend == (get_default_backend() if options.backend == "auto" else options.backend)
        and report.device in get_backend_info(report.backend)["detail"]
        and (saved.device is None or options.device_index in (-1, saved.device))
        and (report.stop_reason != "untimed" or options.max_search_seconds == 0)
        and (options.algebraic_moves or not report.derivation)
        and (options.allow_library or all(kernel.origin == "generated" for kernel in report.kernels))
    )


def _run(graph: _core.Graph, options: _core.Options, verbose: bool) -> _core.Kernel:
    if not verbose and os.environ.get("YIRAGE_VERBOSE", "").lower() in ("", "0", "false", "off"):
        return _core.superoptimize(graph, options, None)
    from fusewright._progress import Display  # rich is slow to import.

    with Display() as display:
        kernel = _core.superoptimize(graph, options, display.update)
    display.summarize(kernel.report)
    return kernel
