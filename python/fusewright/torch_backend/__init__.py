"""`torch.compile(model, backend="fusewright")`. What cannot be imported stays with PyTorch, and the report says why."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from . import _internals
from ._cuda_graphs import is_capturing
from ._importer import graph_of
from ._kernels import Kernels
from ._program import Source
from ._report import CompileReport, Fallback, FallbackError, RegionReport, last_report, set_last_report
from ._settings import Settings
from ._shapes import Dispatcher

__all__ = ["CompileReport", "Fallback", "FallbackError", "RegionReport", "backend", "graph_of", "last_report"]

# What the graphs of one `torch.compile` call share, by the id of an object that stands for that call.
_calls: dict[int, Kernels] = {}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    report: CompileReport | None = None,
) -> Callable[..., Any]:
    """Compiles one graph that Dynamo captured. `torch.compile` calls this. Given a `report`, it adds to that one."""
    kernels = _kernels_for(Settings.parse(mode, options), report)
    report = kernels.report
    set_last_report(report)
    began = time.perf_counter()
    _internals.keep_attention_whole(module)
    aten, run = _internals.lower(module, example_inputs)
    report.seconds += time.perf_counter() - began
    if aten is None:
        report.mutates_inputs = True
        fallback = Fallback("the whole graph", "it needs gradients; call it under torch.no_grad()")
        kernels.fall_back(fallback, warn=True)
        return module.forward
    report.mutates_inputs |= any(map(_internals.mutates, aten.graph.nodes))

    # Inputs that share memory, and tensor subclasses, reach the ATen graph in another number and order.
    are_kept = _internals.keeps_inputs(aten, example_inputs)
    weights = _internals.weights_among(module, example_inputs) if are_kept else set()
    marked = {place for place, each in enumerate(example_inputs) if are_kept and _internals.has_static_address(each)}
    dispatcher = Dispatcher(Source(aten, weights, weights | marked), kernels)
    if not is_capturing(example_inputs):
        dispatcher.prepare(example_inputs if are_kept else None)
    aten.forward = dispatcher
    return run


def _kernels_for(settings: Settings, report: CompileReport | None) -> Kernels:
    call = _internals.current_compile_call()
    kernels = _calls.get(id(call))
    if kernels is None or kernels.settings != settings or (report is not None and report is not kernels.report):
        kernels = Kernels(settings, CompileReport() if report is None else report)
        if call is not None:
            _calls[id(call)] = kernels
            weakref.finalize(call, _calls.pop, id(call), None)
    return kernels


_internals.register_unless_installed("fusewright", backend)
