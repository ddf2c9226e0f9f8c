"""`tensor[key]`, as slices and one reshape."""

from __future__ import annotations

import numbers
from typing import Any

from fusewright import _core


def index(graph: _core.Graph, tensor: _core.Tensor, key: Any) -> _core.Tensor:
    shape = []
    axis = 0
    for item in _spell_out(tensor, key):
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, slice):
            if item != slice(None):
                tensor = graph.slice(tensor, axis, item.start, item.stop, item.step)
            shape.append(tensor.shape[axis])
        else:
            extent = tensor.shape[axis]
            if not isinstance(extent, int):
                raise ValueError(f"axis {axis} has the extent {extent}, so no element of it can be chosen")
            if not -extent <= item < extent:
                raise IndexError(f"index {item} is outside axis {axis}, whose extent is {extent}")
            tensor = graph.slice(tensor, axis, item % extent, item % extent + 1)
        axis += 1
    return tensor if tuple(shape) == tensor.shape else graph.reshape(tensor, shape)


def _spell_out(tensor: _core.Tensor, key: Any) -> list[Any]:
    """The key with one integer or slice for each axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        if isinstance(item, bool) or not (item is None or item is ... or isinstance(item, numbers.Integral | slice)):
            raise TypeError(f"a tensor is indexed by integers, slices, None and ..., not by {type(item).__name__}")
    missing = tensor.ndim - sum(item is not None and item is not ... for item in items)
    if missing < 0 or items.count(...) > 1:
        raise IndexError(f"a tensor of shape {tensor.shape} takes at most {tensor.ndim} indices and one ...")
    at = items.index(...) if ... in items else len(items)
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]
