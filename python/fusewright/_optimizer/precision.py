"""`target_precision`: a copy of a model in another type."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fusewright import quant

from .config import FLOAT_PRECISIONS
from .tensors import state_of


def float_type_of(precision: str | None) -> torch.dtype | None:
    name = FLOAT_PRECISIONS.get(precision or "", precision or "")
    return getattr(torch, name) if name in FLOAT_PRECISIONS.values() else None


def in_precision(model: nn.Module, precision: str | None) -> nn.Module:
    """The model itself if it has that precision already."""
    if precision is None:
        return model
    if (dtype := float_type_of(precision)) is None:
        return _quantized(model, precision)
    # Hugging Face's rotary frequencies are multiplied by positions, and keep float32 in any model.
    kept = {id(buffer) for name, buffer in model.named_buffers() if name.endswith("inv_freq")}

    def changes(tensor: Tensor) -> bool:
        return tensor.is_floating_point() and tensor.itemsize > 1 and tensor.dtype != dtype and id(tensor) not in kept

    if not any(map(changes, state_of(model))):
        return model
    return copy_with(model, lambda tensor: tensor.to(dtype) if changes(tensor) else tensor.clone())


def copy_with(model: nn.Module, convert: Callable[[Tensor], Tensor]) -> nn.Module:
    """Never holds a second copy of a tensor as it was, and keeps tied weights tied."""
    memo: dict[int, Tensor] = {}
    for tensor in state_of(model):
        converted = convert(tensor.detach())
        is_parameter = isinstance(tensor, nn.Parameter)
        memo[id(tensor)] = nn.Parameter(converted, tensor.requires_grad) if is_parameter else converted
    return copy.deepcopy(model, memo)


def _quantized(model: nn.Module, precision: str) -> nn.Module:
    holder = nn.ModuleList([copy_with(model, lambda tensor: tensor)])
    places = [
        (parent, name, child)
        for parent in holder.modules()
        for name, child in parent.named_children()
        if _matrix_of(child) is not None
    ]
    if not places:
        raise ValueError(f"optimize: target_precision={precision!r} quantizes nn.Linear layers, and the model has none")
    for parent, name, linear in places:
        matrix = _matrix_of(linear).detach()
        setattr(parent, name, quant.Linear(quant.quantize(matrix.cpu(), precision), linear.bias).to(matrix.device))
    # Only now, so that the linear layers' float weights are never held twice.
    return copy_with(holder[0], Tensor.clone)


def _matrix_of(layer: Any) -> Any:
    """[N, K] of a plain linear layer, or None. Hugging Face's GPT-2 has its own, which is stored transposed."""
    if (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D"):
        return layer.weight.T
    return layer.weight if type(layer) is nn.Linear else None
