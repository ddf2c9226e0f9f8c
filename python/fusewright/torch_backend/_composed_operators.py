"""Rules for the operators that are formulas of other operators, computed in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

import fusewright as fw

from ._operators import _MEAN, _NO_REDUCTION, Call, Tensor, UnsupportedError, _reshape, _rule, aten


def _wide(c: Call, t: Tensor) -> Tensor:
    return c.graph.cast(c.real(t), fw.float32)


# Near zero, `log(1 + x)` and `exp(x) - 1` would lose the bits of x.


@_rule(aten.log1p.default)
def _log1p(c: Call, t: Tensor) -> Tensor:
    g, x = c.graph, _wide(c, t)
    ratio = x / (2.0 + x)
    square = g.square(ratio)
    series = square / 15.0
    for power in range(13, 1, -2):
        series = (series + 1 / power) * square
    return g.where(g.abs(x) < 0.5, 2.0 * ratio * (1.0 + series), g.log(1.0 + x))


@_rule(aten.expm1.default)
def _expm1(c: Call, t: Tensor) -> Tensor:
    g, x = c.graph, _wide(c, t)
    half = g.tanh(0.5 * x)
    return g.where(x < 0.5, 2.0 * half / (1.0 - half), g.exp(x) - 1.0)


_rule(aten.log2.default)(lambda c, t: c.graph.log(_wide(c, t)) / math.log(2))
_rule(aten.log10.default)(lambda c, t: c.graph.log(_wide(c, t)) / math.log(10))


# Activations


@_rule(aten.softplus.default)
def _softplus(c: Call, t: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    if not 15 <= threshold <= 80:
        raise UnsupportedError("only a threshold from 15 to 80 is supported, where the function has no jump")
    x = _wide(c, t)
    scaled = x * float(beta)
    return c.graph.where(scaled > float(threshold), x, _log1p(c, c.graph.exp(scaled)) / float(beta))


_rule(aten.mish.default)(lambda c, t: _wide(c, t) * c.graph.tanh(_softplus(c, t)))


@_rule(aten.log_sigmoid_forward.default)
def _log_sigmoid(c: Call, t: Tensor) -> list[Tensor]:
    g, x = c.graph, _wide(c, t)
    return [g.minimum(x, 0.0) - _log1p(c, g.exp(-g.abs(x)))]


@_rule(aten.elu.default)
def _elu(c: Call, t: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    x = _wide(c, t)
    return c.graph.where(x > 0.0, x, _expm1(c, x * float(input_scale)) * float(alpha)) * float(scale)


_rule(aten._prelu_kernel.default)(lambda c, t, slope: c.graph.where(c.real(t) > 0.0, t, t * slope))


@_rule(aten.glu.default)
def _glu(c: Call, t: Tensor, dim: int = -1) -> Tensor:
    g, half = c.graph, c.shape[dim]
    return g.slice(t, dim, 0, half) * g.sigmoid(g.slice(t, dim, half, 2 * half))


# Several operands

_rule(aten.addcmul.default)(lambda c, t, a, b, value=1: _wide(c, t) + _wide(c, a) * _wide(c, b) * float(value))
_rule(aten.addcdiv.default)(lambda c, t, a, b, value=1: _wide(c, t) + _wide(c, a) / _wide(c, b) * float(value))


@_rule(aten.mse_loss.default)
def _mse_loss(c: Call, a: Tensor, b: Tensor, reduction: int = _MEAN) -> Tensor:
    g = c.graph
    squares = g.square(_wide(c, a) - _wide(c, b))
    if reduction == _NO_REDUCTION:
        return squares
    return _reshape(c, (g.mean if reduction == _MEAN else g.reduction)(g.reshape(squares, (-1,)), 0))


# Copies


@_rule(aten.repeat.default)
def _repeat(c: Call, t: Tensor, counts: Sequence[int]) -> Tensor:
    g = c.graph
    t = g.reshape(t, (*[1] * (len(counts) - len(t.shape)), *t.shape))
    for dim, count in enumerate(counts):
        before, after = tuple(t.shape[:dim]), tuple(t.shape[dim:])
        if count > 1:
            spread = g.broadcast_to(g.reshape(t, (*before, 1, *after)), (*before, count, *after))
            t = g.reshape(spread, (*before, count * after[0], *after[1:]))
    return t
