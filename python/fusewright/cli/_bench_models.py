"""`fusewright bench models`."""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import fusewright as fw
from fusewright._units import duration
from fusewright.bench.search import scoped_variable
from fusewright.bench.worker import Worker, WorkerError

from . import _common

if TYPE_CHECKING:
    from fusewright.bench.model_row import ModelRow, ModelSettings

# What a model may take beyond its search, before it counts as hung.
_SPARE_SECONDS = 1800


def run(args: argparse.Namespace, backend: str) -> None:
    from fusewright.bench.models import MODELS

    names = _common.chosen_rows("models", list(MODELS), args.only)
    settings = _settings(args, backend)
    device = fw.get_backend_info(backend)["detail"]
    if args.json:
        _common.print_json({"kind": "setup", "version": 1, "backend": backend, "device": device, **asdict(settings)})
    else:
        graphs = "; every contender is in a CUDA graph" * (settings.device_type == "cuda")
        print(f"{device}; {settings.dtype}, random weights{graphs}")
    failed = []
    with contextlib.ExitStack() as stack:
        folder = None if args.use_cache else stack.enter_context(tempfile.TemporaryDirectory(prefix="fusewright-"))
        if folder:
            stack.enter_context(scoped_variable("TORCHINDUCTOR_CACHE_DIR", os.path.join(folder, "inductor")))
        worker = stack.enter_context(contextlib.closing(Worker()))
        for name in names:
            row = _measure(worker, name, settings, folder and os.path.join(folder, name), warm=not args.no_warm_start)
            if args.json:
                _common.print_json({"kind": "row", **asdict(row)})
            else:
                _print_row(row, [*settings.peers, "ours"])
            failed += [f"{name} ({', '.join(row.failed)})"] * bool(row.failed)
    if failed:
        raise RuntimeError(f"failed: {', '.join(failed)}")


def _settings(args: argparse.Namespace, backend: str) -> ModelSettings:
    from fusewright._optimizer.optimizer import device_type_of
    from fusewright.bench.model_row import ModelSettings

    device_type = device_type_of(backend) or "cpu"
    dtype, *others = args.dtype or ["bfloat16" if device_type == "cuda" else "float32"]
    if others or "library" in (args.peers or ()):
        raise ValueError("the suite models takes one --dtype, and has no peer library")
    options: dict[str, Any] = {"backend": backend}
    given = {"max_search_time": args.budget, "freeze": args.freeze, "previous_checkpoint": args.checkpoint}
    options |= {name: value for name, value in given.items() if value is not None}
    peers = [peer for peer in args.peers or ["eager", "compile"] if peer != "none"]
    return ModelSettings(device_type, dtype, peers, options, args.shrink or 1)


def _measure(worker: Worker, name: str, settings: ModelSettings, folder: str | None, *, warm: bool) -> ModelRow:
    from fusewright.bench.model_row import ModelRow, measure_model, measure_warm_starts

    limit = _SPARE_SECONDS + 2 * settings.options.get("max_search_time", 0)
    row = ModelRow(name)
    try:
        row = worker.call(measure_model, name, settings, folder, timeout_seconds=limit)
        if warm and row.cold_seconds:
            worker.close()
            compiled = list(row.cold_seconds)
            row.warm_seconds = worker.call(measure_warm_starts, name, settings, folder, compiled, timeout_seconds=limit)
    except WorkerError as error:
        row.failed["row"] = str(error)
    return row


def _print_row(row: ModelRow, contenders: Sequence[str]) -> None:
    def cell(values: dict[str, Any], name: str, show: Any) -> str:
        return str(show(values[name])) if name in values else "-"

    speedup = f"; {row.speedup:.2f}x the best peer" if row.speedup else ""
    print(f"\n{row.name}: {row.weight_bytes / 1e6:,.0f} MB of weights{speedup}")
    columns: dict[str, tuple[dict[str, Any], Any]] = {
        "a call": (row.seconds, duration),
        "error": (row.error, "{:.1e}".format),
        "cold compile": (row.cold_seconds, duration),
        "warm start": (row.warm_seconds, duration),
        "peak memory": (row.peak_bytes, lambda size: f"{size / 1e6:,.0f} MB"),
    }
    rows = [["", name, *(cell(values, name, show) for values, show in columns.values())] for name in contenders]
    _common.print_table([["", "", *columns], *rows])
    if "ours" in row.cold_seconds:
        left = ", ".join(f"{count} x {name}" for name, count in row.fallbacks.items()) or "nothing"
        print(f"  ours launches {row.launches} kernels, and leaves to PyTorch: {left}")
    for name, reason in row.failed.items():
        print(f"  {name} FAILED: {reason}")
    print(end="", flush=True)
