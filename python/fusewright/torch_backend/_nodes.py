"""Facts about the nodes of an ATen graph, and edits that keep what was recorded of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from ._internals import is_view_operator, recorded

aten = torch.ops.aten

ATTENTION = {
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
}
MATRIX_PRODUCTS = {aten.mm.default, aten.addmm.default}
# For each product, the place of its left operand. The right one follows.
_LEFT_OPERAND: dict[Any, int] = {
    **dict.fromkeys([aten.mm.default, aten.bmm.default, aten.mv.default, aten.convolution.default, *ATTENTION], 0),
    **dict.fromkeys([aten.addmm.default, aten.baddbmm.default], 1),
}
_EXCLUDED = "fusewright_excluded"


def restride(t: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """An operator of our own: the same values with these strides."""
    if t.stride() == tuple(strides):
        return t
    if has_strides(t, strides):
        return t.as_strided(t.shape, strides)
    return t.new_empty_strided(t.shape, strides).copy_(t)


def paired(t: torch.Tensor) -> torch.Tensor:
    """An operator of our own, which changes nothing. A kernel computes the two halves of its last axis side by side."""
    return t


def has_strides(t: torch.Tensor, strides: Sequence[int]) -> bool:
    return all(size == 1 or own == other for size, own, other in zip(t.shape, t.stride(), strides, strict=True))


def argument(node: fx.Node, position: int, name: str = "", default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def results_of(node: fx.Node) -> Sequence[Any]:
    value = recorded(node)
    return value if isinstance(value, (tuple, list)) else [value]


def device_of(node: fx.Node) -> torch.device:
    device: torch.device = results_of(node)[0].device
    return device


def bytes_of(node: fx.Node) -> int:
    """A broadcast counts once."""
    t = results_of(node)[0]
    return int(t.itemsize * math.prod(size for size, stride in zip(t.shape, t.stride(), strict=True) if stride))


def name_of(node: fx.Node) -> str:
    return str(node.target) if hasattr(node.target, "overloadpacket") else getattr(node.target, "__name__", node.name)


def is_view(node: fx.Node) -> bool:
    """Whether it may share the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(argument(node, 0))
    if node.target is restride:
        return has_strides(recorded(argument(node, 0)), argument(node, 1))
    return node.target in (aten._unsafe_view.default, paired) or is_view_operator(node.target)


def aliases_of(node: fx.Node) -> Iterator[fx.Node]:
    """The node, its views, and theirs."""
    yield node
    for user in node.users:
        if is_view(user) and user.args[0] is node:
            yield from aliases_of(user)


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = argument(node, 0)
    return node


def is_returned(node: fx.Node) -> bool:
    """Whether the caller gets its memory."""
    return any(user.op == "output" for alias in aliases_of(node) for user in alias.users)


def operands_of(product: fx.Node) -> tuple[fx.Node, fx.Node]:
    left = _LEFT_OPERAND[product.target]
    return argument(product, left), argument(product, left + 1)


def depth_of(node: fx.Node) -> int:
    """The terms in each sum of a product, and 1 for any other operator."""
    if node.target not in _LEFT_OPERAND:
        return 1
    left, right = map(recorded, operands_of(node))
    if node.target in ATTENTION:
        return int(2 * right.shape[-2])
    return int(math.prod(right.shape[1:]) if node.target is aten.convolution.default else left.shape[-1])


def exclude(node: fx.Node, reason: str) -> None:
    node.meta[_EXCLUDED] = reason


def why_excluded(node: fx.Node) -> str | None:
    return node.meta.get(_EXCLUDED)


def add_call(graph: fx.Graph, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
    """A new node at the graph's insertion point, with its result recorded."""
    node = graph.call_function(target, args, kwargs)
    record(node)
    return node


def record(node: fx.Node) -> None:
    """Computes the node's result again, from tensors without data."""
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), recorded)
    node.meta["val"] = node.target(*args, **kwargs)  # type: ignore[operator]


def copy_of(graph: fx.Graph) -> fx.Graph:
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return copy


def erase_unused(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        # An operator without a result is there for its effect, as an assertion is.
        has_result = node.target is operator.getitem or recorded(node) is not None
        if node.op == "call_function" and not node.users and has_result and not node.is_impure():
            graph.erase_node(node)
