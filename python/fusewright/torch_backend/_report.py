"""What `torch.compile` generated, and what it left to PyTorch."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import fusewright as fw


@dataclass(frozen=True)
class Fallback:
    """Work that PyTorch runs: an operator, several of them, or "the whole graph"."""

    operator: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} is left to PyTorch: {self.reason}"


@dataclass
class CompileReport:
    """Covers every graph of one `torch.compile` call. A region is a run of operators that was searched as one."""

    regions: list[fw.Report] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        regions = [region.to_dict() for region in self.regions]
        return {
            "kernels": [kernel for region in regions for kernel in region["kernels"]],
            "fallbacks": [asdict(fallback) for fallback in self.fallbacks],
            "regions": regions,
        }

    def __str__(self) -> str:
        lines = [f"regions generated: {len(self.regions)}, fallbacks: {len(self.fallbacks)}"]
        lines += [f"  {count} x {fallback}" for fallback, count in Counter(self.fallbacks).items()]
        lines += [f"\nregion {number}\n{region}" for number, region in enumerate(self.regions)]
        return "\n".join(lines)


_latest: tuple[object, CompileReport] | None = None


def report_for(compile_call: object | None) -> CompileReport:
    """The latest report if it belongs to this call, else a new one."""
    global _latest
    if _latest is None or compile_call is None or _latest[0] is not compile_call:
        _latest = (compile_call, CompileReport())
    return _latest[1]


def last_report() -> CompileReport | None:
    """The report of the function that was compiled last, or None before the first."""
    return _latest[1] if _latest else None
