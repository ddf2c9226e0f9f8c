"""The meaning of each ATen operator that can be imported.

A rule takes a `Call` and then the operator's own arguments, tensors as graph values. It may leave its result in
another float type: the importer converts it to the recorded one, and checks the shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import fusewright as fw

from ._nodes import paired, restride

aten = torch.ops.aten
Tensor = fw.Tensor
Operand = fw.Tensor | float
Dims = Sequence[int] | int | None
Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

FLOATS = {torch.float16: fw.float16, torch.bfloat16: fw.bfloat16, torch.float32: fw.float32}
INTEGERS = {torch.int8: fw.int8, torch.uint8: fw.uint8, torch.int32: fw.int32, torch.int64: fw.int64}
DTYPES = FLOATS | INTEGERS | {torch.float8_e4m3fn: fw.float8_e4m3, torch.bool: fw.bool}
_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

# How a loss is reduced, in ATen's numbers. The third way is a sum.
_NO_REDUCTION, _MEAN = 0, 1

RULES: dict[Any, Rule] = {}
# Views and fills cost nothing in a kernel, so each region that needs one imports it again.
FREE: set[Any] = set()
# The operators that reduce, apart from products.
REDUCTIONS = {
    *(aten.sum, aten.mean, aten.amax, aten.amin, aten.max, aten.min, aten.var, aten.std, aten.var_mean, aten.dot),
    *(aten.linalg_vector_norm, aten.native_layer_norm, aten._fused_rms_norm, aten.nll_loss_forward),
    *(aten._softmax, aten._safe_softmax, aten._log_softmax, aten.logsumexp),
    *(aten.native_group_norm, aten.mse_loss),
}


class UnsupportedError(ValueError):
    """The reason why an operator is left to PyTorch."""


@dataclass(frozen=True)
class Call:
    """The graph being built, and the shape and type of the operator's (first) result."""

    graph: fw.Graph
    shape: tuple[int, ...]
    dtype: torch.dtype

    def converted(self, t: Tensor) -> Tensor:
        """`t` in the result's type."""
        if t.dtype == DTYPES[self.dtype]:
            return t
        if self.dtype == torch.bool:
            return self.graph.not_equal(t, 0)
        if self.dtype not in FLOATS and not (self.dtype in INTEGERS and _TORCH_DTYPES[t.dtype] in INTEGERS):
            raise UnsupportedError(f"conversion to {self.dtype} is not supported")
        return self.graph.cast(t, DTYPES[self.dtype])

    def real(self, value: Any) -> Any:
        """A tensor or scalar as an operand of float arithmetic."""
        if self.dtype not in FLOATS:
            raise UnsupportedError(f"arithmetic in {self.dtype} is not supported")
        if not isinstance(value, Tensor):
            return float(value)
        return value if _TORCH_DTYPES[value.dtype] in FLOATS else self.converted(value)

    def number(self, value: Any) -> Any:
        """The same for a sum, a difference or a product, which may also be of integers."""
        return value if self.dtype in INTEGERS else self.real(value)


def _rule(*overloads: Any, free: bool = False) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        RULES.update(dict.fromkeys(overloads, rule))
        FREE.update(overloads if free else ())
        return rule

    return register


def _rounded(value: float, dtype: torch.dtype) -> float:
    """A scalar as a tensor of this type holds it."""
    return torch.tensor(value, dtype=dtype, device="cpu").item()


def _scaled(c: Call, value: Operand, factor: float) -> Any:
    if not isinstance(value, Tensor):
        return c.number(value) * factor
    return c.number(value) if factor == 1 else c.graph.mul(c.number(value), c.number(factor))


# Views and fills


@_rule(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default, free=True)
@_rule(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, free=True)
def _reshape(c: Call, t: Tensor, *_: Any) -> Tensor:
    return t if tuple(t.shape) == c.shape else c.graph.reshape(t, c.shape)


@_rule(aten.expand.default, free=True)
def _expand(c: Call, t: Tensor, _size: Any, *, implicit: bool = False) -> Tensor:
    return t if tuple(t.shape) == c.shape else c.graph.broadcast_to(t, c.shape)


