"""One decoding layer each of Chameleon, LLaMA, LLaMA with LoRA, and nGPT, in the shapes of Mirage's benchmarks.

As there, a layer has no residual and no rotary embedding, and all tokens attend to one cache. What those benchmarks
compute and then discard, such as the new keys and values, is a result here, so that no contender can skip it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .program import Input, Program, Spelling, data, norm, weight
from .timing import results_of

_Function = Callable[..., Any]


def _attention(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return torch.softmax(q @ keys.mT * q.shape[-1] ** -0.5, dim=-1) @ values


def _first_half(z: Tensor) -> Tensor:
    return z.chunk(2, dim=-1)[0]


def _plain_feed(y: Tensor, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    first, second = (norm(y) @ up).chunk(2, dim=-1)
    return first @ down, second


def _gated(z: Tensor) -> Tensor:
    gate, up = z.chunk(2, dim=-1)
    return functional.silu(gate) * up


def _adapted_feed(y: Tensor, up: Tensor, down: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    g = _gated(norm(y) @ up + norm(y) @ a @ b)
    return g @ down + g @ c @ d


def layers(batch_size: int = 8, lora_rank: int = 16, shrink: int = 1) -> list[Program]:
    """Chameleon and nGPT take four tokens for each of the batch. `shrink` divides the sizes, down to a floor."""
    hidden = cached = max(4096 // shrink, 16)
    width = max(128 // shrink, 16)

    def layer(
        name: str,
        tokens: int,
        all_heads: tuple[int, int],
        inner: int,
        project: _Function,
        feed: _Function,
        more: Sequence[Input] = (),
    ) -> Program:
        heads, kv_heads = (count // (4 if shrink >= 4 else 1) for count in all_heads)

        def around(attend: _Function) -> _Function:
            def function(x: Tensor, qkv: Tensor, keys: Tensor, values: Tensor, out: Tensor, *rest: Tensor) -> Any:
                projected = project(x, qkv)
                # The heads that share a head of the cache are rows of one product.
                q = projected[:, : heads * width].reshape(tokens, kv_heads, -1, width).transpose(0, 1)
                attended = attend(q.reshape(1, kv_heads, -1, width), keys.transpose(1, 2), values.transpose(1, 2))
                merged = attended.reshape(kv_heads, tokens, -1).transpose(0, 1).reshape(tokens, -1)
                return *results_of(feed(merged @ out, *rest)), projected[:, heads * width :]

            return function

        cache = data(1, cached, kv_heads, width)
        inputs = [data(tokens, hidden), weight(hidden, (heads + 2 * kv_heads) * width), cache, cache]
        inputs += [weight(heads * width, hidden), weight(hidden, 2 * inner), weight(inner, hidden), *more]
        fused = around(functional.scaled_dot_product_attention)
        spellings = [Spelling("fused attention", fused), Spelling("fused attention, compiled", fused, compiled=True)]
        return Program(name, around(_attention), inputs, spellings)

    def normed(x: Tensor, w: Tensor) -> Tensor:
        return norm(x) @ w

    narrow, wide = max(11008 // shrink, 16), max(14336 // shrink, 16)
    adapters = [weight(hidden, lora_rank), weight(lora_rank, 2 * wide), weight(wide, lora_rank)]
    adapters.append(weight(lora_rank, hidden))
    return [
        layer("chameleon", 4 * batch_size, (32, 32), narrow, normed, _plain_feed),
        layer("llama", batch_size, (32, 8), wide, normed, lambda y, u, d: _gated(normed(y, u)) @ d),
        layer("lora", batch_size, (32, 8), wide, normed, _adapted_feed, adapters),
        layer(
            "ngpt",
            4 * batch_size,
            (12, 12),
            hidden,
            lambda x, w: norm(x @ w),
            lambda y, u, d, scale: _first_half(norm(scale * norm(y @ u))) @ d,
            [data(4 * batch_size, 2 * hidden)],
        ),
    ]
