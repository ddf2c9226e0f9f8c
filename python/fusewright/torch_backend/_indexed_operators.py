"""Rules for the operators that read or write at indices from memory, and for those that write into an input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ._operators import FLOATS, RULES, Call, Rule, Tensor, UnsupportedError, _pick, _rule, aten


def slice_scatter_(
    t: torch.Tensor, values: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> torch.Tensor:
    aten.slice.Tensor(t, dim, start, end, step).copy_(values)
    return t


def select_scatter_(t: torch.Tensor, values: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    t.select(dim, index).copy_(values)
    return t


# Operators that change a part of their first argument, each with its form in place.
IN_PLACE: dict[Any, Any] = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.slice_scatter.default: slice_scatter_,
    aten.select_scatter.default: select_scatter_,
}
# A kernel compares indices to find the last write to each place, which PyTorch leaves to chance.
_MAX_COMPARISONS = 1 << 27
WRITES = {*IN_PLACE.values(), aten.copy_.default}
LOOKUPS = {aten.embedding.default, aten.index_select.default, aten.index.Tensor, aten.gather.default}


def _check_count(indices: Sequence[Tensor], places: int) -> None:
    count = math.prod(np.broadcast_shapes(*(tuple(index.shape) for index in indices)))
    if count * max(count, places) > _MAX_COMPARISONS:
        raise UnsupportedError("it has too many indices")


def _neighbours(indices: Sequence[Tensor | None]) -> tuple[list[Tensor], int]:
    """The indices that are given, and the axis of the first."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(str(index.dtype) in ("bool", "uint8") for index in given.values()):
        raise UnsupportedError("a mask as an index is not supported")
    if max(given) - min(given) >= len(given):
        raise UnsupportedError("only indices of neighbouring axes are supported")
    return list(given.values()), min(given)


@_rule(aten.embedding.default)
def _embedding(c: Call, table: Tensor, ids: Tensor, *_: Any, **_for_gradients: Any) -> Tensor:
    return c.graph.index_select(table, 0, ids)


@_rule(aten.index_select.default)
def _index_select(c: Call, t: Tensor, dim: int, index: Tensor) -> Tensor:
    return c.graph.index_select(t, dim, c.graph.reshape(index, (-1,)))


@_rule(aten.index.Tensor)
def _index(c: Call, t: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return c.graph.index(t, *_neighbours(indices))


@_rule(aten.gather.default)
def _gather(c: Call, t: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    one_of_each_row = [1 if axis == dim % len(t.shape) else size for axis, size in enumerate(t.shape)]
    if c.dtype in FLOATS and t.shape and list(index.shape) == one_of_each_row:
        # As a sum, it shares the pass of a softmax, and the logits need not be stored.
        return _pick(c, t, dim, index)
    return c.graph.gather(t, dim, index)


@_rule(aten.scatter.src, aten.scatter.value)
def _scatter(c: Call, t: Tensor, dim: int, index: Tensor, values: Any) -> Tensor:
    _check_count([index], t.shape[dim])
    return c.graph.scatter(t, dim, index, values)


@_rule(aten.index_put.default)
def _index_put(c: Call, t: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False) -> Tensor:
    if adds:
        raise UnsupportedError("accumulate=True is not supported")
    given, dim = _neighbours(indices)
    _check_count(given, math.prod(t.shape[dim : dim + len(given)]))
    return c.graph.index_put(t, given, c.converted(values), dim)


@_rule(aten.index_copy.default)
def _index_copy(c: Call, t: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    _check_count([index], t.shape[dim])
    # Not `index_put`, which would take a negative index.
    along = [1] * len(t.shape)
    along[dim] = -1
    return c.graph.scatter(t, dim, c.graph.broadcast_to(c.graph.reshape(index, along), values.shape), values)


@_rule(aten.slice_scatter.default)
def _slice_scatter(
    c: Call, t: Tensor, values: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    first, _, _ = slice(start, end, step).indices(t.shape[dim])
    return c.graph.index_put(t, [c.graph.iota(values.shape[dim]) * step + first], c.converted(values), dim)


@_rule(aten.select_scatter.default)
def _select_scatter(c: Call, t: Tensor, values: Tensor, dim: int, index: int) -> Tensor:
    shape = list(t.shape)
    shape[dim] = 1
    return _slice_scatter(c, t, c.graph.reshape(values, shape), dim, index % t.shape[dim])


@_rule(aten.copy.default)
def _copy_from(c: Call, _t: Tensor, values: Tensor, _non_blocking: bool = False) -> Tensor:
    return c.converted(values if tuple(values.shape) == c.shape else c.graph.broadcast_to(values, c.shape))


def _in_place(rule: Rule) -> Rule:
    def write(c: Call, t: Tensor, *args: Any, **kwargs: Any) -> Any:
        value = rule(c, t, *args, **kwargs)
        c.graph.mark_update(t, value)
        return value

    return write


for _pure, _writing in (*IN_PLACE.items(), (aten.copy.default, aten.copy_.default)):
    _rule(_writing)(_in_place(RULES[_pure]))
