"""Search for the fastest kernel of each graph file, or write its source for a target."""

from __future__ import annotations

import argparse
import functools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import fusewright as fw
from fusewright import _ray
from fusewright._files import write_whole

from . import _common

# The most searches that wait on a cluster at once. Each has a thread here.
_MOST_PENDING = 256
# By how a target's name starts.
_EXTENSIONS = {"cpu": "cpp", "triton": "py", "gfx": "hip", "maca": "maca", "": "cu"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graphs", type=Path, nargs="+", metavar="GRAPH.json", help="graph files, or saved kernels")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="save the kernel, for fusewright.load; or FOLDER/ for GRAPH.fwk, as it is with several graphs",
    )
    _common.add_backend(parser)
    _common.add_budget(parser, 60)
    _common.add_seed(parser)
    parser.add_argument("--ray", metavar="ADDRESS", help="search on this Ray cluster, all graphs at once; or auto")
    parser.add_argument(
        "--emit",
        nargs="+",
        action="extend",
        default=[],
        metavar="TARGET",
        help="write the cost model's first choice for a target such as cpu or sm_90a; without -o, nothing is compiled",
    )
    parser.add_argument(
        "--emit-dir", type=Path, default=Path(), metavar="FOLDER", help="where --emit writes (default: here)"
    )


def run(args: argparse.Namespace) -> None:
    graphs = {path: fw.load_graph(path) for path in args.graphs}
    if (args.output or args.emit) and (twice := [stem for stem, n in Counter(p.stem for p in graphs).items() if n > 1]):
        raise ValueError(f"several graphs are named {twice[0]}, and their results would have one name; rename one")
    outputs = _outputs(args.output, args.graphs)
    jobs = {path: functools.partial(_optimize, args, path, graph, outputs.get(path)) for path, graph in graphs.items()}
    if not args.ray:
        _show_all(jobs, args.json)
        return
    _ray.connect(args.ray)
    with _ray.waiting_threads(_MOST_PENDING) as pool:
        _show_all({path: pool.submit(job).result for path, job in jobs.items()}, args.json)


_Result = tuple[fw.Report | None, list[Path]]


def _outputs(name: str | None, sources: Sequence[Path]) -> dict[Path, Path]:
    if name is None:
        return {}
    output = Path(name)
    if len(sources) > 1 or name.endswith("/"):
        output.mkdir(parents=True, exist_ok=True)
    outputs = {source: output / f"{source.stem}.fwk" if output.is_dir() else output for source in sources}
    for source, each in outputs.items():
        _common.check_output(each, source)
    return outputs


def _optimize(args: argparse.Namespace, path: Path, graph: fw.Graph, output: Path | None) -> _Result:
    sources = {target: fw.emit(graph, target) for target in args.emit}
    written = [_write_source(args.emit_dir, path.stem, target, text) for target, text in sources.items()]
    if args.emit and not output:
        return None, written
    executor = "ray" if args.ray else None
    kernel = graph.superoptimize(args.backend, None, args.budget, verbose=True, seed=args.seed, executor=executor)
    if output:
        kernel.save(output)
        written.append(output)
    return kernel.report, written


def _show_all(jobs: Mapping[Path, Callable[[], _Result]], as_json: bool) -> None:
    """Among several graphs, a failure costs only its own."""
    failed = []
    for path, job in jobs.items():
        try:
            report, written = job()
        except (OSError, RuntimeError, ValueError) as error:
            if len(jobs) == 1:
                raise
            print(f"{path}: {error}", file=sys.stderr)
            failed.append(str(path))
            continue
        if as_json:
            files = list(map(str, written))
            _common.print_json({"graph": str(path), "report": report and report.to_dict(), "written": files})
        else:
            if report:
                print(f"{path}: {report}" if len(jobs) > 1 else report)
            print(*(f"wrote {each}\n" for each in written), sep="", end="", flush=True)
    if failed:
        raise RuntimeError(f"failed: {', '.join(failed)}")


def _write_source(folder: Path, stem: str, target: str, text: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    extension = next(each for start, each in _EXTENSIONS.items() if target.startswith(start))
    path = folder / f"{stem}.{target.replace(':', '-')}.{extension}"
    write_whole(path, text.encode())
    return path
