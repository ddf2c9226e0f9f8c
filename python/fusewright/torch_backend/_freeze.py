"""The option `freeze`: what depends only on weights is computed once."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from ._importer import why_unsupported
from ._internals import recorded
from ._layout import channels_last
from ._nodes import add_call, argument, aten, bytes_of, erase_unused, is_returned, is_view, restride, why_excluded
from ._vision_operators import BATCH_NORMS


def _scale(weight: torch.Tensor | None, variance: torch.Tensor, eps: float) -> torch.Tensor:
    scale = torch.rsqrt(variance.float() + eps)
    return scale if weight is None else scale * weight


def folded_filters(filters: torch.Tensor, *scale: Any) -> torch.Tensor:
    return (filters * _scale(*scale).view(-1, *[1] * (filters.dim() - 1))).to(filters.dtype)


def folded_bias(own: torch.Tensor | None, mean: torch.Tensor, bias: torch.Tensor | None, *scale: Any) -> torch.Tensor:
    shift = (-mean.float() if own is None else own.float() - mean) * _scale(*scale)
    return shift if bias is None else shift + bias


def fold_batch_norms(graph: fx.Graph, frozen: Collection[fx.Node]) -> None:
    """A batch norm's scale goes into the filters before it, and its shift becomes an addition."""
    for norm in [node for node in graph.nodes if node.target in BATCH_NORMS]:
        convolution, weight, bias, mean, variance = (argument(norm, place) for place in range(5))
        if convolution.target is not aten.convolution.default or len(convolution.users) > 1 or why_unsupported(norm):
            continue
        filters, own_bias, is_transposed = (argument(convolution, place) for place in (1, 2, 6))
        constants = (filters, own_bias, weight, bias, mean, variance)
        if is_transposed or why_excluded(convolution) or any(each and each not in frozen for each in constants):
            continue
        scale = (weight, variance, argument(norm, BATCH_NORMS[norm.target][1]))
        result = recorded(convolution)
        with graph.inserting_before(convolution):
            convolution.update_arg(1, add_call(graph, folded_filters, filters, *scale))
            convolution.update_arg(2, None)
            shift = add_call(graph, folded_bias, own_bias, mean, bias, *scale)
            shift = add_call(graph, aten.view.default, shift, [-1, *[1] * (result.dim() - 2)])
        with graph.inserting_before(norm):
            wide = add_call(graph, aten.add.Tensor, convolution, shift)
            total = add_call(graph, aten._to_copy.default, wide, dtype=result.dtype)
        for first in list(norm.users):
            first.replace_all_uses_with(total)
    erase_unused(graph)


def lay_out_filters(graph: fx.Graph, frozen: Collection[fx.Node]) -> None:
    """PyTorch would otherwise copy the filters to the layout of the images at each call."""
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        images, filters = argument(node, 0), argument(node, 1)
        if images.target is restride and (filters in frozen or filters.target is folded_filters):
            with graph.inserting_before(node):
                node.update_arg(1, add_call(graph, restride, filters, channels_last(recorded(filters))))


class Folded:
    """Moves the work on frozen inputs out of a graph, which gets its results as further inputs.

    Dynamo gives one graph to all modules of a class, so results are kept for each set of weights, while those live.
    """

    def __init__(self, graph: fx.Graph, frozen: Collection[fx.Node]) -> None:
        inputs = graph.find_nodes(op="placeholder")
        constant = _constant_nodes(graph, frozen)
        results = [node for node in constant if not is_view(node) and node not in frozen and _is_read(node, constant)]
        work = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in constant:
            copies[node] = work.node_copy(node, copies.__getitem__)
        work.output([copies[node] for node in results])
        erase_unused(work)
        self._work = fx.GraphModule(torch.nn.Module(), work)
        self._places = [place for place, node in enumerate(inputs) if node in constant]
        self._kept: dict[tuple[int, ...], tuple[list[Any], list[Any]]] = {}
        self.inputs: list[fx.Node] = []
        for node in results:
            with graph.inserting_after((self.inputs or inputs)[-1]):
                self.inputs.append(graph.placeholder(f"frozen_{node.name}"))
            self.inputs[-1].meta["val"] = recorded(node)
            node.replace_all_uses_with(self.inputs[-1])
        erase_unused(graph)

    def values_for(self, args: Sequence[Any], *, keep: Callable[[], bool]) -> list[Any]:
        weights = [args[place] for place in self._places]
        key = (*map(id, weights), *(weight.data_ptr() for weight in weights))
        if key in self._kept:
            return self._kept[key][0]
        with torch.no_grad():
            values: list[Any] = self._work(*weights)
        if not keep():
            return values
        for device in {value.device for value in values if value.is_cuda}:
            torch.cuda.current_stream(device).synchronize()  # Other streams may read them from now on.
        kept = self._kept
        watchers = [weakref.ref(weight, lambda _: kept.pop(key, None)) for weight in weights]
        return kept.setdefault(key, (values, watchers))[0]


def _constant_nodes(graph: fx.Graph, frozen: Collection[fx.Node]) -> dict[fx.Node, None]:
    """In order. What would take more memory than its operands, as unpacked weights do, is left to the kernels."""
    constant: dict[fx.Node, None] = {}
    for node in graph.nodes:
        operands = node.all_input_nodes
        reads_constants = node.op == "call_function" and operands and all(each in constant for each in operands)
        if node in frozen or (reads_constants and _is_worth_folding(node)):
            constant[node] = None
    return constant


def _is_worth_folding(node: fx.Node) -> bool:
    if node.target in (folded_filters, folded_bias, operator.getitem):
        return True
    if why_unsupported(node) or is_returned(node):
        return False
    if is_view(node):
        return True
    result = recorded(node)
    is_float = isinstance(result, torch.Tensor) and result.is_floating_point()
    return is_float and bytes_of(node) <= sum(map(bytes_of, node.all_input_nodes))


def _is_read(node: fx.Node, constant: Collection[fx.Node]) -> bool:
    return any(user not in constant or (is_view(user) and _is_read(user, constant)) for user in node.users)
