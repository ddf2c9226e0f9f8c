"""As much of mcPytorch 2.6 as a call touches. Its tensors claim to be CUDA's, and have only DLPack's first protocol."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np

__version__ = "2.6.0+metax3.2.1.3"
version = SimpleNamespace(hip=None)
cuda = SimpleNamespace(is_available=lambda: True, current_stream=lambda _: SimpleNamespace(cuda_stream=0))
autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=lambda _: None))
float32, int64, uint8 = np.float32, np.int64, np.uint8
_C = None


class Tensor:
    requires_grad = False

    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        return Tensor(self.array[index])

    def __mul__(self, number):
        return Tensor(self.array * number)

    def __add__(self, number):
        return Tensor(self.array + number)

    def __dlpack_device__(self):
        return 2, 0

    def is_neg(self):
        return False


def empty_strided(shape, strides, *, dtype, device):
    """The stand-in GPU's memory is the host's, so NumPy can view it."""
    assert device in ("cuda", ("cuda", 0))
    size, address = np.dtype(dtype).itemsize, ctypes.c_void_p()
    count = size * int(np.prod(shape))
    ctypes.CDLL(f"{os.environ['MACA_PATH']}/lib/libmcruntime.so").mcMalloc(
        ctypes.byref(address), ctypes.c_size_t(count)
    )
    memory = (ctypes.c_char * count).from_address(address.value)
    return Tensor(np.ndarray(shape, dtype, memory, strides=[size * stride for stride in strides]))


def arange(count, *, dtype, device):
    tensor = empty_strided((count,), (1,), dtype=dtype, device=device)
    tensor.array[:] = np.arange(count)
    return tensor


def equal(a, b):
    return np.array_equal(a.array, b.array)


def device(*parts):
    return parts


def is_grad_enabled():
    return True


def get_num_threads():
    return 1
