"""Cuts an ATen graph into regions at the operators that cannot be imported, and puts kernels in their place.

A region is a run of consecutive operators, so no path can leave it and come back. Views and fills belong to no
region: PyTorch still makes those that it needs, which keeps every alias, and each region imports those that it reads.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import fx

import fusewright as fw

from ._importer import Importer, results_of, why_unsupported
from ._operators import FREE


@dataclass
class Region:
    device: torch.device
    # The views and fills of the whole graph.
    free: set[fx.Node]
    nodes: list[fx.Node] = field(default_factory=list)

    def imported(self) -> Importer:
        members = set(self.nodes)
        importer = Importer(members | self.free)
        # In order, so that a long chain of operators does not recurse.
        for node in self.nodes:
            importer.value_of(node)
        for node in self.nodes:
            if self._is_read_outside(node, members):
                importer.add_output(node)
        if not importer.inputs:
            raise ValueError("it reads no tensor")
        return importer

    def _is_read_outside(self, node: fx.Node, members: set[fx.Node]) -> bool:
        return any(
            self._is_read_outside(user, members) if user in self.free else user not in members for user in node.users
        )

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(str(node.target) for node in self.nodes if node.target is not operator.getitem))


def find_regions(graph: fx.Graph) -> tuple[list[Region], dict[fx.Node, str]]:
    """The regions in order, and the operators between them, each with the reason why it cannot be imported."""
    _erase_unused(graph, {node for node in graph.nodes if node.target is operator.getitem})
    regions: list[Region] = []
    unsupported: dict[fx.Node, str] = {}
    free: set[fx.Node] = set()
    region_of: dict[fx.Node, Region] = {}
    current: Region | None = None
    for node in graph.nodes:
        if node.op != "call_function":
            current = None
        elif node.target is operator.getitem:
            source = cast(fx.Node, node.args[0])
            if source in free:
                free.add(node)
            elif source in region_of:
                region_of[source].nodes.append(node)
            else:
                current = None
        elif reason := why_unsupported(node):
            unsupported[node] = reason
            current = None
        elif node.target in FREE:
            free.add(node)
        else:
            device = results_of(node)[0].device
            if current is None or current.device != device:
                current = Region(device, free)
                regions.append(current)
            current.nodes.append(node)
            region_of[node] = current
    return regions, unsupported


def replace_region(graph: fx.Graph, region: Region, imported: Importer, kernel: fw.Kernel) -> None:
    def run_kernel(*tensors: torch.Tensor) -> Any:
        return kernel(inputs=tensors)

    with graph.inserting_before(region.nodes[0]):
        call = graph.call_function(run_kernel, tuple(imported.inputs))
        for position, node in enumerate(imported.outputs):
            result = graph.call_function(operator.getitem, (call, position))
            node.replace_all_uses_with(result, propagate_meta=True)
    _erase_unused(graph, region.free.union(region.nodes))


def _erase_unused(graph: fx.Graph, candidates: set[fx.Node]) -> None:
    for node in reversed(graph.nodes):
        if node in candidates and not node.users:
            graph.erase_node(node)
