"""Write one HTML page that explains the search of a graph file, or a saved kernel."""

from __future__ import annotations

import argparse
from pathlib import Path

import fusewright as fw
from fusewright import _core
from fusewright._graph import is_saved_kernel

from . import _common


def _page(text: str) -> Path:
    if text.endswith("/"):
        raise argparse.ArgumentTypeError(f"{text!r} names a folder; give the page's own name, such as {text}page.html")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="what Graph.to_json or Kernel.save wrote")
    parser.add_argument("-o", "--output", type=_page, metavar="PAGE.html", help="(default: FILE's name, here)")
    _common.add_backend(parser)
    _common.add_budget(parser, 60)
    _common.add_seed(parser)


def run(args: argparse.Namespace) -> None:
    page = args.output or Path(f"{args.file.stem}.html")
    _common.check_output(page, args.file)
    if is_saved_kernel(args.file):
        try:
            report = _core.saved_report(args.file)
        except ValueError as error:
            raise ValueError(f"cannot read {args.file}: {error}") from None
    else:
        graph = fw.load_graph(args.file)
        options = {"backend": args.backend, "max_search_time": args.budget, "seed": args.seed}
        report = graph.superoptimize(verbose=True, **options).report
    report.save_html(page)
    if args.json:
        _common.print_json({"report": report.to_dict(), "written": [str(page)]})
    else:
        print(f"wrote {page}")
