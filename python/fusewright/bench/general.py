"""Programs with odd shapes. The compiler is not tuned on these; if it ever is, write ten others."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .program import Input, Program, adapter_inputs, data, layer_norm, linear_weight, norm, weight


def _normed_geglu(x: Tensor, gain: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    h = norm(x) * gain
    return functional.gelu(functional.linear(h, gate), approximate="tanh") * functional.linear(h, up)


def _cosines(queries: Tensor, documents: Tensor) -> Tensor:
    return functional.normalize(queries, dim=-1) @ functional.normalize(documents, dim=-1).T


def _bottleneck(x: Tensor, gain: Tensor, shift: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return x + functional.linear(functional.gelu(functional.linear(layer_norm(x, gain, shift), down)), up)


def _instance_norm_silu(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return functional.silu(functional.layer_norm(x, (x.shape[-1],)) * gain + shift)


GENERAL = [
    Program("normed_geglu", _normed_geglu, [data(7, 2312), data(2312), *[linear_weight(2312, 5752)] * 2]),
    Program(
        "project_add_norm",
        lambda x, w, bias, skip, gain, shift: layer_norm(skip + functional.linear(x, w, bias), gain, shift),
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
        [*adapter_inputs(11, 3083, 4999, rank=24), data(4999)],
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
