"""List the compiled programs in the disk cache, or prune it."""

from __future__ import annotations

import argparse
import json
import time
from typing import Any

import fusewright as fw
from fusewright import _core

from . import _common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "prune"), default="list", help="(default list)")
    parser.add_argument(
        "--keep",
        type=_megabytes,
        metavar="MB",
        help="what prune leaves (default: the limit)",
    )


def _megabytes(text: str) -> int:
    try:
        if 0 <= float(text) <= 1e9:
            return round(float(text) * 1e6)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of megabytes, from 0 to 10^9")


def run(args: argparse.Namespace) -> None:
    folder, limit = fw.cache_directory(), _core.cache_limit_bytes()
    if args.action == "list" and args.keep is not None:
        raise ValueError("--keep is for prune; write fusewright cache prune --keep MB")
    keep = limit if args.keep is None else args.keep
    removed = _core.prune_cache(folder, keep) if args.action == "prune" else []
    entries = _core.cache_entries(folder)
    total, freed = sum(entry.bytes for entry in entries), sum(entry.bytes for entry in removed)
    programs = [_described(e) for e in entries if args.action == "list" and e.path.parent.name == "kernels"]

    if args.json:
        result = {"folder": str(folder), "limit_bytes": limit, "bytes": total, "entries": len(entries)}
        details = {"programs": programs} if args.action == "list" else {"removed": len(removed), "freed_bytes": freed}
        _common.print_json(result | details)
    else:
        if programs:
            _common.print_table([("last used", "MB", "device", "search", "inputs"), *map(_row, programs)])
        if args.action == "prune":
            print(f"removed {len(removed)} entries, of {freed / 1e6:.1f} MB")
        print(f"{folder}: {len(entries)} entries, {total / 1e6:.1f} of at most {limit / 1e6:.0f} MB")
    if args.action == "prune" and total > keep and not removed:
        raise OSError(f"nothing in {folder} could be removed; is it read-only?")


def _described(entry: _core.CacheEntry) -> dict[str, Any]:
    """An entry is two lines of its own, and then a saved kernel."""
    found = {"name": entry.path.name, "bytes": entry.bytes, "used": entry.used}
    try:
        contents = json.loads(entry.path.read_bytes().split(b"\n", 2)[2])["contents"]
        inputs = [
            f"{each['dtype']}[{', '.join(str(e['name'] if isinstance(e, dict) else e) for e in each['shape'])}]"
            for each in contents["inputs"]
        ]
        report = contents["report"]
        return found | {"device": str(report["device"]), "stop_reason": str(report["stop_reason"]), "inputs": inputs}
    except (LookupError, OSError, RecursionError, TypeError, ValueError):
        return found | {"device": "", "stop_reason": "damaged", "inputs": []}


def _row(program: dict[str, Any]) -> tuple[str, ...]:
    inputs = program["inputs"]
    return (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(program["used"])),
        f"{program['bytes'] / 1e6:.2f}",
        program["device"],
        program["stop_reason"],
        " ".join(inputs[:3]) + (f" and {len(inputs) - 3} more" if len(inputs) > 3 else ""),
    )
