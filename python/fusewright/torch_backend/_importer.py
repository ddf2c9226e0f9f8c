"""Turns ATen nodes into a Fusewright graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw

from . import _composed_operators, _indexed_operators, _vision_operators  # noqa: F401  # They add their rules.
from ._internals import is_symbolic, recorded, trace
from ._nodes import device_of, results_of, why_excluded
from ._operators import DTYPES, RULES, Call, UnsupportedError

SYMBOLIC = "its shape is symbolic; it is compiled once a shape recurs, or with dynamic=False"


class Importer:
    """Builds a graph from its outputs back. A node that is not `inside` becomes an input, with its recorded strides."""

    def __init__(self, inside: Container[fx.Node], constants: Container[fx.Node] = ()) -> None:
        self.graph = fw.new_kernel_graph()
        self.inputs: list[fx.Node] = []
        self.outputs: list[fx.Node] = []
        self._inside = inside
        self._constants = constants
        self._values: dict[fx.Node, Any] = {}

    def value_of(self, node: fx.Node) -> Any:
        """A tensor, or a list of them for an operator with several results."""
        pending = [node]  # A long chain would pass Python's limit on recursion.
        while pending:
            last = pending[-1]
            needed = last.all_input_nodes if last in self._inside else []
            if missing := [each for each in needed if each not in self._values]:
                pending += reversed(missing)
            elif pending.pop() not in self._values:
                self._values[last] = self._apply(last) if last in self._inside else self._new_input(last)
        return self._values[node]

    def add_output(self, node: fx.Node, *, recorded_strides: bool = True) -> None:
        self.graph.mark_output(self.value_of(node), recorded(node).stride() if recorded_strides else None)
        self.outputs.append(node)

    def _new_input(self, node: fx.Node) -> fw.Tensor:
        tensor = _checked(recorded(node))
        self.inputs.append(node)
        dtype = DTYPES[tensor.dtype]
        return self.graph.new_input(tuple(tensor.shape), tensor.stride(), dtype, constant=node in self._constants)

    def _apply(self, node: fx.Node) -> Any:
        args: Any = fx.node.map_arg(node.args, self.value_of)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if node.target not in RULES:
            raise UnsupportedError("the operator is not supported")
        expected = results_of(node)
        first = _checked(expected[0])
        kwargs = fx.node.map_arg(node.kwargs, self.value_of)
        built = RULES[node.target](Call(self.graph, tuple(first.shape), first.dtype), *args, **kwargs)
        if not isinstance(built, list):
            return self._conformed(built, first)
        if any(user.args[1] not in range(len(built)) for user in node.users):
            raise UnsupportedError("only its first result is supported")
        return [self._conformed(value, _checked(tensor)) for value, tensor in zip(built, expected, strict=False)]

    def _conformed(self, value: fw.Tensor, expected: torch.Tensor) -> fw.Tensor:
        shape = tuple(expected.shape)
        if tuple(value.shape) != shape:
            raise UnsupportedError(f"it was imported with shape {tuple(value.shape)}, but PyTorch gives {shape}")
        return Call(self.graph, shape, expected.dtype).converted(value)


def _checked(value: object) -> torch.Tensor:
    if is_symbolic(value):
        raise UnsupportedError(SYMBOLIC)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.is_neg():
        raise UnsupportedError("only plain dense tensors are supported")
    if value.dtype not in DTYPES:
        raise UnsupportedError(f"{value.dtype} is not supported")
    if value.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"the device {value.device} is not supported")
    if value.numel() == 0:
        raise UnsupportedError("empty tensors are not supported")
    return value


def why_unsupported(node: fx.Node) -> str | None:
    """Imports one operator by itself, and returns what went wrong."""
    if reason := why_excluded(node):
        return reason
    if node.target not in RULES:
        return "the operator is not supported"
    try:
        Importer({node}).value_of(node)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        return str(error)
    operands = (each for each in node.all_input_nodes if each.target is not torch.ops.aten.scalar_tensor.default)
    if len({device_of(each) for each in (node, *operands)}) > 1:
        return "its tensors are on different devices"
    return None


def graph_of(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> fw.Graph:
    """The graph of a PyTorch function of these tensors, with row-major outputs.

    Raises ValueError if an operator cannot be imported.
    """
    traced = trace(function, inputs)
    traced.eliminate_dead_code()
    *nodes, output = traced.nodes
    importer = Importer({node for node in nodes if node.op != "placeholder"})
    for node in nodes:
        try:
            importer.value_of(node)
        except UnsupportedError as error:
            raise ValueError(f"graph_of: cannot import {node.target}: {error}") from None
    fx.node.map_arg(output.args, lambda node: importer.add_output(node, recorded_strides=False))
    return importer.graph
