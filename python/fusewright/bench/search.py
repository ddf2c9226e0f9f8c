"""Runs one search from a cold cache and one from a warm one, and records what they cost."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fusewright as fw

CACHE_VARIABLE = "FUSEWRIGHT_CACHE_DIR"


def costed_search(graph: fw.Graph, *, cold: bool, **options: Any) -> tuple[fw.Kernel, dict[str, Any]]:
    """The kernel, and figures on its search. Unless `cold`, the user's cache is read and filled."""
    with _empty_cache() if cold else contextlib.nullcontext():
        with _resident_samples() as samples:
            began = time.perf_counter()
            kernel = graph.superoptimize(**options)
            total_seconds = time.perf_counter() - began
        report = kernel.report
        began = time.perf_counter()
        again = graph.superoptimize(**options)
        warm_seconds = time.perf_counter() - began
    return kernel, {
        "kernels": len(report.kernels),
        "schedules": [each.schedule for each in report.kernels],
        "derivation": report.derivation,
        "stop_reason": report.stop_reason,
        "from_cache": report.from_cache,
        "search_seconds": report.search_seconds,
        "total_seconds": total_seconds,
        "warm_seconds": warm_seconds if again.report.from_cache else None,
        "peak_host_bytes": max(samples) - samples[0],
    }


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="fusewright-bench-") as folder, scoped_variable(CACHE_VARIABLE, folder):
        yield


@contextlib.contextmanager
def scoped_variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _resident_bytes() -> int:
    """Of this process and of its children, which run candidates and compilers."""
    pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # It has ended.
            fields = path.read_text(errors="replace").rpartition(")")[2].split()
            if str(os.getpid()) in (path.parent.name, fields[1]):
                pages += int(fields[21])
    return pages * mmap.PAGESIZE


@contextlib.contextmanager
def _resident_samples() -> Iterator[list[int]]:
    samples = [_resident_bytes()]
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(0.2):
            samples.append(_resident_bytes())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        finished.set()
        thread.join()
