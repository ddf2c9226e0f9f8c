"""Changes to an ATen graph that come before its partition. The graph stays one that PyTorch can run."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx

from ._importer import why_unsupported
from ._indexed_operators import IN_PLACE, WRITES
from ._internals import is_symbolic, recorded
from ._nodes import (
    ATTENTION,
    MATRIX_PRODUCTS,
    add_call,
    aliases_of,
    argument,
    aten,
    base_of,
    erase_unused,
    is_returned,
    is_view,
    paired,
    restride,
    why_excluded,
)
from ._operators import RULES

_SLICES = {aten.slice.Tensor, aten.select.int, aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int}
_WHOLE_VIEWS = {aten.view.default, aten._unsafe_view.default, aten.transpose.int, aten.permute.default}
# These count from the start of a tensor's storage, so an equal tensor at another offset will not do.
_BY_ADDRESS = {aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default}
_SCALAR = aten.scalar_tensor.default
_CUDNN_MASK = -65504
# A mask or an index that is made of more operators or elements is not worth evaluating.
_MAX_EVALUATED_NODES = 64
_MAX_EVALUATED_ELEMENTS = 1 << 24


def simplify(graph: fx.Graph) -> None:
    """Removes what changes nothing, and would hide a write or keep an operator from being imported."""
    for node in list(graph.nodes):
        if node.target is aten.cat.default:
            # An empty cache is joined to the first keys.
            parts = [part for part in argument(node, 0) if not _is_empty_vector(part, recorded(node).dtype)]
            node.update_arg(0, parts or argument(node, 0))
        elif (same := _same_value(node)) and not is_returned(node):
            node.replace_all_uses_with(same)
        elif node.target in ATTENTION and not why_excluded(node):
            _drop_mask_of_zeros(node)
            _restore_infinity(node)
        elif node.target is aten._unsafe_index.Tensor and not why_excluded(node):
            _restore_enlargement(node)
    erase_unused(graph)


def _is_empty_vector(node: fx.Node, dtype: torch.dtype) -> bool:
    t = recorded(node)
    return not is_symbolic(t) and t.shape == (0,) and t.dtype == dtype


def _same_value(node: fx.Node) -> fx.Node | None:
    """An argument with the node's values and strides."""
    if node.target in (aten.alias.default, aten.slice.Tensor):
        other = argument(node, 0)
    elif node.target in (aten.slice_scatter.default, aten.copy.default):
        other = argument(node, 1)
    else:
        return None
    a, b = recorded(node), recorded(other)
    if not isinstance(b, torch.Tensor) or is_symbolic(a) or is_symbolic(b):
        return None
    # A copy of an input keeps the value that the input had.
    if not is_view(node) and base_of(other).op == "placeholder":
        return None
    if any(user.target in _BY_ADDRESS for alias in aliases_of(node) for user in alias.users):
        return None
    return other if (a.shape, a.stride(), a.dtype, a.device) == (b.shape, b.stride(), b.dtype, b.device) else None


def _drop_mask_of_zeros(attention: fx.Node) -> None:
    is_keyword = "attn_mask" in attention.kwargs
    mask = attention.kwargs["attn_mask"] if is_keyword else argument(attention, 3)
    value = _evaluated(mask, {}) if isinstance(mask, fx.Node) else None
    if value is None or not value.is_floating_point() or value.any():
        return
    if is_keyword:
        attention.update_kwarg("attn_mask", None)
    else:
        attention.update_arg(3, None)


def _restore_infinity(attention: fx.Node) -> None:
    """For cuDNN, PyTorch 2.11 turns a boolean mask into a finite one, under which no position could be skipped."""
    mask = argument(attention, 3) if attention.target is aten._scaled_dot_product_cudnn_attention.default else None
    if mask is None or (choice := base_of(mask)).target is not aten.where.self:
        return
    fills = {argument(each, 0): each for each in map(base_of, choice.all_input_nodes) if each.target is _SCALAR}
    if set(fills) == {0, _CUDNN_MASK} and len(choice.users) == len(fills[_CUDNN_MASK].users) == 1:
        fills[_CUDNN_MASK].update_arg(0, -math.inf)


