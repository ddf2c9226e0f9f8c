"""Compute-bound programs at sizes that suit a few CPU cores, and some that move data in awkward ways."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .program import Input, Program, Spelling, data, linear_weight, weight


def grouped_attention(
    name: str, batch: int, heads: tuple[int, int], queries: int, keys: int, width: int, *, causal: bool = False
) -> Program:
    """`heads` counts those of the queries, and those of the keys and the values."""

    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = torch.unflatten(q, 1, (heads[1], -1)) @ k[:, :, None].mT * width**-0.5
        if causal:
            at = torch.arange(queries, device=q.device)
            scores = scores.masked_fill(at[:, None] < at, float("-inf"))
        return (torch.softmax(scores, dim=-1) @ v[:, :, None]).flatten(1, 2)

    def fused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=heads[0] != heads[1])

    inputs = [data(batch, heads[0], queries, width), *[data(batch, heads[1], keys, width)] * 2]
    spellings = [Spelling("scaled_dot_product_attention", fused)]
    return Program(name, function, inputs, spellings, independent_axis=0, arithmetic_share=0.5 if causal else 1)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    return torch.cat((a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()), dim=-1)


MEDIUM = [
    Program("matmul_2048", lambda x, w: x @ w, [data(2048, 2048), weight(2048, 2048)]),
    Program("linear_2048", lambda x, w: functional.linear(x, w), [data(2048, 2048), linear_weight(2048, 2048)]),
    grouped_attention("attention_512", 1, (12, 12), 512, 512, 64),
    grouped_attention("attention_2048", 1, (8, 8), 2048, 2048, 64),
    grouped_attention("wide_heads_2048", 1, (4, 4), 2048, 2048, 128),
    grouped_attention("causal_2048", 1, (8, 8), 2048, 2048, 64, causal=True),
    grouped_attention("causal_grouped", 1, (8, 2), 1000, 1000, 128, causal=True),
    grouped_attention("decode", 2, (16, 16), 1, 4096, 128),
    grouped_attention("decode_grouped", 2, (32, 8), 1, 4096, 128),
    Program("softmax", lambda x: torch.softmax(x, dim=-1), [data(2048, 2048)]),
    Program("transpose", lambda x: x.T.contiguous(), [data(2048, 2048)]),
    Program("rope", _rotated, [data(8, 2048, 128), Input((2048, 64), 300)]),
]
