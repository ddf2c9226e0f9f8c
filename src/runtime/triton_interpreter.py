"""Runs a kernel under Triton's interpreter, with what that lacks. All use of Triton's private names is in this file."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

Array = np.ndarray[Any, Any]


class Memory:
    """The buffers of the running kernel."""

    arrays: Sequence[Array] = ()
    written: Sequence[Array] = ()

    @staticmethod
    def check(addresses: Array, mask: Array, allowed: Sequence[Array], doing: str) -> None:
        used = addresses[np.broadcast_to(mask, addresses.shape)]
        if used.size and not any(
            each.ctypes.data <= used.min() and used.max() < each.ctypes.data + each.nbytes for each in allowed
        ):
            raise IndexError(f"the kernel {doing} outside its buffers")


def float_of_bfloat(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def bfloat_of_float(values: Array) -> Array:
    bits = np.ascontiguousarray(values).view(np.uint32)
    return np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


class Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    """Checks every access. The interpreter holds bfloat16 as integers: it would truncate to them and multiply them."""

    def cast_impl(self, source: Any, to: Any) -> Any:
        if (source.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            return interpreter.TensorHandle(float_of_bfloat(source.data), tl.float32)
        if (source.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            return interpreter.TensorHandle(bfloat_of_float(source.data), tl.bfloat16)
        return super().cast_impl(source, to)

    def binary_op(self, *arguments: Any) -> Any:
        result = super().binary_op(*arguments)
        # It would give a comparison the type of its operands, and then broadcast a scalar one as that.
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def create_dot(self, a: Any, b: Any, *others: Any) -> Any:
        return super().create_dot(self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *others)

    def create_masked_load(self, pointers: Any, mask: Any, *others: Any) -> Any:
        Memory.check(pointers.data, mask.data, Memory.arrays, "reads")
        return super().create_masked_load(pointers, mask, *others)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *others: Any) -> Any:
        Memory.check(pointers.data, mask.data, Memory.written, "writes")
        return super().create_masked_store(pointers, value, mask, *others)


def reduce_by_halves(self: Any, inputs: Any) -> list[Any]:
    """The interpreter would call the combining function once for each element."""
    data, dtype = inputs[0].handle.data, inputs[0].dtype
    while data.shape[self.axis] > 1:
        halves = (self.to_tensor(half, dtype) for half in np.split(data, 2, self.axis))
        data = self.combine_fn.fn(*halves).handle.data
    return [self.to_tensor(data.squeeze(self.axis), dtype)]


def prepare() -> None:
    builder = interpreter.interpreter_builder
    builder.__class__ = Builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    interpreter.ReduceOps.generic_reduce = reduce_by_halves
    # It would swap the whole language at each call of a function. This process never needs the real one.
    interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda _: types.SimpleNamespace(restore=lambda: None)
    # Triton 3.6 converts an array of one element in a way that NumPy no longer allows.
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    np.seterr(all="ignore")


def run(kernel: Any, launch: dict[str, Any], contents: Sequence[bytes]) -> list[bytes]:
    """Returns the new contents of each buffer, or nothing for one that is only read."""
    arrays = [np.frombuffer(each, np.uint8).copy() for each in contents]
    is_written = [use == "write" for _, _, use in launch["buffers"]]
    Memory.arrays = arrays
    Memory.written = [array for array, written in zip(arrays, is_written, strict=True) if written]
    pointers = []
    for array, (dtype, _, _) in zip(arrays, launch["buffers"], strict=True):
        handle = interpreter.TensorHandle(np.array([array.ctypes.data], np.uint64), tl.pointer_type(dtype))
        pointers.append(tl.tensor(handle, handle.dtype))
    kernel[launch["grid"]](*pointers)
    return [array.tobytes() if written else b"" for array, written in zip(arrays, is_written, strict=True)]


prepare()
