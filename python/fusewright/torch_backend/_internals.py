"""Every use of a private PyTorch interface. Written for PyTorch 2.11 and later."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.registry import register_backend
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv


def lower(module: Any, example_inputs: Sequence[Any]) -> tuple[fx.GraphModule | None, Callable[..., Any]]:
    """The functional ATen graph of a Dynamo graph, or None if it needs gradients, and a callable that runs it.

    The callable goes through the graph's `forward`, which may be replaced. Nothing is decomposed, so what stays with
    PyTorch keeps its fused kernels, and products keep their types.
    """
    inference: list[fx.GraphModule] = []

    def unchanged(aten: fx.GraphModule, _inputs: Any) -> Callable[[list[Any]], Any]:
        def run(args: list[Any]) -> Any:
            return aten.forward(*args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def record(aten: fx.GraphModule, inputs: Any) -> Callable[[list[Any]], Any]:
        inference.append(aten)
        return unchanged(aten, inputs)

    compiler = aot_autograd(fw_compiler=unchanged, inference_compiler=record, keep_inference_input_mutations=True)
    run = compiler(module, example_inputs)
    return (inference[0] if inference else None), run


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Sequence[Any]:
        result = self._function(*inputs)
        return result if isinstance(result, (tuple, list)) else [result]


def trace(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> fx.Graph:
    """The ATen graph that `lower` gives for a function, with a placeholder for each input, in order."""
    with torch.no_grad():
        aten, _ = lower(_Function(function), [each.detach() for each in inputs])
    if aten is None:
        raise ValueError("graph_of: the function needs gradients")
    return aten.graph


def recorded(node: fx.Node) -> Any:
    """What tracing saw at an ATen node: a tensor without data, a sequence of them, or something else."""
    return node.meta.get("val")


def is_symbolic(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.layout == torch.strided and any(map(is_symbolic, (*value.shape, *value.stride())))
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))


def is_view_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target.is_view


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


@contextlib.contextmanager
def as_written() -> Iterator[None]:
    """A context in which ATen operators do just what they say: no casts are added, and no gradients kept."""
    with torch._C._DisableAutocast(), torch.no_grad():
        yield


def without_data() -> Any:
    """A context in which new tensors have a shape, a type and a device, but no data."""
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def keep_attention_whole(module: fx.GraphModule) -> None:
    """Edits a Dynamo graph so that the rows of attention's masks are dense.

    CUDA's fused operators refuse any other mask, and tracing would then spell attention out in float32.
    """
    attention = torch.nn.functional.scaled_dot_product_attention
    for node in module.graph.find_nodes(op="call_function", target=attention):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        example = mask.meta.get("example_value") if isinstance(mask, fx.Node) else None
        if example is None or not example.dim() or is_symbolic(example.stride(-1)) or example.stride(-1) == 1:
            continue
        with module.graph.inserting_before(node):
            node.replace_input_with(mask, module.graph.call_method("contiguous", (mask,)))
    module.recompile()


def keeps_inputs(aten: fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """Whether the inputs of an ATen graph are those of its Dynamo graph, in their order."""
    inputs = [recorded(node) for node in aten.graph.find_nodes(op="placeholder")]
    is_merged = any(node.target is torch.ops.aten.as_strided_scatter.default for node in aten.graph.nodes)
    tensors = (each for each in example_inputs if isinstance(each, torch.Tensor))
    is_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in tensors)
    return len(inputs) == len(example_inputs) and is_plain and not is_merged


def weights_among(module: fx.GraphModule, example_inputs: Sequence[Any]) -> set[int]:
    """The places of the parameters and buffers among the inputs of a Dynamo graph."""
    names = [str(node.target) for node in module.graph.find_nodes(op="placeholder")]
    return {
        place
        for place, (name, value) in enumerate(zip(names, example_inputs, strict=True))
        if isinstance(value, torch.nn.Parameter) or (isinstance(value, torch.Tensor) and "_buffers_" in name)
    }


def has_static_address(value: object) -> bool:
    """Whether it was given to `torch._dynamo.mark_static_address`."""
    return getattr(value, "_dynamo_static_input_type", None) is not None


def count_of_writes(t: torch.Tensor) -> int:
    """Only for a tensor that was made outside inference mode."""
    return t._version


def stall_gpu(cycles: int) -> None:
    torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]


def current_compile_call() -> object | None:
    """An object that all graphs of one `torch.compile` call share, or None outside Dynamo."""
    try:
        return InstructionTranslator.current_tx().output.compiler_fn
    except AttributeError:
        return None


def register_unless_installed(name: str, backend: Callable[..., Any]) -> None:
    """Gives the name to a source tree, which has no entry point. With both, PyTorch refuses the duplicate."""
    if name not in entry_points(group="torch_dynamo_backends").names:
        register_backend(backend, name=name)
