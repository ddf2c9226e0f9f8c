"""The parts of plots in SVG, which need no library."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

INK, _GRID, BLUE, ORANGE = "#222", "#ddd", "#2166ac", "#d95f02"
_TOP, BOTTOM = 76, 400


def text(x: float, y: float, words: str, anchor: str = "middle", fill: str = INK, more: str = "") -> str:
    printable = "".join(c if c.isprintable() else "?" for c in words)
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}" {more}>{escape(printable)}</text>'


def line(points: Sequence[tuple[float, float]], stroke: str, width: float = 1) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{stroke}" stroke-width="{width}"/>'


def dot(x: float, y: float, fill: str, tip: str, radius: float = 4, opacity: float = 1) -> str:
    shape = f'cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{fill}" fill-opacity="{opacity}"'
    return f"<circle {shape}><title>{escape(tip)}</title></circle>"


def picture(width: int, title: str, subtitle: str, parts: Sequence[str]) -> str:
    size = f'width="{width}" height="460" viewBox="0 0 {width} 460"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(20, 28, title, "start", more='font-size="16" font-weight="bold"'),
        *(text(20, 46 + 14 * i, each, "start", "#666") for i, each in enumerate(textwrap.wrap(subtitle, width // 7))),
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


@dataclass
class Axis:
    """`place` gives a value's position, from 0 to 1."""

    label: str
    place: Callable[[float], float]
    ticks: Sequence[tuple[float, str]]


def log_axis(label: str, least: float, most: float) -> Axis:
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    marks = [factor * 10.0**power for power in powers for factor in ((1, 2, 5) if len(powers) <= 5 else (1,))]
    low, high = (
        max(mark for mark in marks if mark <= least * 1.001),
        min(mark for mark in marks if mark >= most / 1.001),
    )
    ticks = [(mark, f"{mark:g}") for mark in marks if low <= mark <= high]
    return Axis(label, lambda value: math.log(value / low) / math.log(high / low), ticks)


def linear_axis(label: str, most: float) -> Axis:
    power = 10.0 ** math.floor(math.log10((most or 1) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if most <= 5.7 * power * factor)
    count = max(math.ceil(1.05 * most / step), 1)
    return Axis(label, lambda value: value / (count * step), [(i * step, f"{i * step:g}") for i in range(count + 1)])


@dataclass
class Panel:
    left: float
    right: float
    x: Axis
    y: Axis

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.left + self.x.place(x) * (self.right - self.left), BOTTOM - self.y.place(y) * (BOTTOM - _TOP)

    def frame(self) -> list[str]:
        parts = []
        for value, words in self.x.ticks:
            x = self.at(value, self.y.ticks[0][0])[0]
            parts += [line([(x, _TOP), (x, BOTTOM)], _GRID), text(x, BOTTOM + 18, words)]
        for value, words in self.y.ticks:
            y = self.at(self.x.ticks[0][0], value)[1]
            parts += [line([(self.left, y), (self.right, y)], _GRID), text(self.left - 6, y + 4, words, "end")]
        turned = f'transform="rotate(-90 {self.left - 52} {(_TOP + BOTTOM) / 2})"'
        return [
            *parts,
            line([(self.left, _TOP), (self.left, BOTTOM), (self.right, BOTTOM)], INK),
            text((self.left + self.right) / 2, BOTTOM + 42, self.x.label),
            text(self.left - 52, (_TOP + BOTTOM) / 2, self.y.label, more=turned),
        ]
