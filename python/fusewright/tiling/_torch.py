"""A PyTorch module or exported program as an op trace."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fusewright._sample import arguments_of

from ._trace import Trace, parse_trace

# PyTorch would cut these into many small kernels, or expand their operands. The model costs each as one.
_KEPT = {
    "scaled_dot_product_attention",
    "linear",
    "layer_norm",
    "rms_norm",
    "silu",
    "t",
    "transpose",
    "reshape",
}
_TYPES = {"bool": "b8", "bfloat16": "bf16", "complex64": "c64", "float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2"}


def _tensor_text(label: str, tensor: torch.Tensor) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    if not all(isinstance(extent, int) for extent in tensor.shape):
        raise ValueError("simulate: the program has symbolic shapes; export it for the sizes that are to be modelled")
    extents = "".join(f"{extent}x" for extent in tensor.shape)
    dtype = _TYPES.get(name, f"{name[0]}{8 * tensor.element_size()}")
    return f"%{label}:<{extents}{dtype}>{{{','.join(map(str, tensor.stride()))}}}"


def _tensors_text(label: str, value: Any) -> list[str]:
    values = value if isinstance(value, (tuple, list)) else [value]
    return [_tensor_text(label, each) for each in values if isinstance(each, torch.Tensor)]


def _exported(program: Any, sample_input: Any) -> torch.export.ExportedProgram:
    if isinstance(program, torch.export.ExportedProgram):
        return program
    if sample_input is None:
        raise ValueError("simulate: a module needs sample_input: a tensor, a tuple of arguments or a dict of keywords")
    return torch.export.export(program, *arguments_of(sample_input))


def trace_of(program: Any, sample_input: Any) -> Trace:
    """Only shapes and types are used: nothing is computed, and the module may be on the meta device."""
    return trace_of_parts([(program, sample_input)])


def trace_of_parts(parts: Sequence[tuple[Any, Any]]) -> Trace:
    """Programs that run one after another, each with its sample input."""
    return parse_trace("\n".join(line for part in parts for line in _lines_of(*part)))


def _lines_of(program: Any, sample_input: Any) -> list[str]:
    table: Any = torch.export.default_decompositions()
    for op in list(table.keys()):
        if op.name().partition("::")[2].partition(".")[0] in _KEPT:
            table.pop(op)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns of its own use.
        graph = _exported(program, sample_input).run_decompositions(table).graph

    lines = []
    for node in graph.nodes:
        if node.op != "call_function" or not (results := _tensors_text(node.name, node.meta.get("val"))):
            continue
        sources: list[fx.Node] = []
        fx.node.map_arg((node.args, node.kwargs), sources.append)
        operands = [text for source in sources for text in _tensors_text(source.name, source.meta.get("val"))]
        name = "aten::alias" if node.target is operator.getitem else node.target.name()
        lines.append(f"0:0:0 {', '.join(results)} = torch.export.{name}({', '.join(operands)})")
    return lines
