"""Keeps what a kernel has prepared from its constant inputs, for as long as those very tensors live.

An address alone would not do as their name: the next tensor may get that of one that was freed.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fusewright._arrays import is_torch

_serials = itertools.count()
# A kernel's id, too, may be given again.
_serial_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_kept: dict[Hashable, Prepared] = {}


class Prepared:
    """Memory for one kernel and one set of constants. Unless it is `ready`, the caller fills it and calls `keep`."""

    def __init__(self, key: Hashable, owners: Sequence[Any], memory: Any, address: int) -> None:
        self.address = address
        self.ready = False
        self.versions: list[int] = []
        self._key = key
        self._memory = memory
        # The table is bound here because callbacks also run while the interpreter takes this module apart.
        self._watchers = [weakref.ref(owner, lambda _, kept=_kept: kept.pop(key, None)) for owner in owners]  # type: ignore[misc]

    def keep(self) -> Prepared:
        """Returns the one to use: another thread may have been first."""
        self.ready = True
        return _kept.setdefault(self._key, self)


def prepared_for(kernel: Any, constants: Sequence[Any], size: int) -> Prepared | None:
    """None if nothing can be kept, so that the call must do all the work."""
    names, owners, versions = [], [], []
    for tensor in constants:
        name: tuple[Any, ...]
        if is_torch(tensor):
            owner, name = tensor.untyped_storage(), (tensor.data_ptr(), tensor.stride(), tensor.is_neg())
            versions.append(0 if tensor.is_inference() else tensor._version)
        elif isinstance(tensor, np.ndarray):
            owner, name = tensor, (tensor.__array_interface__["data"][0], tensor.strides, tensor.dtype)
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
        else:
            return None
        owners.append(owner)
        names.append((id(owner), name))
    key = (_serial_of.get(kernel) or _serial_of.setdefault(kernel, next(_serials) + 1), *names)
    prepared = _kept.get(key)
    if prepared and prepared.ready and prepared.versions == versions:
        return prepared

    on_gpu = kernel.device is not None
    if on_gpu and _is_capturing(kernel.device):
        return None
    if prepared is None and on_gpu:
        # A CUDA graph may still read this memory after the kernel has gone.
        memory = constants[0].new_empty(size, dtype=sys.modules["torch"].uint8)
        prepared = Prepared(key, owners, memory, memory.data_ptr())
    elif prepared is None:
        memory = np.empty(size, np.uint8)
        prepared = Prepared(key, [*owners, kernel], memory, memory.ctypes.data)
    prepared.ready, prepared.versions = False, versions
    return prepared


def _is_capturing(device: int) -> bool:
    cuda = sys.modules["torch"].cuda
    with cuda.device(device):
        return bool(cuda.is_current_stream_capturing())
