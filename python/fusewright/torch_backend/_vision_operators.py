"""Rules for batch and group norms, and for the convolutions that are plain contractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import fusewright as fw

from ._operators import Call, Tensor, UnsupportedError, _rule, aten

# For each batch norm, the places of `training` and of `eps`. The input, weight, bias, mean and variance come first.
BATCH_NORMS: dict[Any, tuple[int | None, int]] = {
    aten._native_batch_norm_legit_no_training.default: (None, 6),
    aten._native_batch_norm_legit.default: (5, 7),
    aten.native_batch_norm.default: (5, 7),
    aten.cudnn_batch_norm.default: (5, 7),
}


def _by_channel(c: Call, t: Tensor) -> Tensor:
    return c.graph.cast(c.graph.reshape(t, (-1, *[1] * (len(c.shape) - 2))), fw.float32)


def _batch_norm(training: int | None, eps: int) -> Any:
    def rule(c: Call, *args: Any) -> list[Tensor]:
        if training is not None and args[training]:
            raise UnsupportedError("only running statistics are supported; call eval()")
        weight, bias, mean, variance = (None if t is None else _by_channel(c, t) for t in args[1:5])
        if mean is None or variance is None:
            raise UnsupportedError("it has no running statistics")
        scale = c.graph.rsqrt(variance + args[eps])
        result = (args[0] - mean) * (scale if weight is None else scale * weight)
        return [result if bias is None else result + bias]

    return rule


for _overload, _places in BATCH_NORMS.items():
    _rule(_overload)(_batch_norm(*_places))


@_rule(aten.native_group_norm.default)
def _group_norm(
    c: Call,
    t: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    _channels: int,
    places: int,
    groups: int,
    eps: float,
) -> list[Tensor]:
    grouped = c.graph.reshape(c.graph.cast(t, fw.float32), (batch, groups, -1, places))
    result = c.graph.reshape(c.graph.layer_norm(grouped, grouped.shape[2:], None, None, eps), c.shape)
    result = result if weight is None else result * _by_channel(c, weight)
    return [result if bias is None else result + _by_channel(c, bias)]


@_rule(aten.convolution.default)
def _convolution(
    c: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """Rows of patches, times the filters."""
    g, (filters, channels, *window) = c.graph, weight.shape
    rank, (batch, _, *places) = len(window), c.shape
    steps = list(stride) * (rank // len(stride))
    tiles = all(size in (1, step) for size, step in zip(window, steps, strict=True))
    if transposed or groups != 1 or any(padding) or not tiles or (math.prod(window) > 1 and max(dilation) > 1):
        raise UnsupportedError("only 1x1 and patch convolutions are contractions")
    for axis, (count, size, step) in enumerate(zip(places, window, steps, strict=True), 2):
        x = g.slice(x, axis, 0, count * step, step if size == 1 else 1)
    x = g.reshape(x, (batch, channels, *(size for pair in zip(places, window, strict=True) for size in pair)))
    patches = g.permute(x, (0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2)))
    rows = g.reshape(c.real(patches), (batch * math.prod(places), -1))
    product = g.reshape(g.matmul(rows, g.reshape(weight, (filters, -1)).T), (batch, *places, filters))
    result = g.permute(product, (0, rank + 1, *range(1, rank + 1)))
    return result if bias is None else result + _by_channel(c, bias)
