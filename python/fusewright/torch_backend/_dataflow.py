"""Who computes each node of an ATen graph, and what must run before it."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import torch
from torch import fx

from ._importer import why_unsupported
from ._indexed_operators import LOOKUPS, WRITES
from ._internals import mutates, recorded
from ._nodes import aliases_of, argument, aten, base_of, bytes_of, has_strides, is_view, results_of
from ._operators import FREE, REDUCTIONS

# The most operators that a region repeats for one value.
_MAX_REPEATED = 48


class Dataflow:
    """Sorts the operators into three kinds.

    Attributes:
        inlined: Views, fills and other operators that are cheaper to repeat than to store, such as masks made of
            positions. Each region that reads one imports it again.
        computed: In order, those that belong to one region each.
        foreign: In order, those that PyTorch runs, each with the reason, or None if it computes no tensor.
    """

    def __init__(self, graph: fx.Graph, *, repeats_work: bool = True) -> None:
        self.graph = graph
        self.position = {node: place for place, node in enumerate(graph.nodes)}
        self.inlined: set[fx.Node] = set()
        self.computed: dict[fx.Node, None] = {}
        self.foreign: dict[fx.Node, str | None] = {}
        self._sources: dict[fx.Node, dict[fx.Node, None]] = {}
        self._sort(repeats_work)
        for node in graph.nodes:  # In order, so that a long chain of views needs no deep recursion.
            if node in self.inlined:
                self.sources_of(node)
        # For each write and each reader of its tensor, those of the other kind that come before it.
        self._hazards: dict[fx.Node, list[fx.Node]] = {}
        for write in (node for node in graph.nodes if _writes(node)):
            for reader in self.readers_of(base_of(argument(write, 0))):
                if reader is not write and reader.op != "output":
                    first, second = sorted((reader, write), key=self.position.__getitem__)
                    self._hazards.setdefault(second, []).append(first)

    def is_result(self, node: fx.Node) -> bool:
        """Whether it picks a result of a computed operator."""
        return node.target is operator.getitem and node.args[0] in self.computed

    def sources_of(self, node: fx.Node) -> dict[fx.Node, None]:
        """The inputs and the operators that a node reads, itself or through inlined ones."""
        if node not in self._sources:
            self._sources[node] = {source: None for each in node.all_input_nodes for source in self.behind(each)}
        return self._sources[node]

    def behind(self, node: fx.Node) -> Iterable[fx.Node]:
        return self.sources_of(node) if node in self.inlined or self.is_result(node) else [node]

    def readers_of(self, node: fx.Node) -> list[fx.Node]:
        """The reverse of `sources_of`, in order."""
        readers, seen, pending = [], set(), list(node.users)
        while pending:
            user = pending.pop()
            if user not in seen:
                seen.add(user)
                if user in self.inlined or self.is_result(user):
                    pending += user.users
                else:
                    readers.append(user)
        return sorted(readers, key=self.position.__getitem__)

    def predecessors_of(self, node: fx.Node) -> list[fx.Node]:
        before = (*self.sources_of(node), *self._hazards.get(node, ()))
        return [each for each in before if each.op == "call_function"]

    def _sort(self, repeats_work: bool) -> None:
        calls = [node for node in self.graph.nodes if node.op == "call_function"]
        for node in calls:
            if node.target is operator.getitem:
                if node.args[0] in self.foreign or argument(node, 0).op != "call_function":
                    self.foreign[node] = None
            elif not any(isinstance(each, torch.Tensor) for each in results_of(node)):
                self.foreign[node] = None
            elif reason := why_unsupported(node) or self._why_not_written(node):
                self.foreign[node] = reason

        sizes: dict[fx.Node, int] = {}
        for node in calls:
            if node in self.foreign:
                continue
            size = 1 + sum(sizes.get(each, 0) for each in node.all_input_nodes)
            if node.target is operator.getitem:
                is_inlined = node.args[0] in sizes
            else:
                is_inlined = _is_free(node) or (repeats_work and size <= _MAX_REPEATED and _is_cheap(node, sizes))
            if is_inlined:
                sizes[node] = size - 1 if _is_free(node) else size
        self.inlined = set(sizes)
        self._store_what_cannot_be_repeated(calls)
        for node in calls:
            if node not in self.foreign and node not in self.inlined and node.target is not operator.getitem:
                self.computed[node] = None

    def _store_what_cannot_be_repeated(self, calls: list[fx.Node]) -> None:
        """That is what PyTorch reads, and what would be repeated after a write had changed its operand."""
        end = len(self.position)
        # For each value, the place of the first write that it would see, or None if it is made of no tensor.
        spoiled: dict[fx.Node, int | None] = {}
        written = {base_of(argument(node, 0)): self.position[node] for node in calls if _writes(node)}
        for node in self.graph.nodes:
            if node in self.inlined:
                places = [place for each in node.all_input_nodes if (place := spoiled[each]) is not None]
                spoiled[node] = min(places, default=None)
            else:
                spoiled[node] = written.get(node, end)
        last_read: dict[fx.Node, int] = {}
        for node in reversed(calls):
            if node not in self.inlined:
                continue
            last = max((self._last_read_by(user, last_read) for user in node.users), default=0)
            place = spoiled[node]
            if place is not None and last > place and not _is_free(node):
                self.inlined.remove(node)
            else:
                last_read[node] = last

    def _last_read_by(self, user: fx.Node, last_read: dict[fx.Node, int]) -> int:
        if user in self.foreign or user.op == "output":
            return len(self.position) + 1
        return last_read.get(user, self.position[user])

    def _why_not_written(self, node: fx.Node) -> str | None:
        if node.target not in WRITES:
            return None
        if argument(node, 0).op != "placeholder":
            return "only a whole input can be written"
        for alias in aliases_of(argument(node, 0)):
            is_read_later = any(u.op != "output" and self.position[u] > self.position[node] for u in alias.users)
            if alias in self.foreign or is_read_later:
                return "its tensor is also read through another name"
        return None


def reduces(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in REDUCTIONS


def _writes(node: fx.Node) -> bool:
    return node.target in WRITES or (mutates(node) and isinstance(argument(node, 0), fx.Node))


def _is_free(node: fx.Node) -> bool:
    return node.target in FREE or is_view(node)


def _is_cheap(node: fx.Node, inlined: dict[fx.Node, int]) -> bool:
    result, operands = recorded(node), node.all_input_nodes
    if not isinstance(result, torch.Tensor) or reduces(node) or node.target in WRITES or node.target in LOOKUPS:
        return False
    if node.target is aten.clone.default:
        # A copy that repeats its source, as that of grouped heads does, or leaves it as it is.
        (source,) = operands
        is_whole = bytes_of(source) == bytes_of(base_of(source))
        return bytes_of(source) < bytes_of(node) or (is_whole and has_strides(recorded(source), result.stride()))
    if node.target is aten._to_copy.default:
        return bool(result.itemsize >= recorded(operands[0]).itemsize)
    if node.target is not aten.constant_pad_nd.default and torch.Tag.pointwise not in getattr(node.target, "tags", ()):
        return False
    return all(not recorded(each).is_floating_point() or _is_made_of_integers(each, inlined) for each in operands)


def _is_made_of_integers(node: fx.Node, inlined: dict[fx.Node, int]) -> bool:
    """Whether a float is a fill, or a choice among fills."""
    if node not in inlined or node.target is aten._to_copy.default:
        return False
    floats = (each for each in node.all_input_nodes if results_of(each)[0].is_floating_point())
    return all(_is_made_of_integers(each, inlined) for each in floats)
