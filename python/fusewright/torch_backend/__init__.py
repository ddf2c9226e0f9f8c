"""`torch.compile(model, backend="fusewright")`. What cannot be imported stays with PyTorch, and the report says why."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from . import _internals
from ._importer import graph_of
from ._partition import Region, find_regions, replace_region
from ._report import CompileReport, Fallback, last_report, report_for
from ._settings import Settings

__all__ = ["CompileReport", "Fallback", "FallbackError", "backend", "graph_of", "last_report"]

_WHOLE_GRAPH = "the whole graph"


class FallbackError(RuntimeError):
    """Raised in place of a fallback when the option `strict` is set."""


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one graph that Dynamo captured. `torch.compile` calls this."""
    compilation = _Compilation(Settings.parse(mode, options), report_for(_internals.current_compile_call()))
    return compilation.compile(module, example_inputs) or module.forward


class _Compilation:
    def __init__(self, settings: Settings, report: CompileReport) -> None:
        self._settings = settings
        self._report = report

    def compile(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any] | None:
        """None if PyTorch should run the graph as the user wrote it."""
        if _internals.has_symbolic_inputs(module):
            self._fall_back(_WHOLE_GRAPH, "its shapes are symbolic; pass dynamic=False to compile each shape by itself")
            return None
        aten, run = _internals.lower(module, example_inputs)
        if aten is None:
            self._fall_back(_WHOLE_GRAPH, "it needs gradients; call it under torch.no_grad()", warn=True)
            return None
        if any(map(_internals.mutates, aten.graph.nodes)):
            self._fall_back(_WHOLE_GRAPH, "it mutates an input")
            return None

        regions, unsupported = find_regions(aten.graph)
        for node, reason in unsupported.items():
            self._fall_back(str(node.target), reason)
        replaced = sum(self._replace(aten.graph, region) for region in regions)
        aten.recompile()
        return run if replaced else None

    def _replace(self, graph: fx.Graph, region: Region) -> bool:
        try:
            imported = region.imported()
            kernel = self._settings.superoptimize(imported.graph, region.device)
        except (RuntimeError, TypeError, ValueError) as error:
            self._fall_back(str(region), f"no kernel was made: {error}", warn=True)
            return False
        replace_region(graph, region, imported, kernel)
        self._report.regions.append(kernel.report)
        return True

    def _fall_back(self, what: str, reason: str, *, warn: bool = False) -> None:
        fallback = Fallback(what, reason)
        self._report.fallbacks.append(fallback)
        if self._settings.strict:
            raise FallbackError(f"fusewright: strict is set, but {fallback}")
        if warn:
            warnings.warn(f"fusewright: {fallback}", stacklevel=1)


_internals.register_unless_installed("fusewright", backend)
