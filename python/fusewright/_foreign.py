"""Tensors of libraries other than NumPy and PyTorch, through DLPack and the array API standard."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

# DLPack's number for CUDA's legacy default stream, and also the driver's handle for it.
_LEGACY_STREAM = 1
# The device types of plain and of managed CUDA memory.
DLPACK_CUDA = (2, 13)


class Foreign:
    """A library that does not tell its stream. Kernels run on CUDA's default stream, and the call waits for them."""

    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace

    def export(self, tensor: Any) -> Any:
        """A capsule whose memory is ready on our stream."""
        kind, index = tensor.__dlpack_device__()
        stream = {"stream": self.stream(index) or _LEGACY_STREAM} if kind in DLPACK_CUDA else {}
        try:
            return tensor.__dlpack__(max_version=(1, 1), **stream)
        except TypeError:
            return tensor.__dlpack__(**stream)

    def allocate(self, size: int, like: Any) -> Any:
        """A capsule of new bytes beside `like`."""
        if like.__dlpack_device__()[0] in DLPACK_CUDA:
            return self.export(self._device_bytes(size, like))
        # Some libraries copy memory that is less aligned than this.
        memory: Any = np.zeros(size + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :].__dlpack__()

    def adopt(self, result: Any, like: Any) -> Any:
        """A result as the library's tensor. Without a `from_dlpack`, it is a NumPy array, or on a GPU bare DLPack."""
        if hasattr(self._namespace, "from_dlpack"):
            return self._namespace.from_dlpack(result)
        return result if result.__dlpack_device__()[0] in DLPACK_CUDA else np.from_dlpack(result)

    def stream(self, device: int) -> int:
        return _LEGACY_STREAM

    def on_stream(self, handle: int, device: int) -> contextlib.AbstractContextManager[None]:
        raise ValueError("kernel: stream works with tensors of PyTorch and CuPy; leave it out for others")

    def after_launch(self, device: int) -> None:
        _wait_for_default_stream(device)

    def _device_bytes(self, size: int, like: Any) -> Any:
        if not hasattr(self._namespace, "empty"):
            raise TypeError(f"kernel: cannot allocate results for a {type(like).__name__}; use torch.from_dlpack on it")
        return self._namespace.empty((size,), dtype=self._namespace.uint8, device=like.device)


class CuPy(Foreign):
    """Kernels run on CuPy's current stream, and nothing waits."""

    def export(self, tensor: Any) -> Any:
        with tensor.device:
            return super().export(tensor)

    def adopt(self, result: Any, like: Any) -> Any:
        with like.device:
            return super().adopt(result, like)

    def stream(self, device: int) -> int:
        with self._namespace.cuda.Device(device):
            return int(self._namespace.cuda.get_current_stream().ptr)

    @contextlib.contextmanager
    def on_stream(self, handle: int, device: int) -> Iterator[None]:
        with self._namespace.cuda.Device(device), self._namespace.cuda.ExternalStream(handle):
            yield

    def after_launch(self, device: int) -> None:
        pass

    def _device_bytes(self, size: int, like: Any) -> Any:
        with like.device:
            return self._namespace.empty((size,), dtype=np.uint8)


def adapter_for(tensor: Any) -> Foreign:
    package = type(tensor).__module__.partition(".")[0]
    if package == "cupy":
        return CuPy(sys.modules[package])
    return Foreign(tensor.__array_namespace__() if hasattr(tensor, "__array_namespace__") else sys.modules.get(package))


def _wait_for_default_stream(index: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"kernel: {name} failed with CUDA error {status}")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuDeviceGet", ctypes.byref(device), index)
    with contextlib.ExitStack() as cleanup:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        cleanup.callback(driver.cuDevicePrimaryCtxRelease_v2, device)
        call("cuCtxPushCurrent_v2", context)
        cleanup.callback(driver.cuCtxPopCurrent_v2, ctypes.byref(ctypes.c_void_p()))
        call("cuStreamSynchronize", ctypes.c_void_p(_LEGACY_STREAM))
