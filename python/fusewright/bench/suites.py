"""The benchmark programs, each as a user writes it in PyTorch. To add a suite, add a list to `SUITES`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .dependent import DEPENDENT
from .general import GENERAL
from .medium import MEDIUM
from .program import Program, Spelling, adapter_inputs, data, layer_norm, linear_weight, norm, weight
from .quantized import QUANTIZED, int4_vector_product


def _norm_linear(x: Tensor, w: Tensor) -> Tensor:
    return norm(x) @ w


def _layer_norm_linear(x: Tensor, gain: Tensor, shift: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(layer_norm(x, gain, shift), w, bias)


def _gate_up(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(functional.linear(x, gate)) * functional.linear(x, up)


def _gate_up_merged(x: Tensor, stacked: Tensor) -> Tensor:
    gate, up = functional.linear(x, stacked).chunk(2, dim=-1)
    return functional.silu(gate) * up


def _stack_weights(x: Tensor, gate: Tensor, up: Tensor, *others: Tensor) -> Sequence[Tensor]:
    return (x, torch.cat((gate, up)), *others)


def _adapted(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return x @ w + (x @ down) @ up


def _adapted_in_place(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return (x @ w).addmm_(x @ down, up)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, dim=-1) @ v


def _causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    at = torch.arange(q.shape[-2], device=q.device)
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(at[:, None] < at, float("-inf"))
    return torch.softmax(scores, dim=-1) @ v


_Core = Callable[..., Tensor]


def _fused_attention(around: Callable[[_Core], _Core], causal: bool = False) -> list[Spelling]:
    """A program with PyTorch's fused attention at its core, as PyTorch chooses it and by each of its fast kernels."""

    def core(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def only(kernel: SDPBackend) -> _Core:
        def run(*inputs: Tensor) -> Tensor:
            with sdpa_kernel(kernel):
                return around(core)(*inputs)

        return run

    return [
        Spelling("scaled_dot_product_attention", around(core)),
        Spelling("flash", only(SDPBackend.FLASH_ATTENTION), backends=["cuda"]),
        Spelling("cuDNN", only(SDPBackend.CUDNN_ATTENTION), backends=["cuda"]),
    ]


def attention(
    name: str,
    batch: int,
    heads: int,
    queries: int,
    keys: int,
    width: int,
    *,
    normed: bool = False,
    causal: bool = False,
) -> Program:
    def around(core: _Core) -> _Core:
        return (lambda q, k, v: core(norm(q), norm(k), v)) if normed else core

    return Program(
        name,
        around(_causal_attention if causal else _attention),
        [data(batch, heads, length, width) for length in (queries, keys, keys)],
        _fused_attention(around, causal),
        independent_axis=1,
        arithmetic_share=0.5 if causal else 1,
    )


def attention_layer(name: str, tokens: int, heads: int, width: int) -> Program:
    def around(core: _Core) -> _Core:
        def layer(x: Tensor, to_q: Tensor, to_k: Tensor, to_v: Tensor, back: Tensor) -> Tensor:
            split = [functional.linear(x, w).view(1, tokens, heads, -1).transpose(1, 2) for w in (to_q, to_k, to_v)]
            return functional.linear(core(*split).transpose(1, 2).flatten(2), back)

        return layer

    size = heads * width
    inputs = [data(1, tokens, size), *[linear_weight(size, size)] * 4]
    return Program(name, around(_attention), inputs, _fused_attention(around))


def layer_norm_linear(rows: int, size: int) -> Program:
    inputs = [data(rows, size), data(size), data(size), linear_weight(size, size), data(size)]
    return Program("layernorm_linear", _layer_norm_linear, inputs)


def gated_mlp(name: str, rows: int, size: int = 4096, inner: int = 11008) -> Program:
    merged = Spelling(
        "merged weights, compiled",
        lambda x, stacked, down: functional.linear(_gate_up_merged(x, stacked), down),
        _stack_weights,
        compiled=True,
    )
    return Program(
        name,
        lambda x, gate, up, down: functional.linear(_gate_up(x, gate, up), down),
        [data(rows, size), linear_weight(size, inner), linear_weight(size, inner), linear_weight(inner, size)],
        [merged],
    )


def _linear(name: str, m: int, k: int, n: int) -> Program:
    return Program(name, lambda x, w: functional.linear(x, w), [data(m, k), linear_weight(k, n)])


def decode(rows: int | None = None, widen: int = 0) -> list[Program]:
    """`rows` replaces each program's own count of rows, and `widen` is added to every width."""
    m1, m8, m16, m32 = (rows or count for count in (1, 8, 16, 32))
    d, ffn = 4096 + widen, 28672 + widen
    return [
        Program("rms_qkv", _norm_linear, [data(m8, d), weight(d, 6144 + widen)]),
        Program("rms_ffn", _norm_linear, [data(m8, d), weight(d, ffn)]),
        Program("rms_qkv_m32", _norm_linear, [data(m32, d), weight(d, 12288 + widen)]),
        layer_norm_linear(m8, d),
        Program(
            "gate_up",
            _gate_up,
            [data(m8, d), linear_weight(d, d), linear_weight(d, d)],
            [Spelling("merged weights, compiled", _gate_up_merged, _stack_weights, compiled=True)],
        ),
        gated_mlp("gated_mlp", m32, d, 11008 + widen),
        Program("lora_small", _adapted, adapter_inputs(m16, 256 + widen, d), [Spelling("addmm", _adapted_in_place)]),
        Program(
            "rms_lora",
            lambda x, w, down, up: _adapted(norm(x), w, down, up),
            adapter_inputs(m8, d, ffn),
            [Spelling("addmm", lambda x, w, down, up: _adapted_in_place(norm(x), w, down, up))],
        ),
        Program("lora_down", _adapted, adapter_inputs(m8, 14336 + widen, d), [Spelling("addmm", _adapted_in_place)]),
        Program("ntrans", lambda h, x, rate: norm(x + rate * (norm(h) - x)), [data(m8, d)] * 3),
        Program("linear_rms", lambda x, w: norm(x @ w), [data(m32, d), weight(d, 4608 + widen)]),
        Program(
            "linear_rms_scale_rms",
            lambda x, w, scale: norm(norm(x @ w) * scale),
            [data(m32, d), weight(d, 8192 + widen), data(m32, 8192 + widen)],
        ),
        _linear("vmt", m1, d, 32000 + widen),
    ]


_ATTENTION = [
    attention("gqa", 1, 2, 256, 4096, 64),
    attention("qknorm_gqa", 1, 2, 256, 4096, 64, normed=True),
    attention("decode_attention", 8, 8, 4, 4096, 128),
]

_LARGE = [
    Program("rms_prefill", _norm_linear, [data(2048, 4096), weight(4096, 11008)]),
    gated_mlp("gated_prefill", 2048),
    attention_layer("attention_layer", 2048, 32, 128),
    _linear("mmt", 16384, 4096, 32000),
    attention("fa2", 1, 16, 16384, 16384, 128),
    attention("causal_fa2", 1, 16, 16384, 16384, 128, causal=True),
    Program("batched_matmul", lambda a, b: a @ b, [data(32, 4096, 4096), weight(4096, 4096)]),
]


def kernels(shrink: int = 1) -> list[Program]:
    """The four kernel benchmarks. `shrink` divides their long axes."""
    length, vocabulary = max(16384 // shrink, 1), max(32000 // shrink, 1)
    return [
        _linear("vmt", 1, 4096, vocabulary),
        int4_vector_product("vmt_int4", max(4096 // shrink, 1), 32, 128),
        _linear("mmt", length, 4096, vocabulary),
        attention("fa2", 1, 16, length, length, 128),
    ]


SUITES: dict[str, Sequence[Program]] = {
    "decode": decode(),
    "general": GENERAL,
    "attention": _ATTENTION,
    "dependent": DEPENDENT,
    "medium": MEDIUM,
    "large": _LARGE,
    "quantized": QUANTIZED,
    "kernels": kernels(),
}
