"""Measures one program: ours and every peer, on the same data, each checked against float64."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from fusewright.torch_backend import graph_of

from .artifacts import write_artifacts
from .fused import fused
from .layers import layers
from .machine import Machine, host_seconds, product_flops
from .program import Program, Spelling
from .search import costed_search
from .suites import SUITES, decode, kernels
from .timing import Copies, Counts, Trial, cold_copies, median_seconds, new_trial, results_of
from .worker import one_line


@dataclass(frozen=True)
class Variant:
    """One way of running ours."""

    name: str
    dtype: str
    algebraic_moves: bool = True


@dataclass(frozen=True)
class Settings:
    # The peers run in the type of the first variant.
    variants: Sequence[Variant]
    peers: Sequence[str]
    budget_seconds: float
    cold: bool = True
    # Divides the long axes, in the suites that `programs_of` builds to size.
    shrink: int = 1
    # A folder for the code of each kernel.
    artifacts: str | None = None
    checkpoint: str | None = None
    counts: Counts | None = None
    batch_size: int = 8
    lora_rank: int = 16
    rows: int | None = None
    widen: int = 0


@dataclass
class Row:
    """`seconds`, `error`, `searches` and `failed` are by contender; `speedup` is the best peer's time over ours.

    Each library spelling is a contender. "library" is the fastest of them, which `library_spelling` names.
    """

    name: str
    problem: str = ""
    bytes: int = 0
    floor_seconds: float | None = None
    library_spelling: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    speedup: dict[str, float] = field(default_factory=dict)
    error: dict[str, float] = field(default_factory=dict)
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    # What was written for each kernel of ours, or why not.
    artifacts: list[str] = field(default_factory=list)


class _Data:
    """A program's inputs in one type, and its value on them in float64."""

    def __init__(self, program: Program, device_type: str, dtype_name: str) -> None:
        dtype = getattr(torch, dtype_name)
        torch.manual_seed(0)
        self.inputs = [each.draw(device_type, dtype) for each in program.inputs]
        self._references = references = results_of(program.reference(self.inputs))
        self.copies = cold_copies(device_type, self.inputs, torch.clone)
        self.nbytes = sum(each.nbytes for each in self.inputs) + sum(map(torch.numel, references)) * dtype.itemsize
        results = ", ".join(_type_text(each, dtype) for each in references)
        self.problem = f"({', '.join(_type_text(t, t.dtype) for t in self.inputs)}) -> {results}"

    def error_of(self, result: Any) -> float:
        return max(_checked_error(*pair) for pair in zip(results_of(result), self._references, strict=True))


def _checked_error(output: torch.Tensor, reference: torch.Tensor) -> float:
    if output.shape != reference.shape:
        raise ValueError(f"wrong result: its shape is {tuple(output.shape)}")
    error = float((output.double() - reference).norm() / reference.norm())
    # Eight roundings; in float32, the rounding of a long sum outweighs them.
    tolerance = max(4 * torch.finfo(output.dtype).eps, 2e-5)
    if not error <= tolerance:
        raise ValueError(f"wrong result: its error is {error:.1e}, and the limit {tolerance:.1e}")
    return error


def _type_text(tensor: torch.Tensor, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(tensor.shape)}"


@contextlib.contextmanager
def attempt(
    row: str, contender: str, device_type: str, failed: dict[str, str], *, announce: bool = True
) -> Iterator[None]:
    """A contender's failure goes into `failed`, unless nothing can run after it."""
    if announce:
        print(f"{row}: {contender}", file=sys.stderr, flush=True)
    try:
        yield
    except Exception as error:
        failed[contender] = one_line(error)
        try:
            if device_type == "cuda":
                torch.cuda.synchronize()
        except RuntimeError:
            raise RuntimeError(f"{contender} broke the CUDA context: {one_line(error)}") from error


