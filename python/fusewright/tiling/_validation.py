"""The model against measured timings, and the fit of its constants."""

from __future__ import annotations

import csv
import itertools
import math
import statistics
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewright import _core

from ._chip import Chip, load_chip
from ._collectives import predict_collective
from ._gemm import predict_gemm
from ._simulate import simulate
from ._trace import parse_trace
from ._workload import gemm_workload, native_workload

_GEMM_CONSTANTS = ("sustained.matrix", "sustained.memory", "sustained.launch", "memory.latency", "l2.bandwidth")
_LINK_CONSTANTS = tuple(f"{link}.{key}" for link in ("link", "eager_link") for key in ("start", "latency", "sustained"))


@dataclass(frozen=True)
class Timing:
    """`roofline` is the three-constant formula that the model is compared with, where there is one."""

    label: str
    seconds: float
    predict: Callable[[Chip], float]
    roofline: Callable[[Chip], float] | None = None

    @property
    def is_held_out(self) -> bool:
        """Half of all shapes, the same on every chip."""
        return zlib.crc32(self.label.encode()) >> 16 & 1 == 1


@dataclass(frozen=True)
class Table:
    """A file of the data folder. If it names `constants`, they are fitted to the half of it that is not held out."""

    path: str
    chip: str
    subject: str
    read: Callable[[Path], Iterator[Timing]]
    constants: Sequence[str] = ()


