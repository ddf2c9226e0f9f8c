"""A GPU's energy counter, from NVIDIA's management library."""

from __future__ import annotations

import ctypes
from typing import Any

_LIBRARY = "libnvidia-ml.so.1"


class NoSensorError(RuntimeError):
    """Says why energy cannot be measured."""


class EnergyCounter:
    """GPUs go by their UUIDs, since NVML does not number them as CUDA does."""

    def __init__(self, uuid: str) -> None:
        try:
            self._library = ctypes.CDLL(_LIBRARY)
        except OSError as error:
            raise NoSensorError(f"NVIDIA's management library was not found: {error}") from None
        self._library.nvmlErrorString.restype = ctypes.c_char_p
        self._device = ctypes.c_void_p()
        self._call("nvmlInit_v2")
        try:
            self._call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(self._device))
            self.joules()
        except NoSensorError:
            self.close()
            raise

    def joules(self) -> float:
        """Since the driver was loaded. It moves in steps, some tens of milliseconds apart."""
        millijoules = ctypes.c_ulonglong()
        self._call("nvmlDeviceGetTotalEnergyConsumption", self._device, ctypes.byref(millijoules))
        return millijoules.value / 1e3

    def close(self) -> None:
        self._library.nvmlShutdown()

    def _call(self, name: str, *arguments: Any) -> None:
        if not hasattr(self._library, name):
            raise NoSensorError(f"NVIDIA's management library has no {name}; update the driver")
        if status := getattr(self._library, name)(*arguments):
            raise NoSensorError(f"{name} failed: {self._library.nvmlErrorString(status).decode(errors='replace')}")
