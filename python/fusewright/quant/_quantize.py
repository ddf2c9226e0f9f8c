"""Rounds a float weight to the nearest values of a format."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ._codes import E2M1, E4M3, E8M0, Array, largest, nearest_codes, packed
from ._weight import Weight, format_named

# -1 is a whole row, and None the whole tensor.
_USUAL_GROUP_SIZES = {"int4": 128, "int8": -1, "fp8": None, "mxfp4": 32, "nvfp4": 16}


def quantize(weight: Any, format: str, group_size: int | None = None) -> Weight:
    """Quantizes the `[..., N, K]` weight of a linear layer, a NumPy array or a PyTorch tensor.

    Args:
        format: "int4" (with zero points), "int8", "fp8", "mxfp4" or "nvfp4".
        group_size: How many neighbours along K share a scale, or -1 for a whole row. By default 128 for int4, a row
            for int8, the whole tensor for fp8, 32 for mxfp4 and 16 for nvfp4.
    """
    try:
        is_packed = format_named(format).packed is not None
        values = _checked_values(weight)
        depth = values.shape[-1]
        if is_packed and depth % 2:
            raise ValueError(f"{format} packs two columns in a byte, but there are {depth}; pad the weight with one")
        if group_size is not None and not hasattr(group_size, "__index__"):
            raise TypeError(f"quantize: group_size is one integer, the neighbours along K, not {group_size!r}")
        size = _USUAL_GROUP_SIZES[format] if group_size is None else operator.index(group_size)
        if size is not None and size < 1 and size != -1:
            raise ValueError(f"group_size is at least 1, or -1 for a whole row, not {size}")
    except ValueError as error:
        raise ValueError(f"quantize: {error}") from None
    if size is None:
        scale = _stored(np.abs(values).max() / largest(E4M3), np.float32)
        return Weight(format, nearest_codes(E4M3, values / scale), None, depth, tensor_scale=float(scale))

    size = depth if size == -1 else min(size, depth)
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -depth % size)]
    groups = np.pad(values, padding).reshape(*values.shape[:-1], -1, size)
    codes, scales, others = _QUANTIZERS[format](groups)
    codes = codes.reshape(*values.shape[:-1], -1)[..., :depth]
    return Weight(format, packed(codes) if is_packed else np.ascontiguousarray(codes), scales[..., 0], size, **others)


def _checked_values(weight: Any) -> Array:
    if hasattr(weight, "detach"):
        weight = weight.detach().cpu().float().numpy()
    with np.errstate(over="ignore"):
        values = np.asarray(weight, np.float32)
    if values.ndim < 2 or values.size == 0:
        raise ValueError(f"the weight must be a matrix, [..., N, K], but its shape is {list(values.shape)}")
    if not np.isfinite(values).all():
        raise ValueError("the weight holds a NaN or an infinity, or a value beyond float32")
    return values


def _stored(scales: Array, dtype: type | None = None) -> Array:
    """Scales in float16, unless some would be imprecise there. That of a group of zeros is 1."""
    scales = np.where(scales == 0, 1, np.maximum(scales, np.finfo(np.float32).tiny))
    half = np.finfo(np.float16)
    fits = scales.max() <= half.max and scales.min() >= half.tiny / 16
    return scales.astype(dtype or (np.float16 if fits else np.float32))


def _peaks(groups: Array) -> Array:
    peaks: Array = np.abs(groups).max(-1, keepdims=True)
    return peaks


# Each of these takes `[..., N, groups, size]`, and gives the codes, the scales and the weight's other fields.
_Quantized = tuple[Array, Array, dict[str, Any]]


def _int4(groups: Array) -> _Quantized:
    low = np.minimum(groups.min(-1, keepdims=True), 0)
    scales = _stored(np.maximum(groups.max(-1, keepdims=True), 0) / 15 - low / 15)
    zeros = np.clip(np.rint(-low / scales), 0, 15)
    codes = np.clip(np.rint(groups / scales) + zeros, 0, 15)
    return codes.astype(np.uint8), scales, {"zeros": zeros[..., 0].astype(np.uint8)}


def _int8(groups: Array) -> _Quantized:
    scales = _stored(_peaks(groups) / 127)
    return np.clip(np.rint(groups / scales), -127, 127).astype(np.int8), scales, {}


def _fp8(groups: Array) -> _Quantized:
    scales = _stored(_peaks(groups) / largest(E4M3), np.float32)
    return nearest_codes(E4M3, groups / scales), scales, {}


def _mxfp4(groups: Array) -> _Quantized:
    # The largest value of a group lands in [4, 8).
    scales = np.clip(np.frexp(_peaks(groups))[1] - 3 + 127, 0, 254).astype(np.uint8)
    return nearest_codes(E2M1, groups / E8M0[scales]), scales, {}


def _nvfp4(groups: Array) -> _Quantized:
    peaks = _peaks(groups)
    tensor_scale = _stored(peaks.max() / (largest(E2M1) * largest(E4M3)), np.float32)
    scales = np.maximum(nearest_codes(E4M3, peaks / largest(E2M1) / tensor_scale), 1)
    return nearest_codes(E2M1, groups / tensor_scale / E4M3[scales]), scales, {"tensor_scale": float(tensor_scale)}


_QUANTIZERS = {"int4": _int4, "int8": _int8, "fp8": _fp8, "mxfp4": _mxfp4, "nvfp4": _nvfp4}
