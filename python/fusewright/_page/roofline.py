"""Kernels under the roof of their chip's model."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright._core import Report
from fusewright._svg import BLUE, INK, ORANGE, Panel, dot, line, log_axis, picture, text


def roofline(searches: Sequence[tuple[str, Report]]) -> str:
    """Each search comes with its name. Empty if no kernel's work is known."""
    kernels = [each for _, report in searches for each in report.kernels if each.bytes > 0 and each.flops > 0]
    if not kernels:
        return ""
    slope = max(each.bytes / each.memory_seconds for each in kernels) / 1e9
    peaks = [each.flops / each.arithmetic_seconds / 1e9 for each in kernels]
    # Kernels that use no matrix units have a lower roof.
    roofs = [max(peaks), min(peaks)] if max(peaks) > 2 * min(peaks) else [max(peaks)]

    points = [(each.flops / each.bytes, each.flops / each.modelled_seconds / 1e9, BLUE, each.name) for each in kernels]
    for name, report in searches:
        flops, size = (sum(getattr(each, what) for each in report.kernels) for what in ("flops", "bytes"))
        if report.measured_seconds > 0 and flops > 0 and size > 0:
            points.append((flops / size, flops / report.measured_seconds / 1e9, ORANGE, name))
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    span = min(*xs, roofs[-1] / slope / 5) / 1.3, max(*xs, 3 * roofs[0] / slope) * 1.3
    x_axis = log_axis("FLOPs for each byte that must move", *span)
    least, most = x_axis.ticks[0][0], x_axis.ticks[-1][0]
    panel = Panel(80, 690, x_axis, log_axis("GFLOP/s", min(*ys, least * slope) / 1.3, max(*ys, roofs[0]) * 1.4))

    corner = panel.at(roofs[0] / slope, roofs[0])
    parts = [*panel.frame(), line([panel.at(least, least * slope), corner], INK, 2)]
    parts.append(text(corner[0] - 8, corner[1] - 8, f"{slope:,.0f} GB/s", "end"))
    for peak in roofs:
        end = panel.at(most, peak)
        parts += [line([panel.at(peak / slope, peak), end], INK, 2)]
        parts += [text(end[0] - 4, end[1] - 8, f"{peak:,.0f} GFLOP/s", "end")]
    parts += [dot(*panel.at(x, y), fill, f"{name}: {y:,.4g} GFLOP/s", 5, 0.8) for x, y, fill, name in points]
    legend = {BLUE: "a kernel, modelled", ORANGE: "all kernels of a search, measured"}
    for column, fill in enumerate(dict.fromkeys(point[2] for point in points)):
        x = panel.left + 6 + 170 * column
        parts += [dot(x, 61, fill, legend[fill], 5), text(x + 12, 65, legend[fill], "start")]
    subtitle = "The roof is the chip model's. Work counts each element once, with no saving for masks."
    return picture(720, searches[0][1].device, subtitle, parts)
