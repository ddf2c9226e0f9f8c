"""The chip model's plots."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright._svg import BLUE, BOTTOM, INK, ORANGE, Axis, Panel, dot, line, linear_axis, log_axis, picture, text
from fusewright.tiling import BatchGemmGridShape, Chip


def roofline(title: str, subtitle: str, chip: Chip, shapes: Sequence[BatchGemmGridShape]) -> str:
    """The chip's roof, with each tiling at its intensity and its modelled rate."""
    peak, slope = shapes[0].peak_flops / 1e12, chip.memory_bytes_per_second / 1e12
    ridge = peak / slope
    points = [(shape.imax_l3, shape.flops / shape.sol_cost / 1e12) for shape in shapes]
    xs, ys = zip(*points, strict=True)
    x_axis = log_axis("FLOPs for each byte of off-chip traffic", min(*xs, ridge / 5) / 1.3, max(*xs, 3 * ridge) * 1.3)
    least, most = x_axis.ticks[0][0], x_axis.ticks[-1][0]
    panel = Panel(80, 690, x_axis, log_axis("TFLOP/s", min(*ys, least * slope) / 1.01, peak * 1.4))

    corner = panel.at(ridge, peak)
    parts = [*panel.frame(), line([panel.at(least, least * slope), corner, panel.at(most, peak)], INK, 2)]
    parts.append(text(panel.right - 4, corner[1] - 8, f"peak {peak:.4g} TFLOP/s", "end"))
    parts.append(text(corner[0] - 8, corner[1] - 8, f"{slope:.3g} TB/s, ridge at {ridge:.4g}", "end"))
    for rank in reversed(range(len(points))):
        tip = f"#{rank + 1}: {points[rank][1]:.4g} TFLOP/s, limited by {shapes[rank].limit}"
        parts.append(dot(*panel.at(*points[rank]), *((BLUE, tip, 4, 0.35) if rank else (ORANGE, tip, 6))))
    limit = shapes[0].limit.upper() if shapes[0].limit[-1].isdigit() else shapes[0].limit
    legend = [
        (ORANGE, f"best: {ys[0]:.4g} TFLOP/s, limited by {limit}"),
        (BLUE, f"the next {len(ys) - 1}"),
    ]
    for row, (fill, words) in enumerate(legend[: len(ys)]):
        y = BOTTOM - 36 + 20 * row
        parts += [dot(panel.right - 14, y - 4, fill, words, 5), text(panel.right - 26, y, words, "end")]
    return picture(720, title, subtitle, parts)


def sweep(
    title: str, subtitle: str, key: str, labels: Sequence[str], seconds: Sequence[float], joules: Sequence[float]
) -> str:
    """Latency and energy side by side, with the swept values evenly spaced."""
    every = math.ceil(len(labels) * (max(map(len, labels)) + 1) / 52)
    x_axis = Axis(key, lambda i: (i + 0.5) / len(labels), list(enumerate(labels))[::every])
    parts = []
    for left, name, unit, values, colour in (
        (80, "latency", "s", seconds, BLUE),
        (560, "energy", "J", joules, ORANGE),
    ):
        scales = ((1, ""), (1e-3, "m"), (1e-6, "\N{MICRO SIGN}"))
        scale, prefix = next((each for each in scales if max(values) >= each[0]), (1e-9, "n"))
        panel = Panel(left, left + 380, x_axis, linear_axis(f"{name}, {prefix}{unit}", max(values) / scale))
        points = [panel.at(i, value / scale) for i, value in enumerate(values)]
        parts += [*panel.frame(), line(points, colour, 2)]
        for point, value in zip(points, values, strict=True):
            parts.append(dot(*point, colour, f"{value / scale:.4g} {prefix}{unit}"))
    return picture(970, title, subtitle, parts)
