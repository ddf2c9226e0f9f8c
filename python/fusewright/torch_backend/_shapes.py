"""Chooses, at each call, the program for the shapes at hand."""

from __future__ import annotations

import collections
import functools
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx

from ._cuda_graphs import is_capturing
from ._internals import as_written, is_symbolic, recorded, without_data
from ._kernels import Kernels
from ._nodes import copy_of
from ._program import Program, Source
from ._report import Fallback

# Each shape costs a search and keeps its kernels loaded.
_MAX_SHAPES = 8
# So many shapes may take turns, and each still count as recurring.
_SHAPES_IN_TURN = 4


class Dispatcher:
    """Runs an ATen graph.

    If its shapes are symbolic, the general program has kernels for the parts with fixed shapes and leaves the rest to
    PyTorch. A shape that keeps coming gets a program of its own.
    """

    def __init__(self, source: Source, kernels: Kernels) -> None:
        self._source, self._kernels = source, kernels
        self._settings = kernels.settings
        inputs = source.module.graph.find_nodes(op="placeholder")
        self._symbolic = [place for place, node in enumerate(inputs) if is_symbolic(recorded(node))]
        self._general: Callable[..., Any] | None = None
        self._special: dict[Hashable, Callable[..., Any] | None] = {}
        window = _SHAPES_IN_TURN * (self._settings.specialize_after or 0)
        self._recent: collections.deque[int] = collections.deque(maxlen=window)
        self._lock = threading.Lock()

    def prepare(self, args: Sequence[Any] | None) -> None:
        """Compiles the general program, given the inputs of a call if they are known."""
        if self._symbolic and self._settings.strict:
            return
        # Dynamo makes a symbolic graph when a second shape comes, and that must not wait for a search.
        seconds = 0 if self._symbolic and self._kernels.has_searched else self._settings.max_search_time
        self._general = self._program(copy_of(self._source.module.graph), args, seconds)

    def __call__(self, *args: Any) -> Any:
        program = self._special_for(args) if self._symbolic else None
        return (program or self._general or self._late(args))(*args)

    def _program(self, graph: fx.Graph, args: Sequence[Any] | None, seconds: float) -> Program:
        began = time.perf_counter()
        try:
            with as_written():
                return Program(self._source, graph, args, self._kernels, seconds)
        finally:
            self._kernels.report.seconds += time.perf_counter() - began

    def _late(self, args: Sequence[Any]) -> Callable[..., Any]:
        """A search cannot run inside a capture, so it waits for the first call outside one."""
        if is_capturing(args):
            message = "a CUDA graph is being captured, so PyTorch runs this call; call the function once before"
            warnings.warn(f"fusewright: {message}", stacklevel=1)
            return self._in_pytorch
        with self._lock:
            if self._general is None:
                self.prepare(args)
        return self._general or self._in_pytorch

    @functools.cached_property
    def _in_pytorch(self) -> Callable[..., Any]:
        return fx.GraphModule(self._source.module, copy_of(self._source.module.graph)).forward

    def _special_for(self, args: Sequence[Any]) -> Callable[..., Any] | None:
        key = tuple(_shape_of(args[place]) for place in self._symbolic)
        if key in self._special:
            return self._special[key]
        self._recent.append(hash(key))
        wanted = self._settings.specialize_after
        is_due = wanted and len(self._special) < _MAX_SHAPES and self._recent.count(hash(key)) >= wanted
        if not (is_due or self._settings.strict) or is_capturing(args):
            return None
        # Other threads go on with the general program meanwhile.
        if not self._lock.acquire(blocking=self._general is None):
            return None
        try:
            if key not in self._special:
                graph = _specialized(self._source.module.graph, args)
                if graph is None:
                    self._kernels.fall_back(Fallback("the whole graph", "its sizes depend on its data"))
                self._special[key] = self._program(graph, args, self._settings.max_search_time) if graph else None
            return self._special[key]
        finally:
            self._lock.release()


def _shape_of(value: Any) -> Hashable:
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _specialized(symbolic: fx.Graph, args: Sequence[Any]) -> fx.Graph | None:
    """The graph with the sizes of this call, or None if an operator's result cannot be told without data."""
    graph, inputs = fx.Graph(), iter(args)
    values: dict[fx.Node, Any] = {}
    with as_written(), without_data():
        for node in symbolic.nodes:
            copy = values[node] = graph.node_copy(node, values.__getitem__)
            if node.op == "call_function":
                operands, keywords = fx.node.map_arg((copy.args, copy.kwargs), recorded)
                try:
                    value = node.target(*operands, **keywords)
                except (AssertionError, RuntimeError, TypeError):
                    return None
            else:
                value = _blank(next(inputs) if node.op == "placeholder" else recorded(node))
            copy.meta["val"] = value
            if isinstance(value, (int, float)):
                values[node] = value
                if node.op != "placeholder":
                    graph.erase_node(copy)
    return graph


def _blank(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
