"""Pictures in SVG, which need no library."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from fusewright.tiling import BatchGemmGridShape, Chip

_INK, _GRID, _BLUE, _ORANGE = "#222", "#ddd", "#2166ac", "#d95f02"
_TOP, _BOTTOM = 76, 400


def _text(x: float, y: float, words: str, anchor: str = "middle", fill: str = _INK, more: str = "") -> str:
    printable = "".join(c if c.isprintable() else "?" for c in words)
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}" {more}>{escape(printable)}</text>'


def _line(points: Sequence[tuple[float, float]], stroke: str, width: float = 1) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{stroke}" stroke-width="{width}"/>'


def _dot(x: float, y: float, fill: str, tip: str, radius: float = 4, opacity: float = 1) -> str:
    shape = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{fill}" fill-opacity="{opacity}"'
    return f"<circle {shape}><title>{escape(tip)}</title></circle>"


def _page(width: int, title: str, subtitle: str, parts: Sequence[str]) -> str:
    size = f'width="{width}" height="460" viewBox="0 0 {width} 460"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(20, 28, title, "start", more='font-size="16" font-weight="bold"'),
        *(_text(20, 46 + 14 * i, line, "start", "#666") for i, line in enumerate(textwrap.wrap(subtitle, width // 7))),
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


@dataclass
class _Axis:
    """`place` gives a value's position, from 0 to 1."""

    label: str
    place: Callable[[float], float]
    ticks: Sequence[tuple[float, str]]


def _log_axis(label: str, least: float, most: float) -> _Axis:
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    marks = [factor * 10.0**power for power in powers for factor in ((1, 2, 5) if len(powers) <= 5 else (1,))]
    low, high = (
        max(mark for mark in marks if mark <= least * 1.001),
        min(mark for mark in marks if mark >= most / 1.001),
    )
    ticks = [(mark, f"{mark:g}") for mark in marks if low <= mark <= high]
    return _Axis(label, lambda value: math.log(value / low) / math.log(high / low), ticks)


def _linear_axis(label: str, most: float) -> _Axis:
    power = 10.0 ** math.floor(math.log10((most or 1) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if most <= 5.7 * power * factor)
    count = max(math.ceil(1.05 * most / step), 1)
    return _Axis(label, lambda value: value / (count * step), [(i * step, f"{i * step:g}") for i in range(count + 1)])


@dataclass
class _Panel:
    left: float
    right: float
    x: _Axis
    y: _Axis

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.left + self.x.place(x) * (self.right - self.left), _BOTTOM - self.y.place(y) * (_BOTTOM - _TOP)

    def frame(self) -> list[str]:
        parts = []
        for value, words in self.x.ticks:
            x = self.at(value, self.y.ticks[0][0])[0]
            parts += [_line([(x, _TOP), (x, _BOTTOM)], _GRID), _text(x, _BOTTOM + 18, words)]
        for value, words in self.y.ticks:
            y = self.at(self.x.ticks[0][0], value)[1]
            parts += [_line([(self.left, y), (self.right, y)], _GRID), _text(self.left - 6, y + 4, words, "end")]
        turned = f'transform="rotate(-90 {self.left - 52} {(_TOP + _BOTTOM) / 2})"'
        return [
            *parts,
            _line([(self.left, _TOP), (self.left, _BOTTOM), (self.right, _BOTTOM)], _INK),
            _text((self.left + self.right) / 2, _BOTTOM + 42, self.x.label),
            _text(self.left - 52, (_TOP + _BOTTOM) / 2, self.y.label, more=turned),
        ]


def roofline(title: str, subtitle: str, chip: Chip, shapes: Sequence[BatchGemmGridShape]) -> str:
    """The chip's roof, with each tiling at its intensity and its modelled rate."""
    peak, slope = shapes[0].peak_flops / 1e12, chip.memory_bytes_per_second / 1e12
    ridge = peak / slope
    points = [(shape.imax_l3, shape.flops / shape.sol_cost / 1e12) for shape in shapes]
    xs, ys = zip(*points, strict=True)
    x_axis = _log_axis("FLOPs for each byte of off-chip traffic", min(*xs, ridge / 5) / 1.3, max(*xs, 3 * ridge) * 1.3)
    least, most = x_axis.ticks[0][0], x_axis.ticks[-1][0]
    panel = _Panel(80, 690, x_axis, _log_axis("TFLOP/s", min(*ys, least * slope) / 1.01, peak * 1.4))

    corner = panel.at(ridge, peak)
    parts = [*panel.frame(), _line([panel.at(least, least * slope), corner, panel.at(most, peak)], _INK, 2)]
    parts.append(_text(panel.right - 4, corner[1] - 8, f"peak {peak:.4g} TFLOP/s", "end"))
    parts.append(_text(corner[0] - 8, corner[1] - 8, f"{slope:.3g} TB/s, ridge at {ridge:.4g}", "end"))
    for rank in reversed(range(len(points))):
        tip = f"#{rank + 1}: {points[rank][1]:.4g} TFLOP/s, limited by {shapes[rank].limit}"
        parts.append(_dot(*panel.at(*points[rank]), *((_BLUE, tip, 4, 0.35) if rank else (_ORANGE, tip, 6))))
    limit = shapes[0].limit.upper() if shapes[0].limit[-1].isdigit() else shapes[0].limit
    legend = [
        (_ORANGE, f"best: {ys[0]:.4g} TFLOP/s, limited by {limit}"),
        (_BLUE, f"the next {len(ys) - 1}"),
    ]
    for row, (fill, words) in enumerate(legend[: len(ys)]):
        y = _BOTTOM - 36 + 20 * row
        parts += [_dot(panel.right - 14, y - 4, fill, words, 5), _text(panel.right - 26, y, words, "end")]
    return _page(720, title, subtitle, parts)


def sweep(
    title: str, subtitle: str, key: str, labels: Sequence[str], seconds: Sequence[float], joules: Sequence[float]
) -> str:
    """Latency and energy side by side, with the swept values evenly spaced."""
    every = math.ceil(len(labels) * (max(map(len, labels)) + 1) / 52)
    x_axis = _Axis(key, lambda i: (i + 0.5) / len(labels), list(enumerate(labels))[::every])
    parts = []
    for left, name, unit, values, colour in (
        (80, "latency", "s", seconds, _BLUE),
        (560, "energy", "J", joules, _ORANGE),
    ):
        scales = ((1, ""), (1e-3, "m"), (1e-6, "\N{MICRO SIGN}"))
        scale, prefix = next((each for each in scales if max(values) >= each[0]), (1e-9, "n"))
        panel = _Panel(left, left + 380, x_axis, _linear_axis(f"{name}, {prefix}{unit}", max(values) / scale))
        points = [panel.at(i, value / scale) for i, value in enumerate(values)]
        parts += [*panel.frame(), _line(points, colour, 2)]
        for point, value in zip(points, values, strict=True):
            parts.append(_dot(*point, colour, f"{value / scale:.4g} {prefix}{unit}"))
    return _page(970, title, subtitle, parts)