def _restore_enlargement(lookup: fx.Node) -> None:
    """`interpolate` arrives as a lookup by indices that are computed in floats."""
    image, indices = argument(lookup, 0), argument(lookup, 1)
    source, result = recorded(image), recorded(lookup)
    if is_symbolic(source) or is_symbolic(result) or [each is None for each in indices] != [True, True, False, False]:
        return
    if source.dim() != 4 or result.dim() != 4 or result.numel() == 0 or not source.is_floating_point():
        return
    for axis, shape in ((2, (-1, 1)), (3, (-1,))):
        expected = torch.arange(result.shape[axis], device="cpu") * source.shape[axis] // result.shape[axis]
        given = _evaluated(indices[axis], {})
        if given is None or not torch.equal(given, expected.view(shape)):
            return
    with lookup.graph.inserting_before(lookup):
        enlarged = add_call(lookup.graph, aten.upsample_nearest2d.default, image, list(result.shape[2:]))
        if why_unsupported(enlarged):
            return
        if recorded(enlarged).stride() != result.stride():
            enlarged = add_call(lookup.graph, restride, enlarged, result.stride())
    lookup.replace_all_uses_with(enlarged)


def _evaluated(node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    """The node's value, computed on the CPU, or None unless it is small and depends on no input."""
    if node in values:
        return values[node]
    values[node] = None
    t = recorded(node)
    if node.target not in RULES or not isinstance(t, torch.Tensor) or is_symbolic(t):
        return None
    if len(values) > _MAX_EVALUATED_NODES or t.numel() > _MAX_EVALUATED_ELEMENTS:
        return None
    if any(_evaluated(each, values) is None for each in node.all_input_nodes):
        return None
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
    values[node] = node.target(*args, **{**kwargs, **({"device": "cpu"} if "device" in kwargs else {})})  # type: ignore[operator]
    return values[node]


def write_in_place(graph: fx.Graph) -> None:
    """Turns `input.copy_(scatter(input, ...))` into a scatter in place, where nothing later reads the old value."""
    position = {node: place for place, node in enumerate(graph.nodes)}
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, value = argument(copy, 0), argument(copy, 1)
        if target.op != "placeholder" or value.target not in IN_PLACE or value.args[0] is not target:
            continue
        aliases = set(aliases_of(target))
        readers = {user for alias in aliases for user in alias.users} - aliases - {copy, value}
        operands: list[fx.Node] = []
        fx.node.map_arg((value.args[1:], value.kwargs), operands.append)
        if not aliases.isdisjoint(operands):
            continue
        if is_returned(value) or any(position[reader] > position[value] for reader in readers):
            continue
        value.target = IN_PLACE[value.target]
        value.meta["val"] = recorded(target)
        copy.replace_all_uses_with(value)
        graph.erase_node(copy)


def pair_halves(graph: fx.Graph) -> None:
    """Where the halves of a product's rows swap places, as in a rotary embedding, the whole is read as two halves too.

    Each element then needs only two sums that it shares with its partner, so the product's own kernel can do the swap.
    """
    for joined in graph.find_nodes(op="call_function", target=aten.cat.default):
        parts = argument(joined, 0)
        halves = [part.args[0] if part.target is aten.neg.default else part for part in parts]
        if len(parts) != 2 or any(half.target is not aten.slice.Tensor for half in halves) or why_unsupported(joined):
            continue
        whole = argument(halves[0], 0)
        *rows, width = recorded(whole).shape
        are_halves = all(half.args[0] is whole and recorded(half).shape == (*rows, width / 2) for half in halves)
        if are_halves and recorded(joined).shape == (*rows, width) and base_of(whole).target in MATRIX_PRODUCTS:
            _insert_after(whole, paired, [user for user in whole.users if user not in halves])
            _insert_after(joined, paired, list(joined.users))


def _insert_after(node: fx.Node, target: Any, users: list[fx.Node]) -> None:
    with node.graph.inserting_after(node):
        new = add_call(node.graph, target, node)
    for user in users:
        user.replace_input_with(node, new)


def separate_slices(graph: fx.Graph) -> None:
    """Where a part of a product goes into a cache, each other part becomes a tensor by itself.

    Otherwise the whole product would be stored, and a second kernel would copy from it.
    """
    for product in [node for node in graph.nodes if node.target in MATRIX_PRODUCTS]:
        parts = _parts_of(product)
        written = [part for part in parts if any(u.target in WRITES for a in aliases_of(part) for u in a.users)]
        if not written or is_returned(product) or why_unsupported(product):
            continue
        for part in (part for part in parts if part not in written):
            # In the shape that it is used in, which is then that of the cache's new rows.
            used = _last_whole_view(part)
            _insert_after(used, aten.clone.default, list(used.users))


def _last_whole_view(node: fx.Node) -> fx.Node:
    while len(node.users) == 1 and (user := next(iter(node.users))).target in _WHOLE_VIEWS:
        node = user
    return node


def _parts_of(node: fx.Node) -> list[fx.Node]:
    """The slices through which alone a tensor is read."""
    node = _last_whole_view(node)
    if not all(user.target in _SLICES for user in node.users):
        return []
    return [
        part for user in node.users for part in (user.users if isinstance(recorded(user), (list, tuple)) else [user])
    ]
