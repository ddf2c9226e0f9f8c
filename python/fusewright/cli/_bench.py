"""Time generated kernels against PyTorch's best, on a suite of programs."""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fusewright._units import duration
from fusewright.bench.timing import Counts
from fusewright.bench.worker import Worker, WorkerError

from . import _bench_models, _common

if TYPE_CHECKING:
    from fusewright.bench.machine import Machine
    from fusewright.bench.row import Row, Settings

_PEERS = ["eager", "compile", "max-autotune", "library"]
_DTYPES = ["float16", "bfloat16", "float32"]
# What a row may take beyond its searches, before it counts as hung.
_SPARE_SECONDS = 240
# The options that only some suites take.
_SUITES_OF = {
    "shrink": ["kernels", "e2e", "fused", "models"],
    **{option: ["decode"] for option in ("rows", "widen")},
    **{option: ["e2e"] for option in ("batch_size", "lora_rank", "warmup", "repeat")},
    **{option: ["models"] for option in ("freeze", "no_warm_start")},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = _common.names_from
    parser.add_argument("suite", nargs="?", default="decode", help="the suite's name (default decode)")
    parser.add_argument("--only", type=names(), metavar="ROW,...", help="run these rows")
    _common.add_backend(parser)
    parser.add_argument(
        "--dtype",
        type=names(_DTYPES),
        metavar="TYPE,...",
        help="ours runs in each type, the peers in the first (default float16 on a GPU, float32 on a CPU)",
    )
    parser.add_argument(
        "--peers",
        type=names([*_PEERS, "none"]),
        metavar="PEER,...",
        help=f"some of {', '.join(_PEERS)}, or none (default all, but no max-autotune on a CPU; none for kernels)",
    )
    parser.add_argument("--ablation", action="store_true", help="also run ours without the algebraic moves")
    _common.add_budget(parser, None, "15 on a GPU, 60 on a CPU")
    parser.add_argument(
        "--use-cache", action="store_true", help="read and fill your kernel cache; searches are not cold"
    )
    parser.add_argument(
        "--write", metavar="FOLDER", help="write each kernel's tile program, source, PTX and machine code"
    )
    parser.add_argument("--skip-search", action="store_const", const=0, dest="budget", help="the same as --budget 0")
    parser.add_argument("--checkpoint", metavar="FILE", help="save the searches there as they go, and resume from it")
    count: dict[str, Any] = {"type": _common.positive, "metavar": "N"}
    parser.add_argument("--shrink", **count, help="divide the sizes of kernels, e2e, fused or models by N")
    decode = parser.add_argument_group("the suite decode")
    decode.add_argument("--rows", **count, help="give every program N rows")
    decode.add_argument("--widen", **count, help="add N to every width")
    layers = parser.add_argument_group("the suite e2e")
    layers.add_argument("--batch-size", **count, help="(default 8)")
    layers.add_argument("--lora-rank", **count, help="(default 16)")
    layers.add_argument("--warmup", type=_natural, metavar="N", help="calls before the timing (default 16; 2 on a CPU)")
    layers.add_argument("--repeat", **count, help="timed calls (default 1000; 21 on a CPU)")
    models = parser.add_argument_group("the suite models")
    flag: dict[str, Any] = {"action": "store_true", "default": None}
    models.add_argument("--freeze", **flag, help="let ours treat the weights as constant")
    models.add_argument("--no-warm-start", **flag, help="do not start each model again in a new process")


def _natural(text: str) -> int:
    return 0 if text == "0" else _common.positive(text)


def _check_options(args: argparse.Namespace) -> None:
    for option, suites in _SUITES_OF.items():
        if getattr(args, option) is not None and args.suite not in suites:
            raise ValueError(f"--{option.replace('_', '-')} is only for the suite {' or '.join(suites)}")
    if args.suite == "models" and (args.ablation or args.write):
        raise ValueError("the suite models takes neither --ablation nor --write")


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    backend = _common.resolved_backend(args.backend)
    if not _common.optional_torch():
        raise ImportError("the benchmarks need PyTorch; install it with: pip install torch")
    if args.suite == "models":
        _bench_models.run(args, backend)
        return
    from fusewright.bench.machine import measure_machine
    from fusewright.bench.row import Row, measure_by_position, programs_of

    settings = _settings(args, backend)
    names = [program.name for program in programs_of(args.suite, settings)]
    programs = [(names.index(name), name) for name in _common.chosen_rows(args.suite, names, args.only)]
    spare = _SPARE_SECONDS * (8 if args.suite in ("large", "kernels", "e2e", "fused") else 1)
    limit = spare + 2 * settings.budget_seconds * len(settings.variants) + (args.repeat or 0) + (args.warmup or 0)
    printer = (_JsonLines if args.json else _Sheets if args.suite == "kernels" else _Table)(settings)
    rows = []
    with contextlib.closing(Worker()) as worker:
        machine = worker.call(measure_machine, backend, timeout_seconds=_SPARE_SECONDS)
        printer.begin(machine)
        for position, name in programs:
            try:
                row = worker.call(measure_by_position, args.suite, position, settings, machine, timeout_seconds=limit)
            except WorkerError as error:
                row = Row(name, failed={"row": str(error)})
            printer.row(row)
            rows.append(row)
    printer.end(_summary(rows, settings))
    if failed := [f"{row.name} ({', '.join(row.failed)})" for row in rows if row.failed]:
        raise RuntimeError(f"failed: {', '.join(failed)}")


def _settings(args: argparse.Namespace, backend: str) -> Settings:
    from fusewright.bench.row import Settings, Variant

    gpu = backend != "cpu"
    first, *others = args.dtype or ["float16" if gpu else "float32"]
    variants = [Variant("ours", first), *(Variant(f"ours {dtype}", dtype) for dtype in others)]
    if args.ablation:
        variants.append(Variant("ours no moves", first, algebraic_moves=False))
    usual = [] if args.suite == "kernels" else [peer for peer in _PEERS if gpu or peer != "max-autotune"]
    peers = [peer for peer in args.peers or usual if peer != "none"]
    if args.write:
        os.makedirs(args.write, exist_ok=True)
    budget = args.budget if args.budget is not None else 15 if gpu else 60
    warmup, repeat = (16, 1000) if gpu else (2, 21)
    counts = Counts(warmup if args.warmup is None else args.warmup, args.repeat or repeat)
    sizes = ("shrink", "batch_size", "lora_rank", "rows", "widen")
    return Settings(
        variants,
        peers,
        budget,
        cold=not args.use_cache,
        artifacts=args.write,
        checkpoint=args.checkpoint,
        counts=counts if args.suite == "e2e" else None,
        **{name: size for name in sizes if (size := getattr(args, name))},
    )


def _summary(rows: Sequence[Row], settings: Settings) -> dict[str, dict[str, float]]:
    """For each variant of ours, its speed-ups over the best peer, on the rows where both ran."""
    speedups = {v.name: [row.speedup[v.name] for row in rows if v.name in row.speedup] for v in settings.variants}
    return {
        name: {"geometric_mean": statistics.geometric_mean(values), "worst": min(values), "rows": len(values)}
        for name, values in speedups.items()
        if values
    }


class _JsonLines:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def begin(self, machine: Machine) -> None:
        _common.print_json({"kind": "setup", "version": 1, **asdict(machine), **asdict(self._settings)})

    def row(self, row: Row) -> None:
        _common.print_json({"kind": "row", **asdict(row)})

    def end(self, summary: dict[str, dict[str, float]]) -> None:
        _common.print_json({"kind": "summary", "speedup": summary})


class _Table:
    """Columns have fixed widths, so that each row can be printed when it is ready."""

    def __init__(self, settings: Settings) -> None:
        self._dtype = settings.variants[0].dtype
        self._contenders = [*settings.peers, *(variant.name for variant in settings.variants)]
        self._titles = ["MB", "floor", *self._contenders, "speed-up"]

    def begin(self, machine: Machine) -> None:
        _print_setup(machine, self._dtype)
        print("Times are in microseconds; the speed-up is the best peer's time over ours.\n")
        self._line("program", self._titles)

    def row(self, row: Row) -> None:
        times = [row.floor_seconds, *map(row.seconds.get, self._contenders)]
        cells = [f"{row.bytes / 1e6:.1f}" if row.bytes else "-", *(f"{t * 1e6:.1f}" if t else "-" for t in times)]
        self._line(row.name, [*cells, f"{row.speedup['ours']:.2f}x" if "ours" in row.speedup else "-"])
        notes = [f"{name}: {_search_note(search)}" for name, search in row.searches.items()]
        if row.error:
            notes.append("error: " + ", ".join(f"{name} {error:.1e}" for name, error in row.error.items()))
        if spellings := [f"{name} {t * 1e6:.1f}" for name, t in row.seconds.items() if name not in self._titles]:
            notes.append(f"library: {'; '.join(spellings)}")
        _print_notes(row, notes)

    def end(self, summary: dict[str, dict[str, float]]) -> None:
        print()
        for name, each in summary.items():
            print(
                f"{name}: geometric mean {each['geometric_mean']:.2f}x, worst {each['worst']:.2f}x, rows {each['rows']}"
            )

    def _line(self, name: str, cells: Sequence[str]) -> None:
        padded = (cell.rjust(max(len(title), 8)) for cell, title in zip(cells, self._titles, strict=True))
        print(name.ljust(22), *padded, sep="  ", flush=True)


class _Sheets:
    """A block of figures for each kernel."""

    def __init__(self, settings: Settings) -> None:
        self._dtype = settings.variants[0].dtype

    def begin(self, machine: Machine) -> None:
        _print_setup(machine, self._dtype)

    def row(self, row: Row) -> None:
        print(f"\n{row.name}")
        figures = {"problem size": row.problem, "data moved": f"{row.bytes / 1e6:,.2f} MB"} if row.bytes else {}
        if (seconds := row.seconds.get("ours")) and row.floor_seconds:
            figures["time"] = f"{duration(seconds)} ({1 / seconds:,.2f} iterations a second)"
            figures["bandwidth"] = f"{row.bytes / seconds / 1e9:,.1f} GB/s"
            figures["floor"] = f"{duration(row.floor_seconds)}; {row.floor_seconds / seconds:.0%} of its speed"
            figures["error"] = f"{row.error['ours']:.1e}"
        figures |= {name: duration(t) for name, t in row.seconds.items() if name not in ("ours", "library")}
        _print_notes(row, [f"{title:12}  {text}" for title, text in figures.items()])

    def end(self, summary: dict[str, dict[str, float]]) -> None:
        print("\nThe error is relative L2 against float64.")


def _print_setup(machine: Machine, dtype: str) -> None:
    print(f"{machine.device}, PyTorch {machine.torch_version}, {dtype}; generated kernels only")
    print(
        f"The floor is modelled from {machine.bytes_per_second / 1e9:,.0f} GB/s and {machine.flops / 1e9:,.0f} "
        f"GFLOP/s, measured now. An empty call takes {duration(machine.empty_call_seconds)} of host time."
    )


def _print_notes(row: Row, notes: Sequence[str]) -> None:
    for note in [*notes, *row.artifacts, *(f"{name} FAILED: {reason}" for name, reason in row.failed.items())]:
        print(f"    {note}", flush=True)


def _search_note(search: dict[str, Any]) -> str:
    ending = "from the cache" if search["from_cache"] else search["stop_reason"]
    parts = [
        f"kernels {search['kernels']}",
        f"search {search['search_seconds']:.2f} s of {search['total_seconds']:.1f} s ({ending})",
        f"peak +{search['peak_host_bytes'] / 1e6:.0f} MB",
        *(f"{key} {duration(time)}" for key in ("warm", "host") if (time := search[f"{key}_seconds"])),
    ]
    return f"{', '.join(parts)}; moves: {_common.derivation(search['derivation'])}"
