"""Say what can run here, by testing each back end and its device."""

from __future__ import annotations

import argparse
import os
import platform
from typing import Any

import numpy as np

import fusewright as fw
from fusewright import _backends, _core

from . import _common

_TORCHES = {
    "cuda": "install a PyTorch for CUDA",
    "maca": "install mcPytorch, whose version has '+metax'",
    "hip": "install a PyTorch for ROCm",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none but --json."""


def run(args: argparse.Namespace) -> None:
    torch = _common.optional_torch()
    versions = {
        "fusewright": fw.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "torch": torch and str(torch.__version__),
    }
    cache = fw.cache_directory()
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    writable = existing.is_dir() and os.access(existing, os.W_OK)
    backends = [_examined(status, torch) for status in fw.backend_statuses()]

    if args.json:
        _common.print_json(
            {"versions": versions, "cache": str(cache), "cache_writable": writable, "backends": backends}
        )
    else:
        rows = [(name, version or "not installed (optional)") for name, version in versions.items()]
        rows.append(("cache", str(cache) if writable else f"{cache} is not writable; set FUSEWRIGHT_CACHE_DIR"))
        for each in backends:
            rows.append((each["name"], f"{each['state']}: {each['detail']}"))
            rows += [(f"  {test['name']}", f"{test['state']}: {test['detail']}") for test in each["tests"]]
        _common.print_table(rows)

    for each in backends:
        if each["state"] == "broken":
            first = next(test for test in each["tests"] if test["state"] == "failed")
            raise RuntimeError(f"the back end {each['name']} is broken, in {first['name']}: {first['detail']}")
    if not any(each["state"] == "works" for each in backends):
        raise RuntimeError(f"no back end can run here; {backends[0]['name']}: {backends[0]['detail']}")


def _examined(status: fw.BackendStatus, torch: Any) -> dict[str, Any]:
    tests: list[dict[str, str]] = []

    def record(name: str, state: str, detail: str) -> None:
        tests.append({"name": name, "state": state, "detail": " ".join(detail.split())})

    if status.available:
        step = "self-test"
        try:
            for probe in _core.self_test(status.name):
                record(probe.name, "passed" if probe.passed else "failed", probe.detail)
            step = "kernels"
            record(step, "passed", _run_kernels(status.name))
            step = "pytorch"
            if torch and status.name in _backends.GPU_BACKENDS:
                record(step, *_try_torch(status.name, torch))
        except (OSError, RuntimeError, ValueError) as error:
            record(step, "failed", str(error))
    failed = any(test["state"] == "failed" for test in tests)
    state = "broken" if failed else "works" if status.available else "unavailable"
    return {"name": status.name, "state": state, "detail": status.detail, "tests": tests}


def _compiled(graph: fw.Graph, backend: str) -> fw.Kernel:
    """The model's first choice, which the search holds to float64. On a sound device that needs no second try."""
    kernel = graph.superoptimize(backend=backend, max_search_time=0, use_cache=False, allow_library=False)
    for rejected in kernel.report.rejected:
        if rejected.candidate.startswith("plan"):
            raise RuntimeError(f"{rejected.candidate}: {rejected.reason}")
    return kernel


def _affine(backend: str) -> fw.Kernel:
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(dims=(64,), dtype=fw.float32) * 2 + 1)
    return _compiled(graph, backend)


def _run_kernels(backend: str) -> str:
    values = np.arange(64, dtype=np.float32)
    if not np.array_equal(_affine(backend)(values), values * 2 + 1):
        raise RuntimeError("a kernel for 2 * x + 1 gave a wrong result")
    if backend == "cpu":
        return "2 * x + 1"
    graph = fw.new_kernel_graph()
    x, w = graph.new_input((24, 200), dtype=fw.float16), graph.new_input((200, 72), dtype=fw.float16)
    graph.mark_output(graph.gelu(graph.rms_norm(x) @ w))
    graph.mark_output(graph.softmax(graph.new_input((5, 300), dtype=fw.bfloat16)))
    _compiled(graph, backend)
    return "2 * x + 1, a norm before a matmul, and a softmax"


def _try_torch(backend: str, torch: Any) -> tuple[str, str]:
    if _backends.backend_of_torch(torch) != backend or not torch.cuda.is_available():
        return (
            "skipped",
            f"PyTorch {torch.__version__} lacks this GPU; pass NumPy arrays, or {_TORCHES[backend]}",
        )
    values = torch.arange(128, dtype=torch.float32, device="cuda")[::2]
    if not torch.equal(_affine(backend)(values), values * 2 + 1):
        raise RuntimeError("a kernel for 2 * x + 1 gave a wrong result on a tensor with gaps")
    return "passed", f"its tensors are of DLPack's device type {int(values.__dlpack_device__()[0])}"
