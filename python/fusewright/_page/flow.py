"""A graph as a picture, in rows from its inputs down to its outputs."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

from fusewright._svg import BLUE, text

from .markup import paragraph

_MOST_BOXES = 150
_MOST_LETTERS = 34
_HEIGHT, _ROW, _GAP, _LETTER = 38, 62, 14, 7.3
_SWEEPS = 4


@dataclass(frozen=True)
class Box:
    key: str
    title: str
    subtitle: str
    tip: str
    # The keys of earlier boxes.
    sources: Sequence[str]
    is_tensor: bool = False


@dataclass(eq=False)
class _Place:
    """A box, or without one, where an edge crosses a row."""

    row: int
    box: Box | None = None
    x: float = 0
    above: list[_Place] = field(default_factory=list)
    below: list[_Place] = field(default_factory=list)

    @property
    def width(self) -> float:
        return 16 + _LETTER * min(max(len(self.box.title), len(self.box.subtitle)), _MOST_LETTERS) if self.box else 2


def flow(boxes: Sequence[Box]) -> str:
    if not boxes:
        return paragraph("The file does not record this graph.")
    if len(boxes) > _MOST_BOXES:
        return paragraph(f"Its {len(boxes)} operators and tensors are too many to draw.")
    rows = _rows_of(boxes)
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _spread(row, [place.below for place in row])
        for row in rows:
            _spread(row, [place.above for place in row])
    places = [place for row in rows for place in row]
    left = min(place.x - place.width / 2 for place in places) - 2
    width = max(place.x + place.width / 2 for place in places) + 2 - left
    height = (len(rows) - 1) * _ROW + _HEIGHT + 4
    size = f'width="{width:.0f}" height="{height}" viewBox="{left:.0f} -2 {width:.0f} {height}"'
    parts = [*(_edge(source, place) for place in places for source in place.above), *map(_drawn, places)]
    return f'<svg class="flow" {size} font-family="monospace" font-size="12">{"".join(parts)}</svg>'


def _rows_of(boxes: Sequence[Box]) -> list[list[_Place]]:
    places: dict[str, _Place] = {}
    for box in boxes:
        places[box.key] = _Place(1 + max((places[key].row for key in box.sources if key in places), default=-1), box)
    for box in boxes:
        if not box.sources:  # An input sits just above its first use.
            uses = (places[each.key].row for each in boxes if box.key in each.sources)
            places[box.key].row = min(uses, default=1) - 1
    rows: list[list[_Place]] = [[] for _ in range(1 + max(place.row for place in places.values()))]
    crossings: dict[tuple[str, int], _Place] = {}
    for box in boxes:
        target = places[box.key]
        rows[target.row].append(target)
        for key in dict.fromkeys(key for key in box.sources if key in places):
            source = places[key]
            for row in range(source.row + 1, target.row):
                if (key, row) not in crossings:
                    rows[row].append(crossings.setdefault((key, row), _Place(row)))
                    _link(source, crossings[key, row])
                source = crossings[key, row]
            _link(source, target)
    return [row for row in rows if row]


def _link(source: _Place, target: _Place) -> None:
    source.below.append(target)
    target.above.append(source)


def _spread(row: list[_Place], neighbours: Sequence[Sequence[_Place]]) -> None:
    """Moves each place to the middle of its neighbours, and then apart from the others of its row."""
    wanted = {
        place: statistics.fmean(each.x for each in near) if near else place.x
        for place, near in zip(row, neighbours, strict=True)
    }
    row.sort(key=wanted.__getitem__)
    edge = -float("inf")
    for place in row:
        place.x = max(wanted[place], edge + place.width / 2)
        edge = place.x + place.width / 2 + _GAP
    shift = statistics.fmean(place.x - wanted[place] for place in row)
    for place in row:
        place.x -= shift


def _edge(source: _Place, target: _Place) -> str:
    top, bottom = source.row * _ROW + _HEIGHT, target.row * _ROW
    middle = (top + bottom) / 2
    curve = f"M{source.x:.0f},{top} C{source.x:.0f},{middle} {target.x:.0f},{middle} {target.x:.0f},{bottom}"
    return f'<path d="{curve}{"" if target.box else f" v{_HEIGHT}"}" fill="none" stroke="#888" stroke-width="1.3"/>'


def _drawn(place: _Place) -> str:
    if (box := place.box) is None:
        return ""
    y = place.row * _ROW
    look = 'rx="14" fill="#f3f3f3" stroke="#aaa"' if box.is_tensor else f'rx="3" fill="#e6eff8" stroke="{BLUE}"'
    return (
        f"<g><title>{escape(box.tip)}</title>"
        f'<rect x="{place.x - place.width / 2:.0f}" y="{y}" width="{place.width:.0f}" height="{_HEIGHT}" {look}/>'
        f"{text(place.x, y + 16, _cut(box.title))}{text(place.x, y + 31, _cut(box.subtitle), fill='#666')}</g>"
    )


def _cut(words: str) -> str:
    return words if len(words) <= _MOST_LETTERS else words[: _MOST_LETTERS - 1] + "\N{HORIZONTAL ELLIPSIS}"
