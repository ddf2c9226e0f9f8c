"""Fusewright finds fast kernels for tensor programs, and checks that they are equal to what was written."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from fusewright import _backends
from fusewright._backends import (
    get_backend_info,
    get_default_backend,
    is_backend_available,
    list_backends,
    set_default_backend,
    set_gpu_device_id,
)
from fusewright._core import (
    BackendStatus,
    Dim,
    DType,
    Equivalence,
    IndexRangeError,
    Kernel,
    KernelReport,
    Rejected,
    Report,
    Tensor,
    TensorType,
    __version__,
    backend_statuses,
    cache_directory,
    check_indices,
    emit,
    equivalent,
    get_available_backends,
    load,
)
from fusewright._graph import Graph, PackedType, load_graph, new_kernel_graph
from fusewright._optimizer.config import OptimizationConfig

if TYPE_CHECKING:
    from fusewright import quant as quant
    from fusewright import tiling as tiling
    from fusewright._optimizer.concurrent import ConcurrentBenchmark as ConcurrentBenchmark
    from fusewright._optimizer.energy import EnergyProfiler as EnergyProfiler
    from fusewright._optimizer.monitor import PerformanceMonitor as PerformanceMonitor
    from fusewright._optimizer.optimizer import Optimizer as Optimizer
    from fusewright._optimizer.suite import BenchmarkSuite as BenchmarkSuite
    from fusewright.torch_backend import last_report as last_report
else:
    # PyTorch is optional, and slow to import.
    _WITH_TORCH = {
        "BenchmarkSuite": "_optimizer.suite",
        "ConcurrentBenchmark": "_optimizer.concurrent",
        "EnergyProfiler": "_optimizer.energy",
        "Optimizer": "_optimizer.optimizer",
        "PerformanceMonitor": "_optimizer.monitor",
        "last_report": "torch_backend",
    }

    def __getattr__(name):
        if name in ("quant", "tiling"):
            return importlib.import_module(f"fusewright.{name}")
        if name not in _WITH_TORCH:
            raise AttributeError(f"module 'fusewright' has no attribute {name!r}")
        try:
            import torch  # noqa: F401
        except ImportError as error:
            raise ImportError(f"fusewright.{name} needs PyTorch; install it with: pip install torch") from error
        return getattr(importlib.import_module(f"fusewright.{_WITH_TORCH[name]}"), name)


_backends.announce_nvidia_wheels()
_backends.announce_python()

float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float8_e4m3 = DType.float8_e4m3
int8 = DType.int8
uint8 = DType.uint8
int32 = DType.int32
int64 = DType.int64
uint4 = PackedType.uint4
int4 = PackedType.int4
float4_e2m1 = PackedType.float4_e2m1
float8_e8m0 = PackedType.float8_e8m0
# Not in `__all__`, where it would hide Python's own.
bool = DType.bool

__all__ = [
    "BackendStatus",
    "DType",
    "Dim",
    "Equivalence",
    "Graph",
    "IndexRangeError",
    "Kernel",
    "KernelReport",
    "OptimizationConfig",
    "PackedType",
    "Rejected",
    "Report",
    "Tensor",
    "TensorType",
    "__version__",
    "backend_statuses",
    "bfloat16",
    "cache_directory",
    "check_indices",
    "emit",
    "equivalent",
    "float4_e2m1",
    "float8_e4m3",
    "float8_e8m0",
    "float16",
    "float32",
    "get_available_backends",
    "get_backend_info",
    "get_default_backend",
    "int4",
    "int8",
    "int32",
    "int64",
    "is_backend_available",
    "list_backends",
    "load",
    "load_graph",
    "new_kernel_graph",
    "set_default_backend",
    "set_gpu_device_id",
    "uint4",
    "uint8",
]
