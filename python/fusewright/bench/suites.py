"""The benchmark programs, each as a user writes it in PyTorch. To add a suite, add a list to `SUITES`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Input:
    """Normally distributed data."""

    shape: tuple[int, ...]
    deviation: float = 1.0


@dataclass(frozen=True)
class Spelling:
    """The way an expert would write a program with library calls. `prepare` rearranges the inputs, untimed."""

    name: str
    function: Callable[..., Tensor]
    prepare: Callable[..., Sequence[Tensor]] = lambda *inputs: inputs
    compiled: bool = False


@dataclass(frozen=True)
class Program:
    name: str
    function: Callable[..., Tensor]
    inputs: Sequence[Input]
    library: Spelling | None = None


def data(*shape: int) -> Input:
    return Input(shape)


def weight(k: int, n: int) -> Input:
    """For `x @ w`. It keeps the size of the values."""
    return Input((k, n), k**-0.5)


def linear_weight(k: int, n: int) -> Input:
    """For `linear(x, w)`, and so stored as [N, K]."""
    return Input((n, k), k**-0.5)


def norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, (x.shape[-1],), eps=1e-6)


def _norm_linear(x: Tensor, w: Tensor) -> Tensor:
    return norm(x) @ w


def _layer_norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain, shift)


def _layer_norm_linear(x: Tensor, gain: Tensor, shift: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(_layer_norm(x, gain, shift), w, bias)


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


def _adapter_inputs(m: int, k: int, n: int, rank: int = 16) -> list[Input]:
    return [data(m, k), weight(k, n), weight(k, rank), weight(rank, n)]


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, dim=-1) @ v


def _attention_inputs(batch: int, heads: int, queries: int, keys: int, width: int) -> list[Input]:
    return [data(batch, heads, length, width) for length in (queries, keys, keys)]


_DECODE = [
    Program("rms_qkv", _norm_linear, [data(8, 4096), weight(4096, 6144)]),
    Program("rms_ffn", _norm_linear, [data(8, 4096), weight(4096, 28672)]),
    Program("rms_qkv_m32", _norm_linear, [data(32, 4096), weight(4096, 12288)]),
    Program(
        "layernorm_linear",
        _layer_norm_linear,
        [data(8, 4096), data(4096), data(4096), linear_weight(4096, 4096), data(4096)],
    ),
    Program(
        "gate_up",
        _gate_up,
        [data(8, 4096), linear_weight(4096, 4096), linear_weight(4096, 4096)],
        Spelling("merged weights, compiled", _gate_up_merged, _stack_weights, compiled=True),
    ),
    Program(
        "gated_mlp",
        lambda x, gate, up, down: functional.linear(_gate_up(x, gate, up), down),
        [data(32, 4096), linear_weight(4096, 11008), linear_weight(4096, 11008), linear_weight(11008, 4096)],
        Spelling(
            "merged weights, compiled",
            lambda x, stacked, down: functional.linear(_gate_up_merged(x, stacked), down),
            _stack_weights,
            compiled=True,
        ),
    ),
    Program("lora_small", _adapted, _adapter_inputs(16, 256, 4096), Spelling("addmm", _adapted_in_place)),
    Program(
        "rms_lora",
        lambda x, w, down, up: _adapted(norm(x), w, down, up),
        _adapter_inputs(8, 4096, 28672),
        Spelling("addmm", lambda x, w, down, up: _adapted_in_place(norm(x), w, down, up)),
    ),
    Program("lora_down", _adapted, _adapter_inputs(8, 14336, 4096), Spelling("addmm", _adapted_in_place)),
    Program("ntrans", lambda h, x, rate: norm(x + rate * (norm(h) - x)), [data(8, 4096)] * 3),
    Program("linear_rms", lambda x, w: norm(x @ w), [data(32, 4096), weight(4096, 4608)]),
    Program(
        "linear_rms_scale_rms",
        lambda x, w, scale: norm(norm(x @ w) * scale),
        [data(32, 4096), weight(4096, 8192), data(32, 8192)],
    ),
    Program("vmt", lambda x, w: functional.linear(x, w), [data(1, 4096), linear_weight(4096, 32000)]),
]

_FUSED_ATTENTION = Spelling("scaled_dot_product_attention", functional.scaled_dot_product_attention)
_ATTENTION = [
    Program("gqa", _attention, _attention_inputs(1, 2, 256, 4096, 64), _FUSED_ATTENTION),
    Program(
        "qknorm_gqa",
        lambda q, k, v: _attention(norm(q), norm(k), v),
        _attention_inputs(1, 2, 256, 4096, 64),
        Spelling(_FUSED_ATTENTION.name, lambda q, k, v: _FUSED_ATTENTION.function(norm(q), norm(k), v)),
    ),
    Program("decode_attention", _attention, _attention_inputs(8, 8, 4, 4096, 128), _FUSED_ATTENTION),
]


def _normed_geglu(x: Tensor, gain: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    h = norm(x) * gain
    return functional.gelu(functional.linear(h, gate), approximate="tanh") * functional.linear(h, up)


def _cosines(queries: Tensor, documents: Tensor) -> Tensor:
    return functional.normalize(queries, dim=-1) @ functional.normalize(documents, dim=-1).T


def _bottleneck(x: Tensor, gain: Tensor, shift: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return x + functional.linear(functional.gelu(functional.linear(_layer_norm(x, gain, shift), down)), up)


def _instance_norm_silu(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return functional.silu(functional.layer_norm(x, (x.shape[-1],)) * gain + shift)


# The compiler is not tuned on these. If it ever is, write ten others.
_GENERAL = [
    Program("normed_geglu", _normed_geglu, [data(7, 2312), data(2312), *[linear_weight(2312, 5752)] * 2]),
    Program(
        "project_add_norm",
        lambda x, w, bias, skip, gain, shift: _layer_norm(skip + functional.linear(x, w, bias), gain, shift),
        [data(19, 6168), linear_weight(6168, 1544), data(1544), data(19, 1544), data(1544), data(1544)],
    ),
    Program(
        "capped_logits",
        lambda x, w: 30 * torch.tanh(functional.linear(norm(x), w) / 30),
        [data(3, 1160), linear_weight(1160, 50021)],
    ),
    Program(
        "scaled_adapter",
        lambda x, w, down, up, scale: functional.silu((x @ w + 0.5 * (x @ down) @ up) * scale),
        [*_adapter_inputs(11, 3083, 4999, rank=24), data(4999)],
    ),
    Program("chain", lambda x, a, b: x @ a @ b, [data(450, 1208), weight(1208, 1720), weight(1720, 9)]),
    Program("cosines", _cosines, [data(21, 776), data(30011, 776)]),
    Program(
        "bottleneck",
        _bottleneck,
        [data(130, 1096), data(1096), data(1096), linear_weight(1096, 72), linear_weight(72, 1096)],
    ),
    Program(
        "gated_experts",
        lambda x, w, gate: (x @ w) * torch.sigmoid(gate),
        [data(6, 45, 520), Input((6, 520, 1001), 520**-0.5), data(6, 45, 1)],
    ),
    Program("instance_norm_silu", _instance_norm_silu, [data(6, 90, 3249), data(90, 1), data(90, 1)]),
    Program(
        "router",
        lambda x, w: torch.softmax(functional.linear(norm(x), w), dim=-1),
        [data(777, 2056), linear_weight(2056, 61)],
    ),
]

SUITES: dict[str, Sequence[Program]] = {"decode": _DECODE, "general": _GENERAL, "attention": _ATTENTION}
