"""A model's optimized `forward`, and the module that has it."""

from __future__ import annotations

import inspect
import itertools
import operator
import re
import threading
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from fusewright import torch_backend
from fusewright.torch_backend._internals import count_of_writes

from .monitor import WatchedCall, active_monitors
from .probe import CapturedGraph
from .report import GraphCall, ModelReport
from .tensors import map_tensors, tensors_in

_serial_numbers = itertools.count()
# How PyTorch's products, convolutions and norms refuse operands of two types.
_MIXED_TYPES = re.compile(r"same dtype|mixed dtype|expected scalar type|type \(.*\) should be the same", re.IGNORECASE)


class _CallState(threading.local):
    watched: WatchedCall | None = None
    graphs: list[GraphCall] | None = None
    # A tensor that the call has read, and that wants a gradient.
    anchor: Tensor | None = None
    seeks_anchor = False

    def seek_anchor(self, values: Iterable[Any]) -> None:
        if self.seeks_anchor and self.anchor is None:
            self.anchor = next((each for each in values if isinstance(each, Tensor) and each.requires_grad), None)


class Forward:
    """Float arguments are converted to `inner_type`, and float results to `outer_type`, where those are given."""

    def __init__(
        self,
        model: nn.Module,
        options: Mapping[str, Any],
        report: ModelReport,
        inner_type: torch.dtype | None,
        outer_type: torch.dtype | None,
    ) -> None:
        self._model = model
        self._options = options
        self._report = report
        self._inner_type = inner_type
        self._outer_type = outer_type
        self._state = _CallState()
        has_fast_path = any(isinstance(each, nn.MultiheadAttention) for each in model.modules())
        forward = _without_fast_path(model.forward) if has_fast_path else model.forward
        self._compiled = torch.compile(_own_function(forward), backend=self._compile_graph)
        # `generate` chooses its arguments by the signature.
        self.__signature__ = inspect.signature(model.forward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = self._state
        state.seeks_anchor = torch.is_grad_enabled()
        if state.seeks_anchor:
            state.seek_anchor(itertools.chain(self._model.parameters(), tensors_in((args, kwargs))))
        try:
            with torch.no_grad():
                result = self._run(args, kwargs) if self._inner_type is None else self._run_converted(args, kwargs)
        finally:
            anchor, state.anchor = state.anchor, None
        if anchor is None:
            return result
        return map_tensors(lambda t: _NoGradient.apply(anchor, t) if t.is_floating_point() else t, result)  # type: ignore[no-untyped-call]

    def _run_converted(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = {id(each): each for each in tensors_in((args, kwargs)) if each.is_floating_point()}
        # Outside inference mode, a tensor counts the writes to it.
        with torch.inference_mode(False), torch.no_grad():
            copies = {key: each.to(self._inner_type) for key, each in given.items() if each.dtype != self._inner_type}
        counts = {key: count_of_writes(copy) for key, copy in copies.items()}
        try:
            result = self._run(*map_tensors(lambda t: copies.get(id(t), t), (args, kwargs)))
        except RuntimeError as error:
            if not _MIXED_TYPES.search(str(error)):
                raise
            raise ValueError(
                f"optimize: target_precision made the arguments {self._inner_type}, and they met a tensor of another "
                "type, such as a weight that a function closes over; make it a parameter or a buffer of an nn.Module "
                "and pass that, or convert it yourself"
            ) from error
        for key, copy in copies.items():
            if count_of_writes(copy) != counts[key]:
                given[key].copy_(copy)
        outer_type = next((each.dtype for each in given.values()), self._outer_type)
        return result if outer_type is None else _converted(result, outer_type)

    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        state = self._state
        watched = state.watched = WatchedCall(self._report) if active_monitors else None
        graphs = state.graphs = None if self._report.chip is None else []
        result = self._compiled(*args, **kwargs)
        if graphs:
            self._report._latest = graphs
        if watched:
            watched.finish()
        return result

    def _compile_graph(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        compiled = torch_backend.backend(module, example_inputs, options=self._options, report=self._report)
        graph = CapturedGraph(compiled, self._report)
        state = self._state

        def run(*inputs: Any) -> Any:
            state.seek_anchor(inputs)  # The weights that a function uses show only here.
            if state.graphs is not None:
                state.graphs.append(GraphCall(module, inputs))
            return state.watched.run(graph, inputs) if state.watched else graph.run(inputs)

        return run


def _converted(value: Any, dtype: torch.dtype) -> Any:
    def convert(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return map_tensors(convert, value)


def _without_fast_path(forward: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's transformer layers would each be one operator, which can be neither searched nor modelled.

    Dynamo traces the setting, so other threads do not see it change.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            return forward(*args, **kwargs)
        finally:
            torch.backends.mha.set_fastpath_enabled(was_enabled)

    return call


def _own_function(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo counts compilations by code object, so models of one class would use up one another's limit."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    code = call.__code__.replace(co_name=f"optimized_forward_{next(_serial_numbers)}")
    return types.FunctionType(code, call.__globals__, closure=call.__closure__)


class _NoGradient(torch.autograd.Function):
    """A result still requires a gradient, so that a backward pass fails and does not just leave the model out."""

    @staticmethod
    def forward(_context: Any, _anchor: Tensor, result: Tensor) -> Tensor:
        return result.data

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> Any:
        raise RuntimeError("fusewright: an optimized model is for inference; for gradients, call the original model")


def with_forward(model: nn.Module, forward: Forward) -> nn.Module:
    """A second face of the model: it has the same class, attributes and parameters, and only `forward` differs.

    So methods that call the model, such as `generate`, use that `forward`, and the original keeps its own.
    """
    original = type(model)
    members: dict[str, Any] = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        # A copy or a pickle is a plain model. With this `forward` it would compute with the first one's weights.
        "__reduce_ex__": lambda _self, _protocol: (operator.getitem, ([model], 0)),
    }
    if hasattr(original, "get_compiled_call"):
        # With a static cache on a GPU, `generate` would compile the model again, with Inductor.
        members["get_compiled_call"] = lambda self, *_args, **_kwargs: self.__call__
    subclass: Any = type(original.__name__, (original,), members)
    subclass.forward = _Fixed(forward)
    twin: nn.Module = object.__new__(subclass)
    object.__setattr__(twin, "__dict__", model.__dict__)
    return twin


class _Fixed:
    """Comes before any `forward` among the attributes, which are the original's too."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward

    def __get__(self, _instance: object, _owner: type) -> Forward:
        return self._forward

    def __set__(self, _instance: object, _value: object) -> None:
        raise AttributeError("an optimized model's forward cannot be replaced; change the original and optimize again")
