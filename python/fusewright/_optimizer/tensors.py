"""The tensors in a model's arguments and results, and where a model lies."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Containers keep their types. Any other object, such as a KV cache, passes as it is."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (tuple, list)):
        items = [map_tensors(function, each) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        mapped = copy.copy(value)
        for key, each in value.items():
            mapped[key] = map_tensors(function, each)
        return mapped
    return value


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def state_of(model: nn.Module) -> Iterable[Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


def bytes_in(tensors: Iterable[Tensor]) -> int:
    """Memory that several of them share counts once."""
    storages = (each.untyped_storage() for each in tensors if each.layout == torch.strided)
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def device_of(model: nn.Module, sample: Any = None) -> torch.device | None:
    return next((each.device for each in itertools.chain(state_of(model), tensors_in(sample))), None)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
