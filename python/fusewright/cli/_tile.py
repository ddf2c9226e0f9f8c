"""Rank the tilings of a GEMM on a modelled chip."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from fusewright import tiling
from fusewright._files import write_whole
from fusewright._units import scaled

from . import _common, _model, _plots

_TILERS = {
    "best": tiling.BatchGemmBase,
    "local": tiling.BatchGemmLocal,
    "shared": tiling.BatchGemmShared,
    "tpu": tiling.BatchGemmTpu,
    "gpu": tiling.BatchGemmGPU,
    "cim": tiling.BatchGemmCim,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, meaning in (("m", "rows of the input"), ("n", "columns of the weight"), ("k", "the reduced extent")):
        parser.add_argument(name, type=_common.positive, metavar=name.upper(), help=meaning)
    _model.add_chip_arguments(parser, "draw the roofline, or with --sweep, latency and energy")
    parser.add_argument("--batch", type=_common.positive, default=1, help="independent products (default 1)")
    parser.add_argument("--dtype", default="fp16", help="fp32, tf32, fp16 (default), bf16, fp8, int8 or fp4")
    parser.add_argument("--quant", default="No_Quant", help="No_Quant (default), Wf8t_Af8t, Wf4g_Af8t or Wf4g_Af8k")
    parser.add_argument("--group-size", type=_common.positive, default=32, help="weights for each scale (default 32)")
    parser.add_argument("--bias", action="store_true", help="add a bias")
    parser.add_argument("--tiler", choices=_TILERS, default="best", help="best ranks all that suit the chip (default)")
    parser.add_argument("--top", type=_common.positive, default=10, help="how many tilings to list (default 10)")


def run(args: argparse.Namespace) -> None:
    attr = {"quant_type": args.quant, "has_bias": args.bias, "quant_group_size": args.group_size}
    workload = tiling.gemm_workload(args.m, args.n, args.k, args.dtype, args.batch, **attr)
    subject = (
        f"{args.batch} x " * (args.batch > 1) + f"[{args.m}, {args.k}] @ [{args.k}, {args.n}], {workload.dtype.value}"
    )
    subject += f", {args.quant}" * (args.quant != "No_Quant") + ", bias" * args.bias

    def figures(chip: tiling.Chip) -> dict[str, Any]:
        [best] = _TILERS[args.tiler](chip, workload).split(1)
        shared = {"latency_seconds": best.sol_cost, "matrix_utilization": best.utilization}
        return shared | {"energy_joules": best.energy_joules, "limit": best.limit, "best": best.to_dict()}

    if args.sweep:
        _model.run_sweep(args, subject, figures)
        return
    chip = _model.chip_of(args)
    shapes = _TILERS[args.tiler](chip, workload).split(max(args.top, 100))
    title = f"{subject} on {chip.title}"
    if args.plot:
        write_whole(args.plot, _plots.roofline(title, _model.caveat(chip), chip, shapes).encode())
    if args.json:
        about = {"modelled": True, "chip": chip.name, "checked": chip.checked}
        gemm = {"m": args.m, "n": args.n, "k": args.k, "batch": args.batch, "dtype": workload.dtype.value, **attr}
        _common.print_json(about | {"workload": gemm, "candidates": [shape.to_dict() for shape in shapes[: args.top]]})
        return
    print(f"{title}\n{_model.caveat(chip)}\n")
    _print_ranking(shapes[: args.top])
    print()
    _print_best(chip, shapes[0])
    if args.plot:
        print(f"\nwrote {args.plot}")


def _print_ranking(shapes: Sequence[tiling.BatchGemmGridShape]) -> None:
    def level(counts: Sequence[int]) -> str:
        return "x".join(str(counts[axis]) for axis in (1, 0, 2, 3))

    header = ("#", "tiler", "grid MNBK", "block MNBK", "tile MNK", "order", "latency", "of peak", "L3", "FLOP/B")
    rows = [(*header, "energy", "limit")]
    for rank, s in enumerate(shapes, 1):
        tile, order = f"{s.tile_m}x{s.tile_n}x{s.k_tile}", "column" if s.column_major else "row"
        tiling_cells = (str(rank), s.tiler, level(s.grid_dims), level(s.block_dims), tile, order)
        costs = (
            scaled(s.sol_cost, "s"),
            f"{s.utilization:.1%}",
            scaled(s.mem_access_total_l3, "B"),
            f"{s.imax_l3:.4g}",
        )
        rows.append((*tiling_cells, *costs, scaled(s.energy_joules, "J"), s.limit))
    _common.print_table(rows)


def _print_best(chip: tiling.Chip, best: tiling.BatchGemmGridShape) -> None:
    def listed(unit: str, values: dict[str, float]) -> str:
        return ", ".join(f"{name} {scaled(value, unit)}" for name, value in values.items() if value)

    rates = {"modelled": best.flops / best.sol_cost, "attainable": best.attainable_flops, "peak": best.peak_flops}
    traffic = {"L3": best.mem_access_total_l3, "L2": best.mem_access_total_l2, "L1": best.mem_access_total_l1}
    buffers = listed("B", {"L2": best.mem_access_l2_per_sip, "L1": best.mem_access_l1_per_sip})
    print("The best tiling:")
    _common.print_table(
        [
            (
                "  rate",
                f"{listed('FLOP/s', rates)}; ridge at {best.peak_flops / chip.memory_bytes_per_second:.4g} FLOP/B",
            ),
            ("  traffic", listed("B", traffic)),
            ("  buffers", f"{buffers}; {best.stages} stages"),
            ("  L1 demand", f"{best.l1_bw_required:.4g} B/cycle"),
            ("  waves", str(best.waves)),
            ("  each alone", listed("s", dict(sorted(best.seconds.items(), key=lambda item: -item[1])))),
        ]
    )
