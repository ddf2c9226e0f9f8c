"""`previous_checkpoint`: a journal of searches, which docs/formats.md describes.

The file only grows, a whole line at a time. So any number of searches may share it, and a kill costs at most the line
that was being written.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
from pathlib import Path
from typing import Any

from fusewright import _core
from fusewright._backends import get_backend_info, get_default_backend
from fusewright._files import text_written_by

_FORMAT = "fusewright-checkpoint"
_VERSION = 1
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION})
_MOST_BYTES = 1 << 30


class Checkpoint:
    """One search's part of a file. If the file cannot serve, the search goes on without it, and `problem` says why."""

    def __init__(self, path: Path, graph: _core.Graph, options: _core.Options) -> None:
        self.problem = ""
        self._path = path
        self._graph = graph
        self._options = options
        backend = get_default_backend() if options.backend == "auto" else options.backend
        device = get_backend_info(backend)["detail"]
        facts = [graph._program, backend, device, options.algebraic_moves, options.allow_library]
        self._search = _digest(json.dumps([*facts, options.objectives()]))
        self._timings: dict[tuple[str, str], float] = {}
        self._results: list[tuple[float, str]] = []
        self._has_header = False
        self._foreign_text = ""
        try:
            self._read()
        except (OSError, ValueError) as error:
            self.problem = f"{path} is not used, and is left as it is: {error}"

    def result(self) -> _core.Kernel | None:
        """The kernel of a finished search whose budget was no smaller."""
        if self.problem:
            return self._plain_kernel()
        budget = self._options.max_search_seconds
        for searched, text in sorted(self._results, reverse=True):
            # Timings are worth more than a result that has none.
            if searched >= budget and (searched or not self._timings) and (kernel := self._loaded(text)):
                return kernel
        return None

    def resume(self) -> None:
        for (kernel, schedule), seconds in self._timings.items():
            self._options.add_timing(kernel, schedule, seconds)
        if self._timings and self._options.max_search_seconds == 0:
            self._options.use_cache = False  # It may hold the cost model's first choice.

    def add_timing(self, kernel: str, schedule: str, seconds: float) -> None:
        if seconds < self._timings.get((kernel, schedule), math.inf):
            self._timings[kernel, schedule] = seconds
            self._append({"kernel": kernel, "schedule": schedule, "seconds": seconds})

    def add_result(self, kernel: _core.Kernel) -> None:
        budget = min(self._options.max_search_seconds, 1e9)  # JSON has no infinity.
        try:
            self._append({"budget": budget, "result": text_written_by(kernel.save)})
        except (OSError, ValueError) as error:
            self.problem = self.problem or f"{self._path} did not get the result: {error}"

    def _read(self) -> None:
        if not self._path.exists():
            return
        if not self._path.is_file() or self._path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is no plain file of up to 1 GiB")
        text = self._path.read_text("utf-8-sig", errors="replace")
        # A kill or a full disk may have cut the first attempts at a header short.
        header, *lines = [line for line in text.strip().split("\n") if not _HEADER[:-1].startswith(line)] or [""]
        if header and _parsed(header).get("format") != _FORMAT:
            self._foreign_text = text
            raise ValueError("it is neither a checkpoint nor a saved kernel for this search")
        if header and (version := _parsed(header).get("version")) != _VERSION:
            raise ValueError(f"its format has version {version!r:.20}, and this Fusewright reads version {_VERSION}")
        for record in (_parsed(line) for line in lines if self._search in line):
            match record:
                case {"kernel": str(kernel), "schedule": str(schedule), "seconds": float(seconds)} if seconds > 0:
                    self._timings[kernel, schedule] = min(seconds, self._timings.get((kernel, schedule), math.inf))
                case {"budget": float(budget) | int(budget), "result": str(saved)}:
                    self._results.append((budget, saved))
        self._has_header = bool(header)

    def _append(self, record: dict[str, Any]) -> None:
        if self.problem:
            return
        # The line starts with its break, which also ends one that a kill has cut short. Searches that begin a file at
        # once each write a header, which is harmless.
        header = "" if self._has_header else "\n" + _HEADER
        data = f"{header}\n{json.dumps({'search': self._search, **record})}".encode()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                if file.write(data) != len(data):
                    raise OSError("the disk is full")
            self._has_header = True
        except OSError as error:
            self.problem = f"{self._path} was not written: {error}"

    def _plain_kernel(self) -> _core.Kernel | None:
        """A file of `kernel.save` serves too, if this search could have returned it."""
        kernel = self._loaded(self._foreign_text)
        if kernel is None:
            return None
        report, options = kernel.report, self._options
        serves = (
            (report.stop_reason != "untimed" or options.max_search_seconds == 0)
            and (options.algebraic_moves or not report.derivation)
            and (options.allow_library or all(each.origin == "generated" for each in report.kernels))
        )
        return kernel if serves else None

    def _loaded(self, saved: str) -> _core.Kernel | None:
        with contextlib.suppress(RuntimeError, ValueError):
            return _core.adopt(self._graph, self._options, saved, False)
        return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _parsed(line: str) -> dict[str, Any]:
    """Empty for a line that is damaged."""
    try:
        value = json.loads(line)
    except (RecursionError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
