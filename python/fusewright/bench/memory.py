"""How much memory a call takes."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Growth:
    """The peak above the start. None where the system does not tell."""

    bytes: int | None = None


@contextlib.contextmanager
def memory_growth(device: Any) -> Iterator[Growth]:
    """On a GPU this is of PyTorch's allocations, and on the host of resident memory. It resets either's peak."""
    growth = Growth()
    if str(device).startswith("cuda"):
        cuda = importlib.import_module("torch.cuda")
        cuda.reset_peak_memory_stats(device)
        before = cuda.memory_allocated(device)
        yield growth
        growth.bytes = cuda.max_memory_allocated(device) - before
        return
    # Memory that the allocator has kept would be used again without showing.
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _peak_resident_bytes()
    except OSError:
        before = None
    yield growth
    if before is not None:
        growth.bytes = max(_peak_resident_bytes() - before, 0)


def _peak_resident_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    if found is None:
        raise OSError("/proc/self/status has no peak")
    return 1024 * int(found[1])
