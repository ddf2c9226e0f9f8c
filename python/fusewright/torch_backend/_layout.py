"""Gives the convolutions that stay with PyTorch their channels last, which cuDNN and oneDNN run fastest."""

from __future__ import annotations

import operator

import torch
from torch import fx

from ._importer import why_unsupported
from ._internals import is_symbolic, recorded
from ._nodes import add_call, argument, aten, record, restride, why_excluded
from ._vision_operators import BATCH_NORMS

# Beside the pointwise operators, these take any strides and share no memory with their arguments.
_ANY_LAYOUT = {
    *BATCH_NORMS,
    *(aten.convolution.default, aten.cat.default, aten.mean.dim, aten.constant_pad_nd.default),
    *(aten.max_pool2d_with_indices.default, aten.avg_pool2d.default, aten._adaptive_avg_pool2d.default),
    *(aten.upsample_nearest2d.default, aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.default),
    *(aten.hardtanh.default, aten.hardswish.default, aten.hardsigmoid.default, aten.leaky_relu.default),
    *(aten._to_copy.default, aten.gelu.default, aten.silu.default, operator.getitem),
}


def use_channels_last(graph: fx.Graph) -> None:
    """The layout spreads to what takes any. Every other operator, and the caller, gets the strides that it had."""
    # The values whose strides may have changed, with those that they had.
    before: dict[fx.Node, tuple[int, ...] | None] = {}
    copies: dict[tuple[fx.Node, tuple[int, ...]], fx.Node] = {}

    def give(node: fx.Node, operand: fx.Node, strides: tuple[int, ...]) -> None:
        if (operand, strides) not in copies:
            with graph.inserting_before(node):
                copies[operand, strides] = add_call(graph, restride, operand, strides)
        node.replace_input_with(operand, copies[operand, strides])

    for node in list(graph.nodes):
        changed = [each for each in node.all_input_nodes if each in before]
        if _is_library_convolution(node):
            give(node, argument(node, 0), channels_last(recorded(argument(node, 0))))
        elif not changed:
            continue
        elif not _takes_any_layout(node):
            for operand in changed:
                give(node, operand, before[operand] or ())
            continue
        result = recorded(node)
        before[node] = result.stride() if isinstance(result, torch.Tensor) else None
        record(node)


def channels_last(t: torch.Tensor) -> tuple[int, ...]:
    _, channels, height, width = t.shape
    return height * width * channels, 1, width * channels, channels


def _is_static(node: fx.Node) -> bool:
    return not any(is_symbolic(recorded(each)) for each in (node, *node.all_input_nodes))


def _is_library_convolution(node: fx.Node) -> bool:
    if node.target is not aten.convolution.default or why_excluded(node) or not _is_static(node):
        return False
    result = recorded(node)
    return result.dim() == 4 and result.numel() > 0 and result.dtype != torch.float64 and bool(why_unsupported(node))


def _takes_any_layout(node: fx.Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return (is_pointwise or node.target in _ANY_LAYOUT) and _is_static(node)
