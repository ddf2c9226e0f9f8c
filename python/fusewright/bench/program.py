"""What a benchmark is made of, and the pieces that several suites share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Input:
    """Normally distributed data, or with `codes`, whole numbers that are drawn evenly."""

    shape: tuple[int, ...]
    deviation: float = 1.0
    mean: float = 0.0
    codes: range | None = None
    # Set if it does not take the type of the run.
    dtype: torch.dtype | None = None

    def draw(self, device: str, dtype: torch.dtype) -> Tensor:
        if self.codes is None:
            values = torch.randn(self.shape, device=device).mul_(self.deviation).add_(self.mean)
        else:
            values = torch.randint(self.codes.start, self.codes.stop, self.shape, device=device, dtype=torch.int16)
        return values.to(self.dtype or dtype)


@dataclass(frozen=True)
class Spelling:
    """The way an expert would write a program with library calls. `prepare` rearranges the inputs, untimed."""

    name: str
    function: Callable[..., Tensor]
    prepare: Callable[..., Sequence[Tensor]] = lambda *inputs: inputs
    compiled: bool = False
    backends: Sequence[str] = ("cpu", "cuda")


@dataclass(frozen=True)
class Program:
    name: str
    # Returns a tensor, or a tuple of them.
    function: Callable[..., Any]
    inputs: Sequence[Input]
    libraries: Sequence[Spelling] = ()
    # An axis of all inputs and of the result, along which the float64 reference is computed in slices to fit memory.
    independent_axis: int | None = None
    # What the floor takes of the arithmetic as written: half under a causal mask, and half at the rate of FP8.
    arithmetic_share: float = 1.0

    def reference(self, inputs: Sequence[Tensor]) -> Any:
        def exact(tensors: Sequence[Tensor]) -> Any:
            return self.function(*(each.double() if each.is_floating_point() else each for each in tensors))

        if (axis := self.independent_axis) is None:
            return exact(inputs)
        return torch.cat(
            [exact(parts) for parts in zip(*(torch.split(each, 1, axis) for each in inputs), strict=True)], axis
        )


def data(*shape: int) -> Input:
    return Input(shape)


def weight(k: int, n: int) -> Input:
    """For `x @ w`. It keeps the size of the values."""
    return Input((k, n), k**-0.5)


def linear_weight(k: int, n: int) -> Input:
    """For `linear(x, w)`, and so stored as [N, K]."""
    return Input((n, k), k**-0.5)


def adapter_inputs(m: int, k: int, n: int, rank: int = 16) -> list[Input]:
    return [data(m, k), weight(k, n), weight(k, rank), weight(rank, n)]


def layer_norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain, shift)


def norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, (x.shape[-1],), eps=1e-6)
