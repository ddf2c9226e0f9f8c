"""Search for the fastest kernel of a graph file, or write its source for a target."""

from __future__ import annotations

import argparse
from pathlib import Path

import fusewright as fw

from . import _common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH.json", help="a file that Graph.to_json wrote")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the kernel, for fusewright.load")
    _common.add_backend(parser)
    _common.add_budget(parser, 60)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the search (default 0)")
    parser.add_argument(
        "--emit",
        nargs="+",
        action="extend",
        default=[],
        metavar="TARGET",
        help="write the model's first choice for cpu, sm_80 or sm_90a; without -o, nothing is compiled",
    )
    parser.add_argument(
        "--emit-dir", type=Path, default=Path(), metavar="FOLDER", help="where --emit writes (default: here)"
    )


def run(args: argparse.Namespace) -> None:
    graph = fw.new_kernel_graph()
    graph.from_json(args.graph)
    if args.output:
        _check_output(args.output, args.graph)

    sources = {target: fw.emit(graph, target) for target in args.emit}
    written = [_write_source(args.emit_dir, args.graph.stem, target, text) for target, text in sources.items()]
    report = None
    if args.output or not args.emit:
        kernel = graph.superoptimize(backend=args.backend, max_search_time=args.budget, seed=args.seed, verbose=True)
        report = kernel.report
        if args.output:
            kernel.save(args.output)
            written.append(args.output)

    if args.json:
        _common.print_json({"report": report and report.to_dict(), "written": list(map(str, written))})
        return
    if report:
        print(report)
    for path in written:
        print(f"wrote {path}")


def _check_output(output: Path, graph: Path) -> None:
    """Refuses before the search what would fail, or lose the graph, after it."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: -o takes the name of a file in a folder that exists")
    if output.exists() and output.samefile(graph):
        raise ValueError(f"{output} is the graph itself; give -o another name")


def _write_source(folder: Path, stem: str, target: str, text: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}.{target}.{'cpp' if target == 'cpu' else 'cu'}"
    path.write_text(text, encoding="utf-8")
    return path
