"""The GEMM tilers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from fusewright import _core

from ._chip import ChipLike, load_chip
from ._workload import DType, Level, Operand, Workload, gemm_workload, integer, integers, native_workload

_LEVELS = ("grid_dims", "block_dims", "thread_dims", "subthread_dims")


@dataclass(frozen=True)
class GridShape:
    """The clusters, the cores of a cluster, the micro-tiles of a core and the elements of a micro-tile.

    Each level counts along N, M, the batch and K. `k_tile` is what one core takes of K in a step.
    """

    grid_dims: Sequence[int]
    block_dims: Sequence[int]
    thread_dims: Sequence[int]
    subthread_dims: Sequence[int]
    k_tile: int
    column_major: bool = False

    @property
    def tile_n(self) -> int:
        return self.thread_dims[0] * self.subthread_dims[0]

    @property
    def tile_m(self) -> int:
        return self.thread_dims[1] * self.subthread_dims[1]

    @property
    def split_k(self) -> int:
        return self.grid_dims[3] * self.block_dims[3]


@dataclass(frozen=True, kw_only=True)
class BatchGemmGridShape(GridShape):
    """A tiling with its modelled cost. `sol_cost` is in seconds; docs/tiling.md explains the rest."""

    tiler: str
    sol_cost: float
    energy_joules: float
    limit: str
    seconds: dict[str, float]
    flops: float
    peak_flops: float
    mem_access_total_l3: float
    mem_access_total_l2: float
    mem_access_total_l1: float
    mem_access_l1_per_sip: float
    mem_access_l2_per_sip: float
    imax_l3: float
    attainable_flops: float
    l1_bw_required: float
    stages: int
    waves: int

    @property
    def attaible_flops(self) -> float:
        """An older spelling of `attainable_flops`."""
        return self.attainable_flops

    @property
    def utilization(self) -> float:
        """The share of the matrix units' peak, from 0 to 1."""
        return self.flops / self.sol_cost / self.peak_flops

    def to_dict(self) -> dict[str, Any]:
        derived = ("tile_m", "tile_n", "split_k", "utilization")
        return {"modelled": True, **asdict(self), **{name: getattr(self, name) for name in derived}}


class BatchGemmBase:
    """Ranks the tilings of a GEMM on a chip. This class uses all the tilers that suit the chip; a subclass uses one."""

    _tiler: ClassVar[str] = "best"

    def __init__(self, config: ChipLike, workload: Workload) -> None:
        self.config = load_chip(config)
        self.workload = workload
        self._native = _core.tiling.Tiler(self.config._native, native_workload(workload), self._tiler)

    def split(self, count: int = 100) -> list[BatchGemmGridShape]:
        """Ranks the tilings and returns the `count` fastest, the best first."""
        if not 1 <= integer(count, "count") <= 10000:
            raise ValueError(f"split: count is {count}; it must be from 1 to 10000")
        return [BatchGemmGridShape(**fields) for fields in self._native.split(count)]

    def impl(self, shape: GridShape | None = None) -> None:
        """Chooses the fastest tiling, or this one. Raises ValueError, with the reason, if it does not fit."""
        if shape is None:
            self._native.choose_best()
            return
        levels = [integers(getattr(shape, name), name, 4) for name in _LEVELS]
        tiler = getattr(shape, "tiler", "best") if self._tiler == "best" else self._tiler
        self._native.choose(levels, integer(shape.k_tile, "k_tile"), bool(shape.column_major), tiler)

    def get_best_shape(self) -> BatchGemmGridShape:
        """The chosen tiling."""
        return BatchGemmGridShape(**self._native.chosen())

    def get_tiled_workloads(self) -> dict[int, Any]:
        """The steps of the chosen tiling, in order: `[cluster][core]`, or `[cluster]` where its cores share them."""
        clusters: dict[int, Any] = {}
        dtype = DType(self.workload.dtype)
        levels = list(Level)

        def operands(listed: list[dict[str, Any]]) -> list[Operand]:
            return [Operand(**fields | {"level": levels[fields["level"]]}) for fields in listed]

        def take(step: dict[str, Any]) -> None:
            attr = dict(zip(("n", "m", "b", "k", "n0", "m0", "b0", "k0"), step["extent"] + step["offset"], strict=True))
            attr.update(a_buffer=step["a_buffer"], w_buffer=step["w_buffer"])
            if step["core"] is None:
                steps = clusters.setdefault(step["cluster"], [])
            else:
                steps = clusters.setdefault(step["cluster"], {}).setdefault(step["core"], [])
            steps.append(Workload(operands(step["inputs"]), operands(step["outputs"]), dtype, step["name"], attr))

        self._native.steps(take)
        return clusters


class XpuBatchGemmBase(BatchGemmBase):
    """Ranks DSM_LOCAL and DSM_SHARED tilings together."""


class BatchGemmLocal(XpuBatchGemmBase):
    """DSM_LOCAL: each core loads its own tiles into ping-pong buffers."""

    _tiler = "local"


class BatchGemmShared(XpuBatchGemmBase):
    """DSM_SHARED: a cluster holds one copy of its tiles, and its cores meet at barriers."""

    _tiler = "shared"


class BatchGemmTpu(BatchGemmBase):
    """Systolic arrays, with their fill and drain."""

    _tiler = "tpu"


class BatchGemmGPU(BatchGemmBase):
    """Waves of blocks that share their operands through the L2."""

    _tiler = "gpu"


class BatchGemmCim(BatchGemmBase):
    """Weights held in compute-in-memory arrays, with the cost of writing them."""

    _tiler = "cim"


def predict_gemm(chip: ChipLike, m: int, n: int, k: int, dtype: Any = DType.FP16, batch: int = 1, **attr: Any) -> float:
    """The modelled seconds of the best tiling. The keywords are quant_type, has_bias and quant_group_size."""
    workload = native_workload(gemm_workload(m, n, k, dtype, batch, **attr))
    return float(_core.tiling.predict_gemm(load_chip(chip)._native, workload))
