"""Op traces: one operation a line."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fusewright import _core


@dataclass(frozen=True, slots=True)
class TraceOperand:
    """`kind` is "tensor", "scalar" or "list". `value` is a tensor's id, such as "%3", or a scalar's text."""

    kind: str
    keyword: str
    value: str
    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    items: list[TraceOperand]


@dataclass(frozen=True, slots=True)
class OpTraceRecord:
    line: int
    process_id: int
    rank_id: int
    stream_id: int
    domain_name: str
    version_number: str
    op_name: str
    operands: list[TraceOperand]
    results: list[TraceOperand]


class TraceProblem(NamedTuple):
    line: int
    reason: str


def _operands(listed: list[dict[str, Any]]) -> list[TraceOperand]:
    return [TraceOperand(items=_operands(fields.pop("items")), **fields) for fields in listed]


class Trace:
    """A sequence of OpTraceRecord. `problems` has each line that is neither blank, a comment nor a record."""

    def __init__(self, native: Any) -> None:
        self._native = native

    @cached_property
    def problems(self) -> list[TraceProblem]:
        return [TraceProblem(*problem) for problem in self._native.problems()]

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: int) -> OpTraceRecord:
        fields = self._native.record(range(len(self))[index])
        return OpTraceRecord(**fields | {name: _operands(fields[name]) for name in ("operands", "results")})

    def __iter__(self) -> Iterator[OpTraceRecord]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<Trace of {len(self)} operations, with {len(self.problems)} unread lines>"


def parse_trace(text: str | bytes) -> Trace:
    """Reads either dialect."""
    return Trace(_core.tiling.parse_trace(text.encode(errors="replace") if isinstance(text, str) else bytes(text)))


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Reads a file of up to 256 MiB, in UTF-8 or UTF-16."""
    return Trace(_core.tiling.read_trace(os.fsencode(path)))