@_rule(aten.t.default, aten.transpose.int, free=True)
def _transpose(c: Call, t: Tensor, dim0: int = 0, dim1: int = 1) -> Tensor:
    return t if len(t.shape) < 2 else c.graph.transpose(t, dim0, dim1)


@_rule(aten.permute.default, free=True)
def _permute(c: Call, t: Tensor, dims: Sequence[int]) -> Tensor:
    return c.graph.permute(t, dims)


@_rule(aten.slice.Tensor, free=True)
def _slice(c: Call, t: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return c.graph.slice(t, dim, *slice(start, end, step).indices(t.shape[dim]))


@_rule(aten.select.int, free=True)
def _select(c: Call, t: Tensor, dim: int, index: int) -> Tensor:
    index %= t.shape[dim]
    return c.graph.reshape(c.graph.slice(t, dim, index, index + 1), c.shape)


@_rule(aten.unbind.int, free=True)
def _unbind(c: Call, t: Tensor, dim: int = 0) -> list[Tensor]:
    return [_select(c, t, dim, index) for index in range(t.shape[dim])]


@_rule(aten.split.Tensor, aten.split_with_sizes.default, free=True)
def _split(c: Call, t: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    if isinstance(sizes, int):
        sizes = [sizes] * math.ceil(t.shape[dim] / sizes)
    parts, start = [], 0
    for size in sizes:
        parts.append(_slice(c, t, dim, start, start + size))
        start += size
    return parts


@_rule(paired, free=True)
def _paired(c: Call, t: Tensor) -> Tensor:
    halves = c.graph.reshape(t, (-1, 2, t.shape[-1] // 2))
    return _reshape(c, c.graph.where(c.graph.equal(c.graph.iota((2, 1), 0), 0), halves[:, :1], halves[:, 1:]))


def _fill(c: Call, value: float) -> Tensor:
    return c.graph.full(c.shape, _rounded(value, c.dtype), DTYPES[c.dtype])


_rule(aten.scalar_tensor.default, free=True)(lambda c, value, **_: _fill(c, value))
_rule(aten.full.default, aten.full_like.default, free=True)(lambda c, _like, value, **_: _fill(c, value))
_rule(aten.zeros.default, aten.zeros_like.default, free=True)(lambda c, _like, **_: _fill(c, 0))
_rule(aten.ones.default, aten.ones_like.default, free=True)(lambda c, _like, **_: _fill(c, 1))
_rule(aten.new_full.default, free=True)(lambda c, _like, _size, value, **_: _fill(c, value))
_rule(aten.new_zeros.default, free=True)(lambda c, _like, _size, **_: _fill(c, 0))
_rule(aten.new_ones.default, free=True)(lambda c, _like, _size, **_: _fill(c, 1))


@_rule(aten.arange.default, aten.arange.start, aten.arange.start_step, free=True)
def _arange(c: Call, *bounds: float, **_: Any) -> Tensor:
    if c.dtype not in INTEGERS or not all(isinstance(bound, int) for bound in bounds):
        raise UnsupportedError("only ranges of integers are supported")
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    return c.graph.iota(c.shape) * step + start


# Copies


_rule(restride)(lambda c, t, _strides: t)


@_rule(aten.clone.default, aten._to_copy.default, aten.lift_fresh_copy.default)
def _copy(c: Call, t: Tensor, *, pin_memory: bool | None = None, **_: Any) -> Tensor:
    if pin_memory:
        raise UnsupportedError("pinned memory is not supported")
    return c.converted(t)


@_rule(aten.cat.default)
def _cat(c: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return c.graph.concat([c.converted(t) for t in tensors], dim)


@_rule(aten.stack.default)
def _stack(c: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    part = list(c.shape)
    part[dim] = 1
    return _cat(c, [c.graph.reshape(t, part) for t in tensors], dim)


@_rule(aten.constant_pad_nd.default)
def _pad(c: Call, t: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    if min(widths, default=0) < 0:
        raise UnsupportedError("negative padding is not supported")
    for place, width in enumerate(widths):
        dim, shape = -1 - place // 2, list(t.shape)
        shape[dim] = width
        if width:
            border = _fill(Call(c.graph, tuple(shape), c.dtype), value)
            t = c.graph.concat([t, border] if place % 2 else [border, t], dim)
    return t


# Elementwise arithmetic


def _arithmetic(name: str) -> Rule:
    return lambda c, *operands: getattr(c.graph, name)(*map(c.real, operands))


for _name in ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "sigmoid", "relu", "silu"):
    _rule(getattr(aten, _name).default)(_arithmetic(_name))
_rule(aten.mul.Tensor, aten.mul.Scalar)(lambda c, a, b: c.graph.mul(c.number(a), c.number(b)))
_rule(aten.div.Tensor, aten.div.Scalar)(_arithmetic("div"))
_rule(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)(_arithmetic("pow"))
_rule(aten.maximum.default)(_arithmetic("maximum"))
_rule(aten.minimum.default)(_arithmetic("minimum"))
_rule(aten.clamp_min.default, aten.clamp_min.Tensor)(_arithmetic("maximum"))
_rule(aten.clamp_max.default, aten.clamp_max.Tensor)(_arithmetic("minimum"))


@_rule(aten.add.Tensor, aten.add.Scalar)
def _add(c: Call, a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return c.graph.add(c.number(a), _scaled(c, b, alpha))


@_rule(aten.sub.Tensor, aten.sub.Scalar)
def _sub(c: Call, a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return c.graph.sub(c.number(a), _scaled(c, b, alpha))


@_rule(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(c: Call, a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return c.graph.sub(c.number(b), _scaled(c, a, alpha))


@_rule(aten.reciprocal.default)
def _reciprocal(c: Call, t: Tensor) -> Tensor:
    return c.graph.div(1.0, c.real(t))


@_rule(aten.gelu.default)
def _gelu(c: Call, t: Tensor, *, approximate: str = "none") -> Tensor:
    return c.graph.gelu(t, approximate)


@_rule(aten.leaky_relu.default)
def _leaky_relu(c: Call, t: Tensor, slope: float = 0.01) -> Tensor:
    return c.graph.where(c.graph.greater(t, 0.0), t, _scaled(c, t, slope))


@_rule(aten.clamp.default)
def _clamp(c: Call, t: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    t = c.real(t)
    t = t if low is None else c.graph.maximum(t, float(low))
    return t if high is None else c.graph.minimum(t, float(high))


@_rule(aten.hardtanh.default)
def _hardtanh(c: Call, t: Tensor, low: float = -1, high: float = 1) -> Tensor:
    return _clamp(c, t, low, high)


@_rule(aten.hardsigmoid.default)
def _hardsigmoid(c: Call, t: Tensor) -> Tensor:
    return _clamp(c, t + 3.0, 0, 6) / 6.0


_rule(aten.hardswish.default)(lambda c, t: t * _hardsigmoid(c, t))


# Bits


def _bitwise(name: str) -> Rule:
    return lambda c, *operands: getattr(c.graph, name)(*operands)


def _shift(name: str) -> Rule:
    # Our count is taken modulo 64. In PyTorch one outside the type's width shifts everything out.
    def rule(c: Call, t: Tensor, count: Any) -> Any:
        shift, width = getattr(c.graph, name), 8 * c.dtype.itemsize
        emptied = shift(shift(t, 63), 1)
        if not isinstance(count, Tensor):
            return shift(t, count) if 0 <= count < width else emptied
        count = c.converted(count)
        return c.graph.where((count >= 0) & (count < width), shift(t, count), emptied)

    return rule


for _name in ("and", "or", "xor"):
    _packet = getattr(aten, f"bitwise_{_name}")
    _rule(_packet.Tensor, _packet.Scalar)(_bitwise(f"bitwise_{_name}"))
_rule(aten.bitwise_not.default)(_bitwise("bitwise_not"))
for _name, _short in (("left", aten.__lshift__), ("right", aten.__rshift__)):
    _packet = getattr(aten, f"bitwise_{_name}_shift")
    _rule(_packet.Tensor, _packet.Tensor_Scalar, _short.Tensor, _short.Scalar)(_shift(f"shift_{_name}"))


# Masks


def _holds(dtype: torch.dtype, scalar: float) -> bool:
    return isinstance(scalar, int) and torch.iinfo(dtype).min <= scalar <= torch.iinfo(dtype).max


def _compare_as_rounded(g: fw.Graph, name: str, t: Tensor, scalar: float) -> Any:
    """A kernel may not have rounded `t`, so all that would round to the scalar counts as equal to it."""
    dtype = _TORCH_DTYPES[t.dtype]
    at, ends = (torch.tensor(each, dtype=dtype, device="cpu") for each in (scalar, [-math.inf, math.inf]))
    low, high = ((scalar + neighbour) / 2 for neighbour in torch.nextafter(at, ends).tolist())
    wide = g.cast(t, fw.float32)
    if name in ("equal", "not_equal"):
        is_equal = g.bitwise_and(g.greater_equal(wide, low), g.less_equal(wide, high))
        return is_equal if name == "equal" else g.bitwise_not(is_equal)
    return getattr(g, name)(wide, low if name in ("less", "greater_equal") else high)


def _comparison(name: str) -> Rule:
    # Floats only against a scalar: `y == y.amax()` needs both sides rounded alike, and a kernel may move a rounding.
    def rule(c: Call, t: Tensor, other: Operand) -> Any:
        dtype = _TORCH_DTYPES[t.dtype]
        if isinstance(other, Tensor):
            if dtype not in INTEGERS or other.dtype != t.dtype:
                raise UnsupportedError("only integer tensors of one type can be compared with each other")
        elif dtype in FLOATS:
            written, other = other, _rounded(other, dtype)
            if dtype != torch.float32 and other != written and abs(other) < torch.finfo(dtype).max:
                return _compare_as_rounded(c.graph, name, t, other)
        elif dtype not in INTEGERS or not _holds(dtype, other):
            raise UnsupportedError(f"comparison of {dtype} with {other} is not supported")
        return getattr(c.graph, name)(t, other)

    return rule


def _logic(name: str) -> Rule:
    def rule(c: Call, *masks: Tensor) -> Any:
        if any(mask.dtype != fw.bool for mask in masks):
            raise UnsupportedError("logic is supported on bool tensors only")
        return getattr(c.graph, name)(*masks)

    return rule


_rule(aten.eq.Scalar, aten.eq.Tensor)(_comparison("equal"))
_rule(aten.ne.Scalar, aten.ne.Tensor)(_comparison("not_equal"))
_rule(aten.lt.Scalar, aten.lt.Tensor)(_comparison("less"))
_rule(aten.le.Scalar, aten.le.Tensor)(_comparison("less_equal"))
_rule(aten.gt.Scalar, aten.gt.Tensor)(_comparison("greater"))
_rule(aten.ge.Scalar, aten.ge.Tensor)(_comparison("greater_equal"))
_rule(aten.logical_and.default)(_logic("bitwise_and"))
_rule(aten.logical_or.default)(_logic("bitwise_or"))
_rule(aten.logical_not.default)(_logic("bitwise_not"))


@_rule(aten.where.self)
def _where(c: Call, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return c.graph.where(mask, c.converted(a), c.converted(b))


@_rule(aten.masked_fill.Scalar)
def _masked_fill(c: Call, t: Tensor, mask: Tensor, value: float) -> Tensor:
    return c.graph.where(mask, _fill(c, value), t)


def _triangle(side: str, c: Call, t: Tensor, diagonal: int = 0) -> Tensor:
    g = c.graph
    inside: Tensor = getattr(g, side)(g.iota(c.shape[-2:], 1), g.add(g.iota(c.shape[-2:], 0), diagonal))
    return g.bitwise_and(inside, t) if c.dtype == torch.bool else g.where(inside, t, _fill(c, 0))


_rule(aten.tril.default)(functools.partial(_triangle, "less_equal"))
_rule(aten.triu.default)(functools.partial(_triangle, "greater_equal"))


# Products


@_rule(aten.mm.default, aten.bmm.default)
def _matmul(c: Call, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        raise UnsupportedError("its operands differ in type")
    return c.graph.matmul(c.real(a), c.real(b))


@_rule(aten.mv.default, aten.dot.default)
def _matrix_vector(c: Call, a: Tensor, b: Tensor) -> Tensor:
    depth = b.shape[0]
    return _reshape(c, _matmul(c, c.graph.reshape(a, (-1, depth)), c.graph.reshape(b, (depth, 1))))


@_rule(aten.addmm.default, aten.baddbmm.default)
def _addmm(c: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if alpha == 0:
        raise UnsupportedError("with alpha=0, whether a NaN is passed on depends on the library")
    product = _scaled(c, _matmul(c, a, b), alpha)
    # With beta=0 PyTorch ignores the bias, even a NaN in it.
    return product if beta == 0 else c.graph.add(product, _scaled(c, bias, beta))


# Reductions


def _axes(t: Tensor, dims: Dims) -> list[int]:
    """To ATen, no axes means all of them."""
    if not t.shape:
        raise UnsupportedError("reduction of a tensor without axes is not supported")
    return [dims] if isinstance(dims, int) else list(dims or range(len(t.shape)))


def _reduce(name: str, c: Call, t: Tensor, dims: Dims = None, _keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return _reshape(c, getattr(c.graph, name)(c.converted(c.real(t)), _axes(t, dims)))


_rule(aten.sum.default, aten.sum.dim_IntList)(functools.partial(_reduce, "reduction"))
_rule(aten.mean.default, aten.mean.dim)(functools.partial(_reduce, "mean"))
_rule(aten.amax.default, aten.max.default)(functools.partial(_reduce, "reduce_max"))


@_rule(aten.amin.default, aten.min.default)
def _amin(c: Call, t: Tensor, dims: Dims = None, _keepdim: bool = False) -> Tensor:
    return c.graph.neg(_reduce("reduce_max", c, c.graph.neg(c.real(t)), dims))


@_rule(aten.max.dim)
def _max_values(c: Call, t: Tensor, dim: int, _keepdim: bool = False) -> list[Tensor]:
    return [_reduce("reduce_max", c, t, dim)]


@_rule(aten.var_mean.correction)
def _var_mean(c: Call, t: Tensor, dims: Dims = None, *, correction: float | None = None, **_: Any) -> list[Tensor]:
    g, axes = c.graph, _axes(t, dims)
    degrees = math.prod(t.shape[axis] for axis in axes) - (1 if correction is None else correction)
    if degrees <= 0:
        raise UnsupportedError("it has no degrees of freedom")
    wide = g.cast(t, fw.float32)
    mean = g.mean(wide, axes)
    variance = g.div(g.reduction(g.square(g.sub(wide, mean)), axes), float(degrees))
    return [_reshape(c, variance), _reshape(c, mean)]


_rule(aten.var.correction)(lambda c, *args, **kwargs: _var_mean(c, *args, **kwargs)[0])
_rule(aten.std.correction)(lambda c, *args, **kwargs: c.graph.sqrt(_var_mean(c, *args, **kwargs)[0]))


@_rule(aten.linalg_vector_norm.default)
def _norm(c: Call, t: Tensor, order: float = 2, dims: Dims = None, _keepdim: bool = False, **_: Any) -> Tensor:
    if order != 2:
        raise UnsupportedError("only the 2-norm is supported")
    g = c.graph
    return _reshape(c, g.sqrt(g.reduction(g.square(g.cast(t, fw.float32)), _axes(t, dims))))


@_rule(aten._softmax.default)
def _softmax(c: Call, t: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    return c.graph.softmax(c.converted(t), dim)


@_rule(aten._log_softmax.default)
def _log_softmax(c: Call, t: Tensor, dim: int, half_to_float: bool) -> Tensor:
    # The search takes this logarithm apart, so that it cannot underflow.
    return c.graph.log(_softmax(c, t, dim, half_to_float))


@_rule(aten.logsumexp.default)
def _logsumexp(c: Call, t: Tensor, dims: Dims, _keepdim: bool = False) -> Tensor:
    g, axes, wide = c.graph, _axes(t, dims), c.graph.cast(t, fw.float32)
    # A finite peak, so that a row that is all -inf, or holds inf, keeps its value.
    largest = torch.finfo(torch.float32).max
    peak = g.maximum(g.minimum(g.reduce_max(wide, axes), largest), -largest)
    return _reshape(c, peak + g.log(g.reduction(g.exp(wide - peak), axes)))


def _pick(c: Call, t: Tensor, dim: int, index: Tensor) -> Tensor:
    """One element of each row."""
    g, shape = c.graph, list(t.shape)
    (dim,) = _axes(t, dim)
    extent, shape[dim] = shape[dim], 1
    if list(index.shape) != shape:
        raise UnsupportedError("only one index for each row is supported")
    checked = g.index_select(g.iota(extent), 0, index)  # The same index, or an error.
    return g.reduction(g.where(g.equal(g.iota(t.shape, dim), checked), c.real(t), 0.0), dim)


@_rule(aten.nll_loss_forward.default)
def _nll_loss(c: Call, t: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> list[Tensor]:
    if weight is not None or len(t.shape) != 2:
        raise UnsupportedError("only a batch of rows without class weights is supported")
    g = c.graph
    label = g.cast(g.reshape(target, (-1, 1)), fw.int64)
    counted = g.not_equal(label, ignored)
    loss = g.where(counted, g.neg(_pick(c, t, 1, g.where(counted, label, 0))), 0.0)
    if reduction != _NO_REDUCTION:
        loss = g.reduction(loss, 0)
    if reduction == _MEAN:
        loss = g.div(loss, g.reduction(g.cast(counted, fw.float32), 0))
    return [_reshape(c, loss)]


# The other results of these two are statistics for the backward pass.


@_rule(aten.native_layer_norm.default)
def _layer_norm(
    c: Call, t: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    return [c.graph.layer_norm(t, shape, weight, bias, eps)]


@_rule(aten._fused_rms_norm.default)
def _rms_norm(c: Call, t: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> list[Tensor]:
    return [c.graph.rms_norm(t, shape, weight, torch.finfo(torch.float32).eps if eps is None else eps)]


# Attention. PyTorch has an operator for each of its kernels, whose other results serve the backward pass.


def _unless_all_masked(c: Call, scores: Tensor, dim: int, result: Tensor) -> Tensor:
    """Zeros for a row whose scores are all -inf. The softmax takes that maximum anyway."""
    return c.graph.where(c.graph.equal(c.graph.reduce_max(scores, dim), -math.inf), 0.0, result)


@_rule(aten._safe_softmax.default)
def _safe_softmax(c: Call, t: Tensor, dim: int, _dtype: Any = None) -> Tensor:
    return _unless_all_masked(c, c.converted(t), dim, c.graph.softmax(c.converted(t), dim))


def _for_each_head(g: fw.Graph, t: Tensor, heads: int) -> Tensor:
    """Keys or values, with each head repeated for the query heads of its group."""
    *batch, own, length, width = t.shape
    repeated = g.broadcast_to(g.reshape(t, (*batch, own, 1, length, width)), (*batch, own, heads // own, length, width))
    return g.reshape(repeated, (*batch, heads, length, width))


@_rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    c: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    if dropout:
        raise UnsupportedError("dropout is not supported")
    if attn_mask is not None and attn_mask.dtype == fw.bool:
        raise UnsupportedError("its mask must be added to the scores")
    g, heads = c.graph, q.shape[-3]
    scores = g.cast(g.matmul(q, g.transpose(_for_each_head(g, k, heads), -2, -1)), fw.float32)
    scores = g.mul(scores, q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = g.add(scores, attn_mask)
    if is_causal:
        scores = g.where(g.less_equal(g.iota(scores.shape, -1), g.iota(scores.shape, -2)), scores, -math.inf)
    result = g.matmul(g.cast(g.softmax(scores, -1), v.dtype), _for_each_head(g, v, heads))
    return [result if attn_mask is None else _unless_all_masked(c, scores, -1, result)]


@_rule(aten._scaled_dot_product_flash_attention.default)
def _flash_attention(c: Call, q: Tensor, k: Tensor, v: Tensor, *options: Any, scale: float | None = None) -> Any:
    dropout, is_causal, *_ = (*options, False, False)
    if is_causal and q.shape[-2] != k.shape[-2]:
        raise UnsupportedError("this kernel aligns a causal mask with the last key, and the others with the first")
    return _attention(c, q, k, v, dropout, is_causal, scale=scale)


@_rule(aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default)
def _biased_attention(
    c: Call, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *options: Any, scale: float | None = None
) -> Any:
    _wants_logsumexp, dropout, is_causal, *_ = (*options, False, False)
    return _attention(c, q, k, v, dropout, is_causal, attn_mask=bias, scale=scale)
