"""Rules for batch and group norms, pooling, enlarging, and the convolutions that are plain contractions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import fusewright as fw

from ._operators import Call, Tensor, UnsupportedError, _pad, _rule, aten

# Each place of a window is a term of the kernel.
_MAX_WINDOW = 25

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


@_rule(aten.max_pool2d_with_indices.default)
def _max_pool(
    c: Call,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    _ceil_mode: bool = False,
) -> list[Tensor]:
    if window[0] * window[-1] > _MAX_WINDOW:
        raise UnsupportedError(f"only windows of up to {_MAX_WINDOW} places are supported")
    x = c.real(x)
    for axis, side in ((-1, -1), (-2, 0)):
        size, step, before, gap = (each[side] for each in (window, stride or window, padding, dilation))
        reach = (c.shape[axis] - 1) * step + 1
        after = max((size - 1) * gap + reach - before - x.shape[axis], 0)
        x = _pad(c, x, [*[0, 0] * (-1 - axis), before, after], -math.inf)
        shifted = [c.graph.slice(x, axis, start, start + reach, step) for start in range(0, size * gap, gap)]
        x = functools.reduce(c.graph.maximum, shifted)
    return [x]


@_rule(aten.upsample_nearest2d.default)
def _enlarge(c: Call, x: Tensor, sizes: Sequence[int], *scales: float | None) -> Tensor:
    """PyTorch finds each source by a product in float32, which is exact for powers of two."""
    batch, channels, height, width = x.shape
    down, across = factors = sizes[0] / height, sizes[1] / width
    are_as_given = all(scale in (None, factor) for scale, factor in zip(scales, factors, strict=False))
    if not are_as_given or any(factor < 1 or math.frexp(factor)[0] != 0.5 for factor in factors):
        raise UnsupportedError("only enlarging by powers of two is supported")
    spaced = c.graph.reshape(x, (batch, channels, height, 1, width, 1))
    repeated = c.graph.broadcast_to(spaced, (batch, channels, height, int(down), width, int(across)))
    return c.graph.reshape(repeated, c.shape)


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
