"""A PyTorch module that holds a quantized weight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import fusewright as fw

from ._codes import E2M1, E8M0
from ._weight import FORMATS, Weight, common_zero, fp8_activations, stored_arrays, values_in

_ACTIVATIONS = {None: None, "fp8_tensor": "tensor", "fp8_token": "token"}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


class Linear(torch.nn.Module):
    """`x @ weight.T + bias` for inference, in one generated kernel for each type and number of rows.

    Args:
        weight: One matrix, from `quantize` or `load`.
        bias: Takes the place of the weight's own. Unless it is of float16 or bfloat16, it becomes float32.
        activations: "fp8_tensor" or "fp8_token" rounds `x` to FP8 first, with a scale that it finds at each call.
        options: For `superoptimize`. `max_search_time` is 0 unless it is given.
    """

    codes: Tensor
    scales: Tensor | None
    zeros: Tensor | None
    tensor_scale: Tensor | None
    columns: Tensor | None
    bias: Tensor | None

    def __init__(self, weight: Weight, bias: Any = None, *, activations: str | None = None, **options: Any) -> None:
        super().__init__()
        if not isinstance(weight, Weight):
            raise TypeError(f"Linear: takes what quantize() or load() gives, not a {type(weight).__name__}")
        if len(weight.shape) != 2:
            raise ValueError(f"Linear: {weight} is not one matrix; take an expert's with weight[i]")
        if activations not in _ACTIVATIONS:
            raise ValueError(f"Linear: activations is None, 'fp8_tensor' or 'fp8_token', not {activations!r}")
        self.out_features, self.in_features = weight.shape
        self.format = weight.format
        self.group_size = weight.group_size
        self.activations = activations
        self._zero = common_zero(weight)
        self._options = {"max_search_time": 0, **options}
        self._kernels: dict[tuple[int, torch.dtype, torch.device], fw.Kernel] = {}
        stored = {name: _tensor(array, type) for name, (array, type) in stored_arrays(weight).items()}
        stored["columns"] = _tensor(weight.columns)
        stored["bias"] = bias = _bias(weight.bias if bias is None else bias)
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"Linear: the bias has the shape {list(bias.shape)}, not [{self.out_features}]")
        for name in ("codes", "scales", "zeros", "tensor_scale", "columns", "bias"):
            self.register_buffer(name, stored.get(name))

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, format={self.format}, group_size={self.group_size}"

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,) or x.dtype not in _FLOATS:
            raise ValueError(
                f"Linear: takes float16, bfloat16 or float32 of [..., {self.in_features}], "
                f"not {x.dtype} of {list(x.shape)}"
            )
        if self.columns is not None:
            x = x.index_select(-1, self.columns)
        if torch.compiler.is_compiling() and not self.activations:
            # Traced, the decoding joins the operators around this module.
            return functional.linear(
                x, self._values().to(x.dtype), None if self.bias is None else self.bias.to(x.dtype)
            )
        result: Tensor = self._run(x.reshape(-1, self.in_features))
        return result.reshape(*x.shape[:-1], self.out_features)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run(self, x: Tensor) -> Any:
        count = len(x)
        if count == 0:
            return x.new_empty(0, self.out_features)
        if count != _padded(count):
            x = functional.pad(x, (0, 0, 0, _padded(count) - count))
        tensors = {"x": x} | {name: each for name, each in self.named_buffers() if name != "columns"}
        key = (len(x), x.dtype, x.device)
        if key not in self._kernels:
            self._kernels[key] = self._graph(tensors).superoptimize(device=x.device, **self._options)
        return self._kernels[key](*tensors.values())[:count]

    def _graph(self, tensors: dict[str, Tensor]) -> fw.Graph:
        graph = fw.new_kernel_graph()
        inputs = {name: graph.new_input(tuple(each.shape), dtype=each.dtype) for name, each in tensors.items()}
        x = inputs["x"]
        if per := _ACTIVATIONS[self.activations]:
            x = fp8_activations(graph, x, per)
        y = x @ values_in(graph, self.format, inputs, self._zero, self.group_size, x.dtype).T
        graph.mark_output(graph.cast(y + inputs["bias"], x.dtype) if "bias" in inputs else y)
        return graph

    def _values(self) -> Tensor:
        """The weight, in operators that the back end imports."""

        def per_column(per_group: Tensor) -> Tensor:
            repeated = per_group[:, :, None].expand(-1, -1, self.group_size)
            return repeated.flatten(1)[:, : self.in_features].float()

        format, codes = FORMATS[self.format], self.codes
        if format.packed:
            codes = nibbles(codes)
        values = float4_values(codes) if format.code_values is E2M1 else codes.float()
        values = values - (self._zero if self.zeros is None else per_column(self.zeros))
        if self.scales is not None:
            values = values * per_column(powers_of_two(self.scales) if format.scale_values is E8M0 else self.scales)
        return values if self.tensor_scale is None else values * self.tensor_scale

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # A model's `half()` must not round the scales.
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.zeros is None:  # A common zero point is no buffer, since kernels have it as a constant.
            destination[prefix + "common_zero"] = self.codes.new_tensor(self._zero, dtype=torch.float32)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        zeros = state_dict.get(key := prefix + "common_zero")
        if self.zeros is None and isinstance(zeros, Tensor) and zeros.ndim == 0:
            state_dict = {name: each for name, each in state_dict.items() if name != key}
            if not zeros.is_meta and float(zeros) != self._zero:
                self._zero, self._kernels = float(zeros), {}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kernels": {}}  # type: ignore[no-untyped-call]


def nibbles(data: Tensor) -> Tensor:
    """The two codes of each byte, along the last axis."""
    return torch.stack([data & 15, data >> 4], -1).flatten(-2)


def float4_values(codes: Tensor) -> Tensor:
    """The values of E2M1 codes, one in each element."""
    steps = (codes & 7).float()
    magnitudes = torch.where(steps < 4, steps / 2, torch.where(steps < 7, steps - 2, 6))
    return torch.where(codes < 8, magnitudes, -magnitudes)


def powers_of_two(codes: Tensor) -> Tensor:
    """The values of E8M0 codes."""
    return torch.where(codes == 255, torch.nan, torch.pow(2, codes.float() - 127))


def _padded(rows: int) -> int:
    """Past 16 rows, four sizes to an octave, so that prompts of any length share a few kernels."""
    step = 1 << max(rows.bit_length() - 3, 0) if rows > 16 else 1
    return -(-rows // step) * step


def _bias(values: Any) -> Tensor | None:
    if values is None:
        return None
    try:
        bias = _tensor(values)
    except (TypeError, ValueError):
        bias = None
    if bias is None or bias.is_complex():
        raise TypeError(f"Linear: the bias must hold real numbers of a type that PyTorch reads, not {values!r:.60}")
    return bias if bias.dtype in _FLOATS else bias.float()


def _tensor(array: Any, dtype: fw.DType | None = None) -> Tensor | None:
    if array is None:
        return None
    tensor = array.detach().clone() if isinstance(array, Tensor) else torch.from_numpy(np.array(array, order="C"))
    return tensor.view(torch.float8_e4m3fn) if dtype is fw.float8_e4m3 else tensor
