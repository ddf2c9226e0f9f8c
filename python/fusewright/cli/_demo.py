"""Optimize RMSNorm + Linear on the best device here, and compare it with a baseline."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusewright as fw
from fusewright._units import duration
from fusewright.bench.timing import CpuTrial, cold_copies, median_seconds, new_trial

from . import _common

_EPS = 1e-6
_Arrays = list[NDArray[Any]]
# What the baseline is, our time and its time. A time that was not measured is None.
_Comparison = tuple[str, float | None, float | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_backend(parser)
    _common.add_budget(parser, 15)
    parser.add_argument(
        "--shape", type=_shape, default=(8, 4096, 6144), metavar="M,K,N", help="x is [M,K], w [K,N] (8,4096,6144)"
    )
    parser.add_argument(
        "--baseline",
        choices=["auto", "torch", "numpy", "as-written"],
        default="auto",
        help="auto is PyTorch if it can use the device, else NumPy on a CPU and our kernel without moves on a GPU",
    )


def _shape(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 3 or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not three positive sizes, such as 8,4096,6144")
    return tuple(map(int, parts))


def run(args: argparse.Namespace) -> None:
    backend = _common.resolved_backend(args.backend)
    baseline = _chosen_baseline(args.baseline, backend)
    dtype = "float32" if backend == "cpu" else "float16"
    m, k, n = args.shape
    program = f"rms_norm(x[{m}, {k}]) @ w[{k}, {n}] in {dtype}"

    graph = fw.new_kernel_graph()
    x, w = (graph.new_input(dims=dims, dtype=getattr(fw, dtype)) for dims in ((m, k), (k, n)))
    graph.mark_output(graph.matmul(graph.rms_norm(x, eps=_EPS), w))
    random = np.random.default_rng(0)
    inputs = [random.standard_normal((m, k)).astype(dtype), random.normal(0, k**-0.5, (k, n)).astype(dtype)]

    print(f"Optimizing {program} on {backend}, with a budget of {args.budget:g} s", file=sys.stderr)
    options = {"backend": backend, "max_search_time": args.budget, "allow_library": False, "verbose": True}
    kernel = graph.superoptimize(**options)
    reference = _with_numpy(*(each.astype(np.float64) for each in inputs))
    error = float(np.linalg.norm(kernel(*inputs) - reference) / np.linalg.norm(reference))

    print("Timing it and the baseline, with cold caches", file=sys.stderr)
    if baseline == "torch":
        label, ours, theirs = _against_torch(kernel, inputs)
    elif baseline == "numpy":
        label, ours, theirs = _against_numpy(kernel, inputs)
    else:
        label, ours, theirs = _against_as_written(kernel, graph.superoptimize(algebraic_moves=False, **options))
    result = {"program": program, "error": error, "seconds": ours, "baseline": label, "baseline_seconds": theirs}
    result["report"] = kernel.report.to_dict()
    (_common.print_json if args.json else _show)(result)


def _chosen_baseline(name: str, backend: str) -> str:
    if name == "numpy" and backend != "cpu":
        raise ValueError("NumPy is a baseline for the CPU only; pass --backend cpu, or another --baseline")
    if name not in ("auto", "torch"):
        return name
    torch = _common.optional_torch()
    if torch and (backend == "cpu" or torch.cuda.is_available()):
        return "torch"
    if name == "torch":
        raise RuntimeError(f"no PyTorch that can use {backend} is installed; install one, or leave out --baseline")
    return "numpy" if backend == "cpu" else "as-written"


def _with_numpy(x: NDArray[Any], w: NDArray[Any]) -> Any:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + _EPS) @ w


def _against_torch(kernel: fw.Kernel, inputs: _Arrays) -> _Comparison:
    import torch

    def eager(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=_EPS) @ w

    # PyTorch calls every vendor's GPU "cuda".
    device = torch.device("cpu") if kernel.device is None else torch.device("cuda", kernel.device)
    copies = cold_copies(device.type, [torch.tensor(each, device=device) for each in inputs], torch.clone)
    trials = {"ours": new_trial(device.type, kernel, copies), "theirs": new_trial(device.type, eager, copies)}
    times = median_seconds(trials)
    return f"PyTorch {torch.__version__}, eager", times["ours"], times["theirs"]


def _against_numpy(kernel: fw.Kernel, inputs: _Arrays) -> _Comparison:
    copies = cold_copies("cpu", inputs, np.copy)
    times = median_seconds({"ours": CpuTrial(kernel, copies), "theirs": CpuTrial(_with_numpy, copies)})
    return f"NumPy {np.__version__}", times["ours"], times["theirs"]


def _against_as_written(kernel: fw.Kernel, as_written: fw.Kernel) -> _Comparison:
    ours, theirs = (each.report.measured_seconds or None for each in (kernel, as_written))
    return "Fusewright without algebraic moves; both times are the tuner's", ours, theirs


def _show(result: dict[str, Any]) -> None:
    report, ours, theirs = result["report"], result["seconds"], result["baseline_seconds"]
    for title, text in (("As written", report["program"]), ("As emitted", report["form"])):
        print(f"\n{title}", *text.splitlines(), sep="\n  ")
    search = ", ".join(f"{name} {report[name]}" for name in ("forms", "plans", "candidates"))
    untimed = "not timed: the budget was too short"
    rows = [
        ("program", result["program"]),
        ("device", report["device"]),
        ("search", f"{search}; {'from the cache' if report['from_cache'] else report['stop_reason']}"),
        ("derivation", _common.derivation(report["derivation"])),
        *(("kernel", f"{kernel['name']}: {kernel['schedule']}") for kernel in report["kernels"]),
        *(("checked", check) for check in report["checks"]),
        ("error", f"{result['error']:.1e} (relative L2, against float64)"),
        ("fusewright", duration(ours) if ours else untimed),
        ("baseline", f"{duration(theirs) if theirs else untimed} ({result['baseline']})"),
    ]
    if ours and theirs:
        rows.append(("speed-up", f"{theirs / ours:.2f}x"))
    print()
    _common.print_table(rows)
