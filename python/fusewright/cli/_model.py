"""Options and output that the chip model's commands share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusewright._files import write_whole
from fusewright._units import scaled
from fusewright.tiling import Chip, load_chip

from . import _common, _plots


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as memory.bandwidth=2TB/s")
    return key.strip().lower(), value.strip()


def _series(text: str) -> tuple[str, list[str]]:
    """The unit of the last value also goes to the bare numbers before it."""
    key, listed = _assignment(text)
    values = [value.strip() for value in listed.split(",")]
    numbers = [re.fullmatch(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(.*)", value) for value in values]
    unit = numbers[-1][2] if numbers[-1] else ""
    return key, [
        f"{number[1]} {number[2] or unit}".strip() if number else value
        for value, number in zip(values, numbers, strict=True)
    ]


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() != ".svg":
        raise argparse.ArgumentTypeError(f"pictures are SVG, so {text!r} must end in .svg")
    return Path(text)


def add_chip_arguments(parser: argparse.ArgumentParser, plot_help: str) -> None:
    parser.add_argument("--chip", default="xpu", help="a name from `fusewright chips`, or a file (default xpu)")
    parser.add_argument(
        "--set", type=_assignment, action="append", default=[], metavar="KEY=VALUE", help="change a value of the chip"
    )
    parser.add_argument(
        "--sweep", type=_series, metavar="KEY=A,B,...", help="one result for each value, as in l1.capacity=1,2,4MiB"
    )
    parser.add_argument("--plot", type=_picture, metavar="FILE.svg", help=plot_help)


def chip_of(args: argparse.Namespace) -> Chip:
    return load_chip(args.chip).replace(dict(args.set))


def caveat(chip: Chip) -> str:
    basis = "was not checked against measurements" if chip.checked == "no" else f"was checked against {chip.checked}"
    words = f"All figures are modelled. This description {basis}."
    if chip.kind == "cim":
        words += f" Writing a row of weights is assumed to take {chip.parameters['array.row_write_time']}."
    return words


def run_sweep(args: argparse.Namespace, subject: str, figures: Callable[[Chip], dict[str, Any]]) -> None:
    """`figures` has latency_seconds, energy_joules, matrix_utilization and limit, and may raise ValueError."""
    key, values = args.sweep
    base = chip_of(args)
    chips = [base.replace({key: value}) for value in values]
    rows: list[dict[str, Any]] = []
    for chip in chips:
        row: dict[str, Any] = {"value": chip.parameters[key]}
        try:
            rows.append(row | figures(chip))
        except ValueError as error:
            rows.append(row | {"error": str(error)})
    good = [row for row in rows if "error" not in row]
    if not good:
        raise ValueError(rows[0]["error"])

    title = f"{subject} on {base.title}"
    note = caveat(chips[0]) if key != "array.row_write_time" else caveat(chips[0]).partition(" Writing")[0]
    if args.plot:
        columns = ([row[name] for row in good] for name in ("value", "latency_seconds", "energy_joules"))
        write_whole(args.plot, _plots.sweep(title, note, key, *columns).encode())
    if args.json:
        _common.print_json({"modelled": True, "chip": base.name, "key": key, "sweep": rows})
        return
    print(f"{title}\n{note}\n")
    table = [(key, "latency", "speed-up", "energy", "matrix use", "limit")]
    for row in rows:
        if "error" in row:
            table.append((row["value"], "-", "-", "-", "-", row["error"]))
            continue
        seconds = row["latency_seconds"]
        speedup = f"{good[0]['latency_seconds'] / seconds:.2f}x" if seconds else "-"
        use = f"{row['matrix_utilization']:.1%}"
        table.append(
            (row["value"], scaled(seconds, "s"), speedup, scaled(row["energy_joules"], "J"), use, row["limit"])
        )
    _common.print_table(table)
    if args.plot:
        print(f"\nwrote {args.plot}")
