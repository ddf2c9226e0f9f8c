"""What `torch.compile` generated, and what it left to PyTorch."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import fusewright as fw


class FallbackError(RuntimeError):
    """Raised in place of a fallback when the option `strict` is set."""


@dataclass(frozen=True)
class Fallback:
    """Work that PyTorch runs: an operator, several of them, or "the whole graph"."""

    operator: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} is left to PyTorch: {self.reason}"


@dataclass
class RegionReport:
    """Operators that were searched as one program, and the number of places where its kernels run."""

    report: fw.Report
    operators: list[str]
    count: int


@dataclass
class CompileReport:
    """Covers every graph of one `torch.compile` call.

    Attributes:
        seconds: The time in the back end so far: tracing to ATen, searches, and loading from the cache.
        mutates_inputs: Whether any of the graphs may write to an input.
    """

    regions: list[RegionReport] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    seconds: float = 0
    mutates_inputs: bool = False

    def to_dict(self) -> dict[str, Any]:
        regions: list[dict[str, Any]] = [
            each.report.to_dict() | {"operators": each.operators, "count": each.count} for each in self.regions
        ]
        return {
            "kernels": [kernel | {"count": region["count"]} for region in regions for kernel in region["kernels"]],
            "fallbacks": [asdict(fallback) for fallback in self.fallbacks],
            "regions": regions,
            "seconds": self.seconds,
        }

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that explains each region, and lists the fallbacks."""
        from fusewright._page import save_html

        save_html(self, path)

    def __str__(self) -> str:
        uses = sum(each.count for each in self.regions)
        launches = sum(each.count * len(each.report.kernels) for each in self.regions)
        lines = [
            f"regions: {uses} ({len(self.regions)} distinct), kernel launches: {launches}, "
            f"fallbacks: {len(self.fallbacks)}, compiled in {self.seconds:.1f} s"
        ]
        lines += [f"  {count} x {fallback}" for fallback, count in Counter(self.fallbacks).items()]
        for number, each in enumerate(self.regions):
            lines.append(f"\nregion {number}, {each.count} x {', '.join(dict.fromkeys(each.operators))}\n{each.report}")
        return "\n".join(lines)


_latest: CompileReport | None = None


def set_last_report(report: CompileReport) -> None:
    global _latest
    _latest = report


def last_report() -> CompileReport | None:
    """The report of the function that was compiled last, or None before the first."""
    return _latest
