"""Say what can run here, by compiling and running a small kernel on each back end."""

from __future__ import annotations

import argparse
import os
import platform
from typing import Any

import numpy as np

import fusewright as fw

from . import _common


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
    backends = [_examined(status) for status in fw.backend_statuses()]

    if args.json:
        _common.print_json(
            {"versions": versions, "cache": str(cache), "cache_writable": writable, "backends": backends}
        )
    else:
        rows = [(name, version or "not installed (optional)") for name, version in versions.items()]
        rows.append(("cache", str(cache) if writable else f"{cache} is not writable; set FUSEWRIGHT_CACHE_DIR"))
        rows += [(each["name"], f"{each['state']}: {each['detail']}") for each in backends]
        _common.print_table(rows)

    for each in backends:
        if each["state"] == "broken":
            raise RuntimeError(f"the back end {each['name']} is broken: {each['detail']}")
    if not any(each["state"] == "works" for each in backends):
        raise RuntimeError(f"no back end can run here; {backends[0]['name']}: {backends[0]['detail']}")


def _examined(status: fw.BackendStatus) -> dict[str, Any]:
    state, detail = "unavailable", status.detail
    if status.available:
        try:
            _run_small_kernel(status.name)
            state = "works"
        except (OSError, RuntimeError, ValueError) as error:
            state, detail = "broken", " ".join(str(error).split())
    return {"name": status.name, "state": state, "detail": detail}


def _run_small_kernel(backend: str) -> None:
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(dims=(64,), dtype=fw.float32) * 2 + 1)
    values = np.arange(64, dtype=np.float32)
    kernel = graph.superoptimize(backend=backend, max_search_time=0, use_cache=False)
    if not np.array_equal(kernel(values), values * 2 + 1):
        raise RuntimeError("a kernel for 2 * x + 1 gave a wrong result")
