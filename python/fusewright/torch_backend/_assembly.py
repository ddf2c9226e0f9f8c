"""Writes the function that runs a partitioned graph."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw
from fusewright import _core

from ._dataflow import Dataflow
from ._partition import Region


def assemble(
    root: torch.nn.Module,
    flow: Dataflow,
    units: Sequence[Region | fx.Node],
    kernels: Mapping[Region, fw.Kernel],
    *,
    plan_memory: bool,
) -> Callable[..., Any]:
    """PyTorch runs the regions that have no kernel. With `plan_memory`, each run of the others is one native call."""

    def run_of(unit: Region | fx.Node) -> object:
        if not isinstance(unit, Region) or unit not in kernels:
            return None
        # A kernel that prepares constants keeps them for each set of tensors, which only its own call does.
        return unit.device if plan_memory and not _core.prepares(kernels[unit]) else unit

    writer = _Writer(flow.graph.find_nodes(op="placeholder"))
    for key, run in itertools.groupby(units, run_of):
        if key is None:
            for unit in run:
                writer.add_operators(unit.nodes if isinstance(unit, Region) else [unit])
        else:
            writer.add_kernels(flow, [(unit, kernels[unit]) for unit in run if isinstance(unit, Region)])
    return writer.finish(root, flow.graph.output_node().args[0])


def in_pytorch(region: Region) -> Callable[..., Any]:
    """The region's own operators, as a function of its inputs."""
    writer = _Writer(region.inputs)
    writer.add_operators(region.nodes)
    return writer.finish(torch.nn.Module(), region.outputs)


class _Writer:
    def __init__(self, inputs: Sequence[fx.Node]) -> None:
        self._graph = fx.Graph()
        self._values = {node: self._graph.placeholder(node.name) for node in inputs}

    def _value_of(self, node: fx.Node) -> fx.Node:
        """Inlined operators are written when they are first needed, so a view that only kernels read costs nothing."""
        if node not in self._values:
            self._values[node] = self._graph.node_copy(node, self._value_of)
        return self._values[node]

    def add_operators(self, nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            self._value_of(node)

    def add_kernels(self, flow: Dataflow, steps: Sequence[tuple[Region, fw.Kernel]]) -> None:
        regions = [region for region, _ in steps]
        written = {node: target for region in regions for node, target in region.written.items()}
        members = {node for region in regions for node in region.nodes}
        reads = [[written.get(node, node) for node in region.inputs] for region in regions]
        inputs = list(dict.fromkeys(node for nodes in reads for node in nodes if node not in members))
        outputs = [node for region in regions for node in region.outputs]
        results = [node for node in outputs if not members.issuperset(flow.readers_of(node))]
        if len(steps) == 1:
            run = _call_of(steps[0][1])
        else:
            number = {node: place for place, node in enumerate((*inputs, *outputs))}
            numbered = [
                (kernel, [number[node] for node in nodes]) for (_, kernel), nodes in zip(steps, reads, strict=True)
            ]
            beside = torch.empty(1, device=regions[0].device)
            run = _call_of_all(_core.KernelSequence(len(inputs), numbered, [number[node] for node in results], beside))
        call = self._graph.call_function(run, tuple(map(self._value_of, inputs)))
        for place, node in enumerate(results):
            self._values[node] = self._graph.call_function(operator.getitem, (call, place))
        for node, target in written.items():
            self._values[node] = self._values[target]

    def finish(self, root: torch.nn.Module, results: Any) -> Callable[..., Any]:
        self._graph.output(fx.node.map_arg(results, self._value_of))
        return fx.GraphModule(root, self._graph).forward


# An fx graph can only call what has a name.


def _call_of(kernel: fw.Kernel) -> Callable[..., Any]:
    def run_kernel(*tensors: torch.Tensor) -> Any:
        return kernel(inputs=tensors)

    return run_kernel


def _call_of_all(sequence: _core.KernelSequence) -> Callable[..., Any]:
    def run_kernels(*tensors: torch.Tensor) -> Any:
        return sequence(*tensors)

    return run_kernels
