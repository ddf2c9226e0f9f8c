"""Narrow number formats in plain NumPy. A float format is a table of its codes' values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _float_table(exponent_bits: int, fraction_bits: int) -> Array:
    exponent, fraction = np.divmod(np.arange(1 << (exponent_bits + fraction_bits)), 1 << fraction_bits)
    bias = (1 << (exponent_bits - 1)) - 1
    magnitudes = ((exponent > 0) + fraction / (1 << fraction_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


E2M1 = _float_table(2, 1)
E4M3 = _float_table(4, 3)
E4M3[[0x7F, 0xFF]] = np.nan
E8M0 = np.append(2.0 ** (np.arange(255) - 127), np.nan).astype(np.float32)


def largest(table: Array) -> float:
    return float(np.nanmax(table))


def nearest_codes(table: Array, values: Array) -> Array:
    """The codes of a signed float format. Ties go to the even code, and large values to the largest."""
    sign = len(table) // 2
    magnitudes = table[:sign][np.isfinite(table[:sign])]
    midpoints = (magnitudes[1:] + magnitudes[:-1]) / 2
    # A tie goes down, so an odd code's upper limit is lowered by a hair.
    limits = np.where(np.arange(len(midpoints)) % 2 == 1, np.nextafter(midpoints, np.float32(0)), midpoints)
    codes: Array = np.searchsorted(limits, np.abs(values)).astype(np.uint8)
    codes[values < 0] += sign
    return codes


def packed(codes: Array) -> Array:
    """Two neighbours along the last axis in each byte, the first in its low bits."""
    return np.ascontiguousarray(codes[..., 0::2] | (codes[..., 1::2] << 4), np.uint8)


def unpacked(words: Array) -> Array:
    """The 4-bit codes of words of any width along the last axis, from the lowest bits up."""
    data = np.ascontiguousarray(words, words.dtype.newbyteorder("<")).view(np.uint8)
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)
