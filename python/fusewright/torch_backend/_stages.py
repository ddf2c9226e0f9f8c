"""Chooses which operators are searched together.

A few products are searched as one program. A model is cut into stages, each with the products that read one value, the
norm before them, and the pointwise work after them. Layers that are alike then give the same stages.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from torch import fx

from ._dataflow import Dataflow, reduces
from ._indexed_operators import IN_PLACE, WRITES
from ._nodes import ATTENTION, MATRIX_PRODUCTS, aten, depth_of, device_of, operands_of

# Attention counts twice.
_MAX_PRODUCTS_UNCUT = 6
_MAX_SIBLINGS = 6
# A product of at most this depth, after one that is this many times as deep, is an adapter's second half.
_THIN_DEPTH, _THIN_RATIO = 64, 8
_BATCH_PRODUCTS = {aten.bmm.default, aten.baddbmm.default}


@dataclass(eq=False)
class _Stage:
    products: list[fx.Node] = field(default_factory=list)


def stages_of(flow: Dataflow) -> dict[fx.Node, Hashable]:
    """A label for each computed node. Nodes of one label may still have to wait for one another's readers."""
    products = sum(2 if node.target in ATTENTION else depth_of(node) > 1 for node in flow.computed)
    if products <= _MAX_PRODUCTS_UNCUT and not any(node.target in IN_PLACE.values() for node in flow.computed):
        return {node: device_of(node) for node in flow.computed}
    return {node: (stage, device_of(node)) for node, stage in _Cutter(flow).stages().items()}


class _Cutter:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._home: dict[fx.Node, _Stage] = {}
        # The place of the last stage, write or foreign operator that a node waits for, or -1.
        self._birth: dict[fx.Node, int] = {}
        # What needs a reduction of its stage's results, and so cannot be in that stage's epilogue.
        self._late: set[fx.Node] = set()
        self._by_birth: dict[int, _Stage] = {}
        self._by_operand: dict[Hashable, tuple[_Stage, int]] = {}
        self._leftovers: dict[int, _Stage] = {}

    def stages(self) -> dict[fx.Node, _Stage]:
        for node in self._flow.graph.nodes:
            if node in self._flow.foreign:
                self._birth[node] = self._flow.position[node]
            elif node in self._flow.computed:
                self._place_product(node) if depth_of(node) > 1 else self._place_after_source(node)
        for node in reversed(self._flow.computed):
            if self._only_feeds_a_reduction(node):
                del self._home[node]
                self._late.add(node)
            if node not in self._home:
                self._home[node] = self._stage_of_readers(node) or self._leftover(node)
        return self._home

    def _seen_birth(self, source: fx.Node) -> int:
        """What reads a write reads memory, and starts afresh."""
        return self._flow.position[source] if source.target in WRITES else self._birth.get(source, -1)

    def _birth_after(self, node: fx.Node) -> int:
        return max(map(self._seen_birth, self._flow.sources_of(node)), default=-1)

    def _leftover(self, node: fx.Node) -> _Stage:
        return self._leftovers.setdefault(self._birth[node], _Stage())

    def _place_product(self, node: fx.Node) -> None:
        birth, left = self._birth_after(node), operands_of(node)[0]
        operand = (*self._flow.behind(left), depth_of(node))
        before = self._by_birth.get(birth)
        stage, start = self._by_operand.get(operand, (None, -1))
        if node.target in MATRIX_PRODUCTS and stage and birth < start and len(stage.products) < _MAX_SIBLINGS:
            birth = start
        elif before and _continues(before, node):
            stage = before
        else:
            birth = self._flow.position[node]
            stage = self._by_birth[birth] = _Stage()
            if node.target in MATRIX_PRODUCTS:
                self._by_operand[operand] = stage, birth
        stage.products.append(node)
        self._home[node], self._birth[node] = stage, birth

    def _place_after_source(self, node: fx.Node) -> None:
        birth = self._birth[node] = self._birth_after(node)
        latest = [source for source in self._flow.sources_of(node) if self._seen_birth(source) == birth]
        homes = [self._home[each] for each in latest if each in self._home and each.target not in WRITES]
        if reduces(node) or not self._late.isdisjoint(latest):
            self._late.add(node)
        elif homes:
            self._home[node] = homes[0]
        elif node.target is aten.embedding.default:
            self._home[node] = self._leftover(node)

    def _only_feeds_a_reduction(self, node: fx.Node) -> bool:
        """As the square in a norm does, whose source is stored anyway."""
        sources = list(self._flow.sources_of(node))
        if node not in self._home or len(sources) != 1 or depth_of(node) > 1 or node.target in WRITES:
            return False
        readers = self._flow.readers_of(node)
        return self._late.issuperset(readers) and len(self._flow.readers_of(sources[0])) > 1

    def _stage_of_readers(self, node: fx.Node) -> _Stage | None:
        stages = [self._home.get(reader) for reader in self._flow.readers_of(node)]
        if node.target in WRITES or not stages or stages[0] is None:
            return None
        if node in self._late:
            return None if any(each.target in ATTENTION for each in stages[0].products) else stages[0]
        return stages[0] if len(set(stages)) == 1 else None


def _continues(stage: _Stage, product: fx.Node) -> bool:
    """Whether the value between two products is not worth storing: the scores of attention, or an adapter's rank."""
    first, depth = stage.products[0], depth_of(product)
    if product.target in _BATCH_PRODUCTS:
        return len(stage.products) == 1 and first.target in _BATCH_PRODUCTS
    is_thin = depth <= _THIN_DEPTH and depth * _THIN_RATIO <= depth_of(first)
    return is_thin and {first.target, product.target} <= MATRIX_PRODUCTS and len(stage.products) < 2 * _MAX_SIBLINGS
