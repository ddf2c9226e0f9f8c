"""A model's bundle: a folder with a saved kernel for each distinct region, named by the region's graph."""

from __future__ import annotations

import contextlib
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
    try:
        path = _path_of(graph, Path(folder), "cpu" if gpu is None else "gpu")
    except (OSError, ValueError) as error:
        warnings.warn(f"fusewright: a kernel is not in the bundle, and cannot be added: {error}", stacklevel=1)
        return search()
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


def _path_of(graph: _core.Graph, folder: Path, kind: str) -> Path:
    try:
        digest = hashlib.sha256(text_written_by(graph.to_json).encode()).hexdigest()[:24]
    except (OSError, ValueError):
        # Only the name needs a temporary folder. A kernel that is there can be told by its program.
        program = graph._program
        for path in sorted(folder.glob(f"{kind}-*.fwk")):
            with contextlib.suppress(RuntimeError, ValueError):
                if _core.saved_report(path).program == program:
                    return path
        raise
    return folder / f"{kind}-{digest}.fwk"


def _added(kernel: _core.Kernel, path: Path) -> _core.Kernel:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        kernel.save(path)
    except (OSError, ValueError) as error:
        warnings.warn(f"fusewright: a kernel was not added to the bundle: {error}", stacklevel=1)
    return kernel