def compiled_peer(peer: str, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    if peer == "eager":
        return function
    # Every contender is in a CUDA graph of ours already.
    return torch.compile(function, dynamic=False, mode="max-autotune-no-cudagraphs" if peer == "max-autotune" else None)


class _Contest:
    def __init__(self, program: Program, settings: Settings, machine: Machine) -> None:
        self._program = program
        self._settings = settings
        self._backend = machine.backend
        self._device_type = machine.device_type
        dtypes = dict.fromkeys(variant.dtype for variant in settings.variants)
        self._data = {dtype: _Data(program, machine.device_type, dtype) for dtype in dtypes}
        self._peer_data = data = self._data[settings.variants[0].dtype]
        self._trials: dict[str, Trial] = {}
        flops = program.arithmetic_share * product_flops(program.function, data.inputs)
        self._row = Row(program.name, data.problem, data.nbytes, machine.floor_seconds(data.nbytes, flops))
        self._counts = settings.counts or machine.sustained_counts(data.nbytes, flops)

    def run(self) -> Row:
        row, settings = self._row, self._settings
        for variant in settings.variants:
            with self._attempt(variant.name):
                self._enter_ours(variant)
        for peer in settings.peers:
            if peer != "library":
                with self._attempt(peer):
                    self._enter_peer(peer)
        spellings = [
            each
            for each in self._program.libraries
            if "library" in settings.peers and self._device_type in each.backends
        ]
        for spelling in spellings:
            with self._attempt(spelling.name):
                self._enter_library(spelling)
        row.seconds = median_seconds(self._trials)
        if timed := [each.name for each in spellings if each.name in row.seconds]:
            row.library_spelling = min(timed, key=row.seconds.__getitem__)
            row.seconds["library"] = row.seconds[row.library_spelling]
        if peers := [row.seconds[peer] for peer in settings.peers if peer in row.seconds]:
            ours = [variant.name for variant in settings.variants if variant.name in row.seconds]
            row.speedup = {name: min(peers) / row.seconds[name] for name in ours}
        return row

    def _attempt(self, name: str) -> contextlib.AbstractContextManager[None]:
        return attempt(self._program.name, name, self._device_type, self._row.failed)

    def _enter(self, name: str, function: Callable[..., Any], data: _Data, copies: Copies | None = None) -> None:
        trial = new_trial(self._device_type, function, copies or data.copies, self._counts)
        self._row.error[name] = data.error_of(trial.output())
        self._trials[name] = trial

    def _enter_ours(self, variant: Variant) -> None:
        data = self._data[variant.dtype]
        if self._device_type == "cuda":
            torch.cuda.empty_cache()  # The tuner allocates outside PyTorch, which still holds the reference's memory.
        kernel, search = costed_search(
            graph_of(self._program.function, data.inputs),
            cold=self._settings.cold,
            backend=self._backend,
            max_search_time=self._settings.budget_seconds,
            allow_library=False,
            algebraic_moves=variant.algebraic_moves,
            previous_checkpoint=self._settings.checkpoint,
        )
        # On a CPU the call is the work, so there only the machine's empty call shows the overhead.
        search["host_seconds"] = host_seconds(kernel, data.inputs) if self._device_type == "cuda" else None
        self._row.searches[variant.name] = search
        if folder := self._settings.artifacts:
            self._row.artifacts += write_artifacts(kernel, Path(folder, self._program.name, variant.name))
        self._enter(variant.name, kernel, data)

    def _enter_peer(self, peer: str) -> None:
        self._enter(peer, compiled_peer(peer, self._program.function), self._peer_data)

    def _enter_library(self, spelling: Spelling) -> None:
        data = self._peer_data
        function = torch.compile(spelling.function, dynamic=False) if spelling.compiled else spelling.function
        self._enter(spelling.name, function, data, [spelling.prepare(*inputs) for inputs in data.copies])


def measure(program: Program, settings: Settings, machine: Machine) -> Row:
    torch.compiler.reset()
    gc.collect()
    with torch.no_grad():
        return _Contest(program, settings, machine).run()


def measure_by_position(suite: str, position: int, settings: Settings, machine: Machine) -> Row:
    """`measure` for another process, to which a program's functions cannot be sent."""
    return measure(programs_of(suite, settings)[position], settings, machine)


def programs_of(suite: str, settings: Settings) -> Sequence[Program]:
    to_size = {
        "decode": decode(settings.rows, settings.widen),
        "kernels": kernels(settings.shrink),
        "e2e": layers(settings.batch_size, settings.lora_rank, settings.shrink),
        "fused": fused(settings.shrink),
    }
    if suite not in (suites := {**SUITES, **to_size}):
        raise ValueError(f"unknown suite {suite!r}; choose from {', '.join(suites)}, models")
    return suites[suite]
