"""From an ATen graph to a function that runs it: rewrites, partition, kernels and assembly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from . import _freeze, _rewrites
from ._assembly import assemble
from ._cuda_graphs import CudaGraphs, is_capturing, why_not_captured
from ._dataflow import Dataflow
from ._indexed_operators import WRITES
from ._internals import is_symbolic, recorded
from ._kernels import Kernels
from ._layout import use_channels_last
from ._nodes import argument, base_of, device_of, exclude, name_of
from ._partition import Region, schedule
from ._report import Fallback
from ._settings import Settings
from ._stages import stages_of

_ALIGNMENT = 16


@dataclass(frozen=True)
class Source:
    """An ATen graph's module, and what is known of its inputs, by their places."""

    module: fx.GraphModule
    weights: Collection[int]
    # Those whose addresses stay the same from call to call.
    pinned: Collection[int]


class Program:
    """Takes over `graph`, which has the inputs of `source`. `args` are those of some call, or None."""

    def __init__(
        self,
        source: Source,
        graph: fx.Graph,
        args: Sequence[Any] | None,
        kernels: Kernels,
        seconds: float,
    ) -> None:
        self._settings, self._kernels = kernels.settings, kernels
        self._root, self._graph = source.module, graph
        inputs = graph.find_nodes(op="placeholder")
        written = {base_of(argument(node, 0)) for node in graph.nodes if node.target in WRITES}
        weights = [inputs[place] for place in source.weights if not is_symbolic(recorded(inputs[place]))]
        frozen = set(weights) - written if self._settings.freeze else set()
        self._folded = _rewrite(graph, frozen, self._settings)
        folded = self._folded.inputs if self._folded else []

        flow = Dataflow(graph, repeats_work=self._settings.fuse)
        for node, reason in flow.foreign.items():
            if reason:
                kernels.fall_back(Fallback(name_of(node), reason))
        units = schedule(flow, stages_of(flow) if self._settings.fuse else {}, {*frozen, *folded})
        examples = {node: each for node, each in zip(inputs, args or (), strict=False) if node not in written}
        chosen = kernels.for_regions([unit for unit in units if isinstance(unit, Region)], seconds, examples)

        self._run = assemble(self._root, flow, units, chosen, plan_memory=self._settings.plan_memory)
        updated = {target for region in chosen for target in region.written.values()}
        self._updated = [place for place, node in enumerate(inputs) if node in updated]
        if self._settings.cuda_graphs:
            places = (place for place, node in enumerate((*inputs, *folded)) if node in written or node in folded)
            self._capture({*source.pinned, *places})

    def __call__(self, *args: Any) -> Any:
        if self._folded:
            args += tuple(self._folded.values_for(args, keep=lambda: not is_capturing(args)))
        for place in self._updated:
            # An input that is only read would be copied, but a kernel must write where the tensor lies.
            if args[place].data_ptr() % _ALIGNMENT:
                return self._in_pytorch(*args)
        return self._run(*args)

    @functools.cached_property
    def _in_pytorch(self) -> Callable[..., Any]:
        return fx.GraphModule(self._root, self._graph).forward

    def _capture(self, pinned: Collection[int]) -> None:
        def refuse(reason: str) -> None:
            self._kernels.fall_back(Fallback("the launching of kernels", f"no CUDA graph: {reason}"))

        tensors = (node for node in self._graph.nodes if isinstance(recorded(node), torch.Tensor))
        device = next((device_of(node) for node in tensors if device_of(node).type == "cuda"), None)
        if device and (reason := why_not_captured(self._graph)):
            refuse(reason)
        elif device:
            self._run = CudaGraphs(self._run, device, pinned, refuse)


def _rewrite(graph: fx.Graph, frozen: Collection[fx.Node], settings: Settings) -> _freeze.Folded | None:
    if settings.exclude:
        for node in graph.nodes:
            if node.op == "call_function" and (reason := settings.exclude(node)):
                exclude(node, reason)
    _rewrites.simplify(graph)
    _rewrites.write_in_place(graph)
    if settings.fuse:
        _rewrites.separate_slices(graph)
        _rewrites.pair_halves(graph)
    if frozen:
        _freeze.fold_batch_norms(graph, frozen)
    if settings.channels_last:
        use_channels_last(graph)
    if not frozen:
        return None
    _freeze.lay_out_filters(graph, frozen)
    folded = _freeze.Folded(graph, frozen)
    return folded if folded.inputs else None