def _rows(path: Path, columns: Sequence[str] | None = None) -> Iterator[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        yield from csv.DictReader(file, columns, skipinitialspace=True)


def _gemm(shape: Sequence[Any], seconds: float, dtype: str = "bfloat16", extra: float = 0, **attr: Any) -> Timing:
    m, n, k = map(int, shape)
    workload = native_workload(gemm_workload(m, n, k, dtype, **attr))
    size = {"fp32": 4, "fp8": 1}.get(dtype, 2)

    def roofline(chip: Chip) -> float:
        memory_seconds = size * (m * k + k * n + m * n) / (0.85 * chip.memory_bytes_per_second)
        return extra + 3e-6 + max(2 * m * n * k / (0.75 * chip.peak_flops(dtype)), memory_seconds)

    return Timing(
        f"{m},{n},{k}", seconds, lambda chip: extra + _core.tiling.predict_gemm(chip._native, workload), roofline
    )


def _own(path: Path) -> Iterator[Timing]:
    return (_gemm([row[axis] for axis in "mnk"], float(row["latency_us"]) * 1e-6) for row in _rows(path))


def _vllm(path: Path, dtype: str = "bfloat16") -> Iterator[Timing]:
    rows = (row for row in _rows(path) if row["gemm_dtype"] == dtype)
    return (_gemm([row[axis] for axis in "mnk"], float(row["latency_ms"]) * 1e-3, dtype) for row in rows)


def _vllm_fp8(path: Path) -> Iterator[Timing]:
    """These timings include the kernel that quantizes the input."""

    def with_cast(timing: Timing) -> Timing:
        m, n, k = map(int, timing.label.split(","))
        cast = parse_trace(f"0:0:0 %1:<{m}x{k}xf8e4m3> = a.1.cast(%0:<{m}x{k}xbf16>)")

        def predict(chip: Chip) -> float:
            return simulate(cast, chip).latency_seconds + predict_gemm(chip, m, n, k, "bf16", quant_type="Wf8t_Af8t")

        return Timing(timing.label, timing.seconds, predict)

    return map(with_cast, _vllm(path, "fp8"))


def _neusight(path: Path) -> Iterator[Timing]:
    """Its N is the reduced axis."""
    for row in _rows(path):
        shape = (int(row["B"]) * int(row["M"]), row["K"], row["N"])
        yield _gemm(shape, float(row["Latency"]) * 1e-3, "fp32", has_bias=True)


def _llmcompass(host_seconds: float) -> Callable[[Path], Iterator[Timing]]:
    """Its times are the host's. `host_seconds` is the overhead that LLMCompass itself adds for a call."""
    return lambda path: (
        _gemm([row[axis] for axis in "mnk"], float(row["ms"].removesuffix("ms")) * 1e-3, extra=host_seconds)
        for row in _rows(path, ["m", "n", "k", "ms", "rate"])
    )


def _nccl(path: Path) -> Iterator[Timing]:
    def timing(name: str, ranks: int, nbytes: int, seconds: float) -> Timing:
        return Timing(f"{name},{ranks},{nbytes}", seconds, lambda chip: predict_collective(chip, name, ranks, nbytes))

    for row in _rows(path):
        yield timing(
            row["op_name"], int(row["num_gpus"]), 2 * int(row["message_elements"]), float(row["latency_ms"]) * 1e-3
        )


TABLES = (
    Table("h200/gemm_bf16.csv", "h200", "bf16 GEMM", _own, _GEMM_CONSTANTS),
    Table("aiconfigurator/gemm_h100_sxm.csv", "h100", "bf16 GEMM", _vllm, _GEMM_CONSTANTS),
    Table("aiconfigurator/gemm_a100_sxm.csv", "a100", "bf16 GEMM", _vllm, _GEMM_CONSTANTS),
    *(
        Table(f"aiconfigurator/nccl_{chip}_sxm.csv", chip, "collectives", _nccl, _LINK_CONSTANTS)
        for chip in ("h200", "h100", "a100")
    ),
    Table("aiconfigurator/gemm_h200_sxm.csv", "h200", "bf16 GEMM", _vllm),
    *(
        Table(f"aiconfigurator/gemm_{chip}_sxm.csv", chip, "fp8 GEMM", _vllm_fp8, ["sustained.fp8"])
        for chip in ("h200", "h100")
    ),
    Table("neusight/linear_fp32_h100.csv", "h100", "fp32 GEMM", _neusight, ["sustained.fp32"]),
    Table("llmcompass/matmul_A100.csv", "a100", "bf16 GEMM", _llmcompass(21e-6)),
    Table("llmcompass/matmul_MI210.csv", "mi210", "bf16 GEMM", _llmcompass(34e-6)),
)


def _errors(chip: Chip, timings: Sequence[Timing]) -> list[float]:
    return [abs(timing.predict(chip) / timing.seconds - 1) for timing in timings]


def _scaled(chip: Chip, factors: Mapping[str, float]) -> Chip:
    """Keeps three digits, and shares at or under 100%."""
    values = {}
    for key, factor in factors.items():
        number, unit = chip.parameters[key].split()
        value = min(float(number) * factor, 100 if unit == "%" else math.inf)
        values[key] = f"{float(f'{value:.3g}'):g}"
    return chip.replace(values)


def fit(chip: Chip, timings: Sequence[Timing], keys: Sequence[str]) -> Chip:
    """The chip with these keys moved to where the mean error is least, one at a time and in pairs."""
    moves = [
        dict(zip(moved, signs, strict=True))
        for count in (1, 2)
        for moved in itertools.combinations(keys, count)
        for signs in itertools.product((1, -1), repeat=count)
    ]
    best = statistics.fmean(_errors(chip, timings))
    step = 0.32
    while step > 0.008:
        before = best
        for move in moves:
            trial = _scaled(chip, {key: (1 + step) ** sign for key, sign in move.items()})
            error = statistics.fmean(_errors(trial, timings))
            # A constant that hardly matters must not wander off.
            if error < best - 2e-4:
                chip, best = trial, error
        if best == before:
            step /= 2
    return chip


def _timings(table: Table, path: Path) -> list[Timing]:
    try:
        timings = list(table.read(path))
    except (AttributeError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not the table that was expected: {type(error).__name__}: {error}") from None
    if not all(0 < timing.seconds < math.inf for timing in timings):
        raise ValueError(f"{path} has a latency that is not a positive number")
    return timings


def validate(folder: Path, refit: bool = False) -> Iterator[dict[str, Any]]:
    """One result for each table that the folder holds. Errors are relative, and only over timings not used to fit."""
    tables = [table for table in TABLES if (folder / table.path).is_file()]
    if not tables:
        raise ValueError(f"{folder} holds none of the tables of timings, such as {TABLES[0].path}")
    chips = {table.chip: load_chip(table.chip) for table in tables}
    for table in tables:
        timings = _timings(table, folder / table.path)
        if table.constants:
            fitted = [timing for timing in timings if not timing.is_held_out]
            timings = [timing for timing in timings if timing.is_held_out]
            if refit and fitted:
                chips[table.chip] = fit(chips[table.chip], fitted, table.constants)
        if not timings:
            continue
        chip = chips[table.chip]
        errors = sorted(_errors(chip, timings))
        roofline = [abs(timing.roofline(chip) / timing.seconds - 1) for timing in timings if timing.roofline]
        yield {
            "table": table.path,
            "chip": table.chip,
            "subject": table.subject,
            "timings": len(timings),
            "mean_error": statistics.fmean(errors),
            "median_error": statistics.median(errors),
            "p90_error": errors[math.ceil(0.9 * len(errors)) - 1],
            "roofline_mean_error": statistics.fmean(roofline) if roofline else None,
            "constants": {key: chip.parameters[key] for key in table.constants},
        }
