"""What is to be tiled, and the steps that it becomes."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fusewright import _core


def integer(value: Any, name: str) -> int:
    """A value that the core can take as a 64-bit integer."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 2**63:
        raise ValueError(f"{name} is {number}, which is too large")
    return number


def integers(values: Any, name: str, length: int) -> tuple[int, ...]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of integers, not {values!r}")
    numbers = tuple(integer(value, f"each of {name}") for value in values)
    if len(numbers) != length:
        raise ValueError(f"{name} is {numbers}; it must have {length} entries")
    return numbers


class DType(enum.Enum):
    """`DType(x)` also takes a name such as "bfloat16", or a dtype of Fusewright, NumPy or PyTorch."""

    FP32 = "FP32"
    TF32 = "TF32"
    FP16 = "FP16"
    BF16 = "BF16"
    FP8 = "FP8"
    INT8 = "INT8"
    FP4 = "FP4"

    @classmethod
    def _missing_(cls, value: object) -> DType:
        name = str(getattr(value, "__name__", value)).removeprefix("torch.")
        return cls(_core.tiling.dtype_name(name))


class Level(enum.Enum):
    """L3 is off-chip memory."""

    L1 = 0
    L2 = 1
    L3 = 2


@dataclass(slots=True)
class Operand:
    """A tensor of (batch, rows, columns), or a slice of one. A workload's operands may leave the batch out.

    `bpe` is the bytes of an element; 0 leaves it to the workload's type. `dim_stride` holds the extents of the tensor
    that this is a slice of. In a step, an operand that is still in its buffer has extents of 0, and is false.
    """

    dim: Sequence[int]
    addr: int = 0
    bpe: float = 0
    dim_offset: Sequence[int] = ()
    dim_stride: Sequence[int] = ()
    level: Level = Level.L3
    name: str = ""

    @property
    def nbytes(self) -> float:
        return math.prod(self.dim) * self.bpe

    def __bool__(self) -> bool:
        return 0 not in self.dim


class OpBase:
    """An operation, with inputs and outputs."""

    __slots__ = ()
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]


@dataclass(slots=True)
class Workload(OpBase):
    """A [B, M, K] times W [B, K, N] gives C [B, M, N]. `attr` may hold quant_type, has_bias and quant_group_size.

    The steps of a tiling are workloads too, whose `attr` says where they lie.
    """

    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    dtype: DType = DType.FP16
    name: str = "gemm"
    attr: dict[str, Any] = field(default_factory=dict)


def gemm_workload(m: int, n: int, k: int, dtype: Any = DType.FP16, batch: int = 1, **attr: Any) -> Workload:
    """The workload of an [m, k] input times a [k, n] weight. The keywords become its `attr`."""
    return Workload([Operand((batch, m, k)), Operand((batch, k, n))], [Operand((batch, m, n))], DType(dtype), attr=attr)


def _checked(operand: Operand) -> Operand:
    if not isinstance(operand, Operand):
        raise TypeError(f"a workload's inputs and outputs must be Operands, not {type(operand).__name__}")

    def three(values: Any, name: str, batch: int) -> tuple[int, ...]:
        return integers((batch, *values) if isinstance(values, Sequence) and len(values) == 2 else values, name, 3)

    return replace(
        operand,
        dim=three(operand.dim, "dim", 1),
        dim_offset=three(operand.dim_offset or (0, 0), "dim_offset", 0),
        dim_stride=three(operand.dim_stride or (0, 0), "dim_stride", 0),
        addr=integer(operand.addr, "addr"),
        bpe=float(operand.bpe),
        level=Level.__members__.get(str(operand.level)) or Level(operand.level),
    )


def native_workload(workload: Workload) -> Any:
    if not isinstance(workload, Workload):
        raise TypeError(f"expected a Workload, not {type(workload).__name__}")
    attr = {"quant_type": "No_Quant", "has_bias": False, "quant_group_size": 32}
    if unknown := [key for key in workload.attr if key not in attr]:
        raise ValueError(f"a workload has no attribute {unknown[0]!r}; it may have {', '.join(attr)}")
    attr.update(workload.attr)
    return _core.tiling.Workload.of(
        [_checked(operand) for operand in workload.inputs],
        [_checked(operand) for operand in workload.outputs],
        DType(workload.dtype).value,
        str(attr["quant_type"]),
        bool(attr["has_bias"]),
        integer(attr["quant_group_size"], "quant_group_size"),
    )
