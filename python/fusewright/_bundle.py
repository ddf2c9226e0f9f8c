"""A model's bundle: a folder with a saved kernel for each distinct region, named by the region's graph."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from fusewright import _core
from fusewright._files import text_written_by


def kernel_from(
    folder: str | os.PathLike[str],
    graph: _core.Graph,
    gpu: int | None,
    is_timed: bool,
    search: Callable[[], _core.Kernel],
) -> _core.Kernel:
    """The folder's kernel for this graph, or else that of `search`, which is added. `gpu` must be the current one."""
    digest = hashlib.sha256(text_written_by(graph.to_json).encode()).hexdigest()[:24]
    path = Path(folder, f"{'cpu' if gpu is None else 'gpu'}-{digest}.fwk")
    if not path.exists():
        return _added(search(), path)
    try:
        kernel = _core.load(path)
        if kernel.report.program != graph._program or kernel.device != gpu:
            raise ValueError(f"{path} is of another program or device")
    except (RuntimeError, ValueError) as error:
        warnings.warn(f"fusewright: a kernel of the bundle is left as it is, and searched anew: {error}", stacklevel=1)
        return search()
    if not is_timed or kernel.report.stop_reason != "untimed":
        return kernel
    try:
        return _added(search(), path)
    except RuntimeError:
        return kernel  # There may be no compiler here.


def _added(kernel: _core.Kernel, path: Path) -> _core.Kernel:
    try:
        if kernel.report.stop_reason != "interrupted":
            path.parent.mkdir(parents=True, exist_ok=True)
            kernel.save(path)
    except (OSError, ValueError) as error:
        warnings.warn(f"fusewright: a kernel was not added to the bundle: {error}", stacklevel=1)
    return kernel
