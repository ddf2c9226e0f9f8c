"""Four operators that are commonly fused by hand, at the sizes of a model with 7 billion parameters."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .program import Input, Program, data, norm
from .suites import attention_layer, gated_mlp, layer_norm_linear


def _gelu_dropout(x: Tensor, draws: Tensor) -> Tensor:
    """One element in ten is dropped. The draws are an input, so that every contender drops the same."""
    return torch.where(draws != 0, functional.gelu(x) / 0.9, 0)


def _after_norm(layer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, gain, *weights: layer(norm(x) * gain, *weights)


def fused(shrink: int = 1) -> list[Program]:
    heads, tokens, inner = max(32 // shrink, 1), max(2048 // shrink, 4), max(11008 // shrink, 16)
    size = 128 * heads
    plain = attention_layer("rmsnorm_attention", tokens, heads, 128)
    draws = Input((tokens, inner), codes=range(10), dtype=torch.uint8)
    return [
        gated_mlp("gated_mlp", 32, size, inner),
        layer_norm_linear(32, size),
        Program(
            plain.name,
            _after_norm(plain.function),
            [plain.inputs[0], data(size), *plain.inputs[1:]],
            [dataclasses.replace(each, function=_after_norm(each.function)) for each in plain.libraries],
        ),
        Program("gelu_dropout", _gelu_dropout, [data(tokens, inner), draws]),
    ]
