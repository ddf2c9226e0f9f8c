# Written by Fusewright. After each kernel comes how to start it:
#     kernel[launch["grid"]](*tensors, **launch["options"])
# Tensors start on 16 bytes, and FP8 ones are passed as uint8.

import triton
import triton.language as tl


@triton.jit
def max_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def min_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def finished(product: tl.tensor) -> tl.tensor:
    # A use, so that Triton waits for the product. Only LLVM sees that it changes nothing.
    return tl.fma(product, 1.0, tl.full([1, 1], 0.0, tl.float32) * -1.0)


@triton.jit
def power_of_two(n: tl.tensor) -> tl.tensor:
    return ((n + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def binade_of(x: tl.tensor) -> tl.tensor:
    exponent = (x.to(tl.int32, bitcast=True) >> 23 & 255) - 127
    return power_of_two(tl.minimum(tl.maximum(exponent, -60), 60))


@triton.jit
def exp_of(x: tl.tensor) -> tl.tensor:
    # The error of tl.exp grows with its argument. The first part of log(2) is short, so its product is exact.
    held = tl.minimum(tl.maximum(x, -105.0), 89.0)
    n = tl.floor(held * 1.442695 + 0.5)
    rest = tl.fma(n, -3.194618e-05, tl.fma(n, -0.693115234375, held))
    half = n.to(tl.int32) >> 1
    return tl.where(x == x, tl.exp(rest) * power_of_two(half) * power_of_two(n.to(tl.int32) - half), x)


@triton.jit
def tanh_of(x: tl.tensor) -> tl.tensor:
    # Near 0, five steps of Lambert's continued fraction.
    s = x * x
    is_small = s < 0.5
    above = tl.where(is_small, s * (s * 14.0 + 315.0), 2.0)
    below = tl.where(is_small, s * (s * 15.0 + 420.0) + 945.0, tl.exp(2.0 * tl.abs(x)) + 1.0)
    return tl.where(is_small, x, tl.where(x < 0, -1.0, 1.0)) * (1.0 - tl.div_rn(above, below))


@triton.jit
def pow_of(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    size = tl.exp2(y.to(tl.float64) * tl.log2(tl.abs(x).to(tl.float64))).to(tl.float32)
    size = tl.where((y == 0) | (x == 1) | (x == -1) & (y == y), 1.0, size)
    is_whole = tl.floor(y) == y
    is_odd = is_whole & (tl.floor(y * 0.5) != y * 0.5)
    signed = tl.where(is_odd & (x.to(tl.int32, bitcast=True) < 0), size * -1.0, size)
    return tl.where((x < 0) & is_finite(x) & ~is_whole, float("nan"), signed)


@triton.jit
def integer_of(x: tl.tensor) -> tl.tensor:
    saturated = tl.where(x > 0, 0x7FFFFFFFFFFFFFFF, -0x8000000000000000)
    return tl.where(tl.abs(x) < 2.0**63, x.to(tl.int64), tl.where(x == x, saturated, 0))


# Triton converts FP8 only on some cards, and saturates where a cast must give NaN.
@triton.jit
def float_of_f8(code: tl.tensor) -> tl.tensor:
    bits = code.to(tl.int32)
    half = ((bits & 128) << 8 | (bits & 127) << 7).to(tl.uint16).to(tl.float16, bitcast=True)
    return tl.where((bits & 127) == 127, float("nan"), half.to(tl.float32) * 256.0)


@triton.jit
def f8_of_float(x: tl.tensor) -> tl.tensor:
    shift = tl.maximum(binade_of(x), 2.0**-6) * (1.5 * 2.0**20)  # Its last bit is worth one step of FP8 at x.
    bits = ((x + shift - shift) * 2.0**-8).to(tl.float16).to(tl.uint16, bitcast=True)
    return tl.where(tl.abs(x) <= 464.0, (bits >> 8 & 128) | (bits >> 7 & 127), 127).to(tl.uint8)
