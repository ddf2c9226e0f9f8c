"""The chip model: how GEMMs, collectives and whole programs would run on a described chip.

Every time, utilization and energy that this package returns is modelled, not measured.
"""

from ._chip import Chip, builtin_chips, load_chip
from ._collectives import (
    Address,
    Buffer,
    CollectiveSchedule,
    EcclPrimitives,
    Primitive,
    PrimitiveKind,
    SimpleProtoPrimitives,
    predict_collective,
)
from ._gemm import (
    BatchGemmBase,
    BatchGemmCim,
    BatchGemmGPU,
    BatchGemmGridShape,
    BatchGemmLocal,
    BatchGemmShared,
    BatchGemmTpu,
    GridShape,
    XpuBatchGemmBase,
    predict_gemm,
)
from ._simulate import SimulatedOperation, Simulation, simulate
from ._trace import OpTraceRecord, Trace, TraceOperand, TraceProblem, parse_trace, read_trace
from ._workload import DType, Level, OpBase, Operand, Workload, gemm_workload

__all__ = [
    "Address",
    "BatchGemmBase",
    "BatchGemmCim",
    "BatchGemmGPU",
    "BatchGemmGridShape",
    "BatchGemmLocal",
    "BatchGemmShared",
    "BatchGemmTpu",
    "Buffer",
    "Chip",
    "CollectiveSchedule",
    "DType",
    "EcclPrimitives",
    "GridShape",
    "Level",
    "OpBase",
    "OpTraceRecord",
    "Operand",
    "Primitive",
    "PrimitiveKind",
    "SimpleProtoPrimitives",
    "SimulatedOperation",
    "Simulation",
    "Trace",
    "TraceOperand",
    "TraceProblem",
    "Workload",
    "XpuBatchGemmBase",
    "builtin_chips",
    "gemm_workload",
    "load_chip",
    "parse_trace",
    "predict_collective",
    "predict_gemm",
    "read_trace",
    "simulate",
]
