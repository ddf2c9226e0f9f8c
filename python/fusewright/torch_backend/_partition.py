"""Turns labelled operators into regions, and puts those in an order among the operators that PyTorch runs."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Container, Hashable, Mapping
from functools import cached_property

from torch import fx

from ._dataflow import Dataflow, reduces
from ._importer import Importer
from ._indexed_operators import LOOKUPS, WRITES
from ._nodes import argument, bytes_of, depth_of, device_of, name_of, results_of

# Beyond these, a search takes long and finds no more.
_MAX_OPERATORS = 256
_MAX_REDUCTIONS = 24
# For a rough cost, in bytes moved: the arithmetic that takes as long as a byte, and what a launch is worth.
_TERMS_PER_BYTE = {"cpu": 2, "cuda": 64}
_LAUNCH_BYTES = {"cpu": 1 << 16, "cuda": 1 << 22}
# About 20 us on a GPU.
_SHORT_BYTES = 1 << 26


class Region:
    """Operators that are searched as one program."""

    def __init__(self, flow: Dataflow, nodes: list[fx.Node], constants: Container[fx.Node]) -> None:
        self.device = device_of(nodes[0])
        self.nodes = [each for node in nodes for each in (node, *filter(flow.is_result, node.users))]
        self.written = {node: argument(node, 0) for node in nodes if node.target in WRITES}
        members = set(self.nodes)
        self.outputs = [
            node
            for node in self.nodes
            if node not in self.written
            and not any(map(flow.is_result, node.users))
            and not members.issuperset(flow.readers_of(node))
        ]
        self._inside = _Either(members, flow.inlined)
        self._constants = constants

    @cached_property
    def imported(self) -> Importer:
        importer = Importer(self._inside, self._constants)
        # In order, so that a long chain of operators does not recurse.
        for node in self.nodes:
            importer.value_of(node)
        for node in self.outputs:
            importer.add_output(node)
        return importer

    @property
    def inputs(self) -> list[fx.Node]:
        return self.imported.inputs

    @property
    def key(self) -> Hashable:
        """Equal for regions that one kernel serves."""
        return self.device, self.imported.graph._program, tuple(node in self._constants for node in self.inputs)

    @property
    def operators(self) -> list[str]:
        return [name_of(node) for node in self.nodes if hasattr(node.target, "overloadpacket")]

    @property
    def cost(self) -> float:
        """Only good for comparing regions roughly."""
        tables = {node.args[0] for node in self.nodes if node.target in LOOKUPS or node in self.written}
        traffic = sum(bytes_of(node) for node in (*self.inputs, *self.outputs) if node not in tables)
        terms = sum(results_of(node)[0].numel() * depth_of(node) for node in self.nodes if depth_of(node) > 1)
        return float(max(traffic, terms / _TERMS_PER_BYTE[self.device.type]) + _LAUNCH_BYTES[self.device.type])

    @property
    def is_short_on_gpu(self) -> bool:
        """Products of float32 take far longer than their cost says."""
        has_wide_product = any(depth_of(node) > 1 and results_of(node)[0].itemsize > 2 for node in self.nodes)
        return self.device.type == "cuda" and self.cost < _SHORT_BYTES and not has_wide_product

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(self.operators or map(name_of, self.nodes)))


class _Either:
    def __init__(self, first: Container[fx.Node], second: Container[fx.Node]) -> None:
        self._first, self._second = first, second

    def __contains__(self, node: object) -> bool:
        return node in self._first or node in self._second


def schedule(
    flow: Dataflow, labels: Mapping[fx.Node, Hashable], constants: Container[fx.Node] = ()
) -> list[Region | fx.Node]:
    """Regions and foreign operators in an order that can run. The foreign ones keep theirs.

    Nodes of one label become one region, unless a path leaves them and comes back.
    """
    before = {node: flow.predecessors_of(node) for node in (*flow.computed, *flow.foreign)}
    for first, second in itertools.pairwise(flow.foreign):
        before[second].append(first)
    groups: dict[Hashable, list[fx.Node]] = {}
    for node in sorted(before, key=flow.position.__getitem__):
        groups.setdefault(labels.get(node, node), []).append(node)
    units: list[Region | fx.Node] = []
    for nodes in _Order(list(groups.values()), before, flow.position).parts():
        units += nodes if nodes[0] in flow.foreign else [Region(flow, part, constants) for part in _pieces(nodes)]
    return units


class _Order:
    """A topological sort of groups. When none is ready, the one with the earliest node gives up its ready part."""

    def __init__(
        self, groups: list[list[fx.Node]], before: Mapping[fx.Node, list[fx.Node]], position: Mapping[fx.Node, int]
    ) -> None:
        self._groups, self._before, self._position = groups, before, position
        self._group_of = {node: number for number, nodes in enumerate(groups) for node in nodes}
        self._waits = [0] * len(groups)
        self._waiting: dict[fx.Node, list[int]] = {node: [] for node in before}
        for node, number in self._group_of.items():
            for other in before[node]:
                if self._group_of[other] != number:
                    self._waits[number] += 1
                    self._waiting[other].append(number)
        self._ready: list[tuple[int, int]] = []
        self._done: set[fx.Node] = set()

    def parts(self) -> list[list[fx.Node]]:
        for number in range(len(self._groups)):
            self._offer(number)
        parts = []
        in_order = iter(sorted(self._before, key=self._position.__getitem__))
        while len(self._done) < len(self._before):
            if self._ready:
                number = heapq.heappop(self._ready)[1]
            else:
                number = self._group_of[next(node for node in in_order if node not in self._done)]
            parts.append(self._take(number))
        return parts

    def _offer(self, number: int) -> None:
        if self._waits[number] == 0:
            heapq.heappush(self._ready, (self._position[self._groups[number][-1]], number))

    def _take(self, number: int) -> list[fx.Node]:
        part = []
        for node in self._groups[number]:
            if node not in self._done and self._done.issuperset(self._before[node]):
                part.append(node)
                self._done.add(node)
                for other in self._waiting[node]:
                    self._waits[other] -= 1
                    self._offer(other)
        return part


def _pieces(nodes: list[fx.Node]) -> list[list[fx.Node]]:
    pieces: list[list[fx.Node]] = [[]]
    reductions = 0
    for node in nodes:
        if len(pieces[-1]) == _MAX_OPERATORS or (reductions == _MAX_REDUCTIONS and reduces(node)):
            pieces.append([])
            reductions = 0
        pieces[-1].append(node)
        reductions += reduces(node)
    return pieces
