"""`report.save_html`: one page with no script, which loads nothing."""

from __future__ import annotations

import os
from collections import Counter
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from fusewright import _core
from fusewright._files import write_whole
from fusewright._units import duration

from . import search
from .markup import STYLE, code, figures, fold, paragraph, section, table
from .roofline import roofline

if TYPE_CHECKING:
    from fusewright.torch_backend import CompileReport


def save_html(report: _core.Report | CompileReport, path: str | os.PathLike[str]) -> None:
    title, body = _of_search(report) if isinstance(report, _core.Report) else _of_model(report)
    page = f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Fusewright: {escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
{body}
</html>
"""
    write_whole(Path(path), page.encode(errors="replace"))


def _of_search(report: _core.Report) -> tuple[str, str]:
    return search.headline(report), search.sections(report, level=2)


def _of_model(report: CompileReport) -> tuple[str, str]:
    searches = [region.report for region in report.regions]
    launches = sum(region.count * len(region.report.kernels) for region in report.regions)
    summary = {
        "distinct regions": str(len(searches)),
        "kernel launches": str(launches),
        "fallbacks": str(len(report.fallbacks)),
        "compiling": duration(report.seconds),
    }
    parts = [figures(summary)]
    if chip_lines := getattr(report, "_modelled_lines", None):
        parts.append(section(2, "On the modelled chip", code("\n".join(chip_lines))))
    counts = Counter((each.operator, each.reason) for each in report.fallbacks)
    rows = [(str(count), operator, reason) for (operator, reason), count in counts.most_common()]
    listing = table(("Count", "Left to PyTorch", "Why"), rows) if rows else paragraph("Nothing is left to PyTorch.")
    parts.append(section(2, "Fallbacks", listing))
    if plot := roofline([(f"region {number}", each) for number, each in enumerate(searches)]):
        parts.append(section(2, "Roofline", plot))
    regions = [
        fold(
            f"Region {number}, used {region.count}\N{MULTIPLICATION SIGN}: {search.headline(region.report)}",
            paragraph(", ".join(dict.fromkeys(region.operators))) + search.sections(region.report, level=3),
            is_open=len(searches) == 1,
        )
        for number, region in enumerate(report.regions)
    ]
    parts.append(section(2, "Regions", *regions or [paragraph("No kernel was generated.")]))
    return "A compiled model", "\n".join(parts)
