"""The parts of taking arguments and arrays that are rare or need no speed. The native module calls these by name."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright import _core
from fusewright._backends import backend_of_torch
from fusewright._core import DType
from fusewright._foreign import DLPACK_CUDA, adapter_for

# Other libraries call our FP8 type float8_e4m3fn. The float8_e4m3 of ml_dtypes is a different one, with infinities.
_FOREIGN_NAMES = {"float8_e4m3fn" if dtype is DType.float8_e4m3 else dtype.name: dtype for dtype in DType}


def plain_scalar(value: Any) -> Any:
    """A NumPy scalar as Python's own, and anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def dtype_like(value: Any) -> DType | None:
    """The type that a name, or a dtype of NumPy or PyTorch, stands for."""
    if isinstance(value, str):
        return DType.__members__.get(value, _FOREIGN_NAMES.get(value))
    if isinstance(value, np.dtype | type):
        return _FOREIGN_NAMES.get(np.dtype(value).name)
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return _FOREIGN_NAMES.get(str(value).removeprefix("torch."))
    return None


def describe(value: Any) -> str:
    """A short text for an error."""
    if not isinstance(value, type | np.generic) and hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{type(value).__module__.split('.')[0]}.{type(value).__name__} of {value.dtype}{list(value.shape)}"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def identify(tensor: Any) -> tuple[str, Any]:
    """The family of a tensor's type, and what the native module needs to read it."""
    if isinstance(tensor, np.ndarray | np.generic):
        return "numpy", None
    if is_torch(tensor):
        kind = type(tensor)
        table = getattr(kind, "__dlpack_c_exchange_api__", getattr(kind, "__c_dlpack_exchange_api__", None))
        return "mcpytorch" if backend_of_torch(sys.modules["torch"]) == "maca" else "torch", table
    if hasattr(tensor, "__dlpack__"):
        return "foreign", adapter_for(tensor)
    raise TypeError(f"expected a NumPy array or a DLPack tensor, but got {describe(tensor)}; numpy.asarray makes one")


def gpu_of(tensor: Any) -> int | None:
    """The index of the GPU that holds a tensor, if one does."""
    if is_torch(tensor):
        return tensor.get_device() if tensor.is_cuda else None
    kind, index = tensor.__dlpack_device__() if hasattr(tensor, "__dlpack_device__") else (None, None)
    return index if kind in DLPACK_CUDA else None


def plain_array(array: Any) -> Any:
    """The same values in an `ndarray` whose elements are aligned and in this machine's byte order."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("a masked array's mask would be lost; pass array.filled(value)")
    array = np.asarray(array)
    dtype = dtype_like(array.dtype)
    if dtype is None or (array.dtype is numpy_dtype(dtype) and array.flags.aligned):
        return array
    return array.astype(numpy_dtype(dtype)).view(numpy_dtype(dtype))


def numpy_dtype(dtype: DType) -> Any:
    if dtype not in (DType.bfloat16, DType.float8_e4m3):
        return np.dtype(dtype.name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {dtype} of its own; pip install ml_dtypes, or cast to float32") from None
    return np.dtype(ml_dtypes.bfloat16 if dtype is DType.bfloat16 else ml_dtypes.float8_e4m3fn)


def empty_strided(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = np.zeros(span * dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, strides=[stride * dtype.itemsize for stride in strides])


def call_on_stream(kernel: _core.Kernel, tensors: Sequence[Any], stream: Any, group: Any) -> list[Any]:
    """Makes `stream` the current one for a call, so that its memory is also taken on that stream."""
    device = gpu_of(tensors[0]) if tensors else None
    if device is None:
        return kernel(inputs=tensors, group=group)
    handle = stream if isinstance(stream, int) else getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(handle, int):
        raise TypeError(f"kernel: stream is a stream of PyTorch or CuPy, or its handle, not {describe(stream)}")
    if is_torch(tensors[0]):
        cuda = sys.modules["torch"].cuda
        if not isinstance(stream, cuda.Stream):
            stream = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
        if stream.device.index != device:
            raise ValueError(f"kernel: the stream is on {stream.device}, but the inputs are on cuda:{device}")
        context = cuda.stream(stream)
    else:
        context = adapter_for(tensors[0]).on_stream(handle, device)
    with context:
        return kernel(inputs=tensors, group=group)


def is_torch(tensor: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)
