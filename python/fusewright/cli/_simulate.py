"""Model a graph file or an op trace on a chip: latency, utilization, energy and a timeline."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import fusewright as fw
from fusewright import tiling
from fusewright._graph import is_saved_kernel
from fusewright._units import scaled
from fusewright.tiling._simulate import trace_of

from . import _common, _model

_OPERATORS_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="FILE", help="a graph (.json), a saved kernel, or an op trace")
    _model.add_chip_arguments(parser, "with --sweep, draw latency and energy")
    parser.add_argument(
        "--ranks", type=_common.positive, help="the ranks of each collective (default: the trace's or the node's)"
    )
    parser.add_argument("--timeline", type=Path, metavar="FILE.json", help="write a timeline for ui.perfetto.dev")
    parser.add_argument("--strict", action="store_true", help="fail if any line of a trace cannot be read")


def _read(path: Path, strict: bool) -> tiling.Trace:
    if path.suffix.lower() == ".json" or is_saved_kernel(path):
        return trace_of(fw.load_graph(path))
    trace = tiling.read_trace(path)
    # If no line is a record, the file is no trace, and the simulation says so in one line.
    for line, reason in trace.problems if trace else []:
        print(f"{path}:{line}: {reason}", file=sys.stderr)
    if strict and trace.problems:
        raise ValueError(f"{len(trace.problems)} of the lines of {path} cannot be read")
    return trace


def run(args: argparse.Namespace) -> None:
    if args.plot and not args.sweep:
        raise ValueError("--plot draws a sweep; add --sweep, or use --timeline")
    if args.timeline and args.sweep:
        raise ValueError("--timeline shows one run; use --set in place of --sweep")
    trace = _read(args.program, args.strict)
    for source in (args.program, Path(args.chip)):
        if args.timeline and args.timeline.exists() and source.exists() and args.timeline.samefile(source):
            raise ValueError(f"{args.timeline} is an input; give --timeline another name")

    def figures(chip: tiling.Chip) -> dict[str, Any]:
        result = tiling.simulate(trace, chip, ranks=args.ranks).to_dict()
        limits: Counter[str] = Counter({"-": 0})
        for row in result["operators"]:
            limits[row["limit"]] += row["seconds"]
        return result | {"limit": limits.most_common(1)[0][0]}

    if args.sweep:
        _model.run_sweep(args, args.program.name, figures)
        return
    result = tiling.simulate(trace, _model.chip_of(args), ranks=args.ranks)
    if args.timeline:
        result.write_timeline(args.timeline)
    if args.json:
        _common.print_json(result.to_dict() | {"unread_lines": [problem._asdict() for problem in trace.problems]})
        return
    print(f"{args.program.name} on {result.chip.title}" + f", {result.ranks} ranks" * (result.ranks > 1))
    print(f"{_model.caveat(result.chip)}\n")
    _print_result(result)
    if args.timeline:
        print(f"\nwrote {args.timeline}; open it at ui.perfetto.dev")


def _print_result(result: tiling.Simulation) -> None:
    shares = {
        "CIM arrays" if result.chip.kind == "cim" else "matrix units": result.matrix_utilization,
        "memory": result.memory_utilization,
        **({"links": result.link_utilization} if result.link_utilization else {}),
    }
    watts = result.energy_joules / result.latency_seconds if result.latency_seconds else 0
    _common.print_table(
        [
            ("latency", scaled(result.latency_seconds, "s")),
            ("energy", f"{scaled(result.energy_joules, 'J')}, {scaled(watts, 'W')} on average"),
            ("utilization", ", ".join(f"{name} {share:.1%}" for name, share in shares.items())),
        ]
    )
    operators = result.by_operator()
    total = sum(row["seconds"] for row in operators) or 1
    rows: list[tuple[str, ...]] = [("operator", "count", "time", "share", "matrix work", "L3", "energy", "limit")]
    for row in operators[:_OPERATORS_SHOWN]:
        time = (scaled(row["seconds"], "s"), f"{row['seconds'] / total:.1%}")
        amounts = (
            scaled(row[key], unit) if row[key] else "-"
            for key, unit in (("flops", "FLOP"), ("l3_bytes", "B"), ("energy_joules", "J"))
        )
        rows.append((row["name"][:60], str(row["count"]), *time, *amounts, row["limit"]))
    print()
    _common.print_table(rows)
    if len(operators) > _OPERATORS_SHOWN:
        print(f"and {len(operators) - _OPERATORS_SHOWN} more, which --json lists")
    for note in result.notes:
        print(f"note: {note}")
