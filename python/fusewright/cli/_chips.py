"""List the built-in chips, print one's file, or check the chip model against timings."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from fusewright import tiling
from fusewright._units import scaled
from fusewright.tiling import _ranking, _validation

from . import _common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON, for programs")
        return command

    show = action("show", "Print a chip's file, to copy and edit. For a file of your own, this checks it.")
    show.add_argument("chip", help="a name or a file")

    validate = action("validate", "Compare the model with measured timings that it was not fitted to.")
    validate.add_argument("folder", type=Path, metavar="FOLDER", help="the tables of timings; see docs/chips.md")
    validate.add_argument("--fit", action="store_true", help="fit the constants again first, and print them")

    rank = action("rank", "Time a wide sweep of Fusewright's own GEMM schedules against the model's first eight.")
    _common.add_backend(rank)
    rank.add_argument("--shapes", type=_common.positive, default=32, help="how many GEMMs (default 32)")
    rank.add_argument("--largest", type=_common.positive, default=8192, help="the largest extent (default 8192)")
    rank.add_argument("--width", type=_common.positive, default=128, help="the most schedules of a GEMM (default 128)")
    rank.add_argument("--seed", type=int, default=0, help="the seed of the shapes (default 0)")
    rank.add_argument(
        "--budget", type=_common.positive, default=190, metavar="SECONDS", help="for all sweeps together (default 190)"
    )


def run(args: argparse.Namespace) -> None:
    {None: _list, "show": _show, "validate": _validate, "rank": _rank}[args.action](args)


def _list(args: argparse.Namespace) -> None:
    chips = tiling.builtin_chips()
    if args.json:
        facts = ("name", "title", "kind", "cores", "memory_bytes_per_second", "checked")
        _common.print_json(
            [{key: getattr(chip, key) for key in facts} | {"peak_flops": chip.peak_flops()} for chip in chips]
        )
        return
    rows = [("name", "title", "kind", "cores", "16-bit peak", "memory", "checked against measurements")]
    for chip in chips:
        rates = (scaled(chip.peak_flops(), "FLOP/s"), scaled(chip.memory_bytes_per_second, "B/s"))
        rows.append((chip.name, chip.title, chip.kind, str(chip.cores), *rates, chip.checked))
    _common.print_table(rows)


def _show(args: argparse.Namespace) -> None:
    chip = tiling.load_chip(args.chip)
    if args.json:
        _common.print_json({key: chip[key] for key in chip.parameters})
    else:
        print(chip.text, end="")


def _validate(args: argparse.Namespace) -> None:
    results = []
    for result in _validation.validate(args.folder, args.fit):
        results.append(result)
        if args.fit and result["constants"]:
            constants = ", ".join(f"{key} = {value}" for key, value in result["constants"].items())
            print(f"{result['chip']}: {constants}", file=sys.stderr)
    if args.json:
        _common.print_json(results)
        return
    rows: list[tuple[str, ...]] = [("chip", "subject", "timings", "mean error", "median", "90%", "roofline", "table")]
    for result in results:
        errors = (result[f"{name}_error"] for name in ("mean", "median", "p90", "roofline_mean"))
        timings = f"{result['timings']} {'held out' if result['constants'] else 'unseen'}"
        cells = ("-" if error is None else f"{error:.1%}" for error in errors)
        rows.append((result["chip"], result["subject"], timings, *cells, result["table"]))
    _common.print_table(rows)


def _rank(args: argparse.Namespace) -> None:
    if args.largest < 64 or not _ranking.FIRST <= args.width <= 100000:
        raise ValueError(f"--largest must be at least 64, and --width from {_ranking.FIRST} to 100000")
    shapes = _ranking.shapes(args.shapes, args.largest, args.seed)
    results = []
    for result in _ranking.measure(_common.resolved_backend(args.backend), shapes, args.width, args.budget):
        results.append(result)
        print(f"{len(results)} of {len(shapes)}: {result['timed']} timed, gap {result['gap']:.1%}", file=sys.stderr)
    hits = sum(result["within_tolerance"] for result in results)
    if args.json:
        _common.print_json({"shapes": results, "share_within_tolerance": hits / len(results)})
        return
    rows = [("M x N x K", "timed", f"first {_ranking.FIRST}", "sweep", "gap", "the sweep's best")]
    for r in results:
        times = (scaled(r["first_seconds"], "s"), scaled(r["best_seconds"], "s"))
        rows.append((f"{r['m']}x{r['n']}x{r['k']}", str(r["timed"]), *times, f"{r['gap']:.1%}", r["best_schedule"]))
    _common.print_table(rows)
    print(
        f"\nMeasured on {results[0]['device']}: the model's first {_ranking.FIRST} schedules hold one within "
        f"{_ranking.TOLERANCE:.0%} of the sweep's best for {hits} of {len(results)} shapes ({hits / len(results):.0%})."
    )
