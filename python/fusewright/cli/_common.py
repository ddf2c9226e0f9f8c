"""Options and formatting that the commands share."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import fusewright as fw


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", help="such as cpu or cuda, or auto: the GPU if any (default)")


def add_budget(parser: argparse.ArgumentParser, default: float | None, shown_default: str = "%(default)s") -> None:
    text = f"time for a search, with compiling and tuning; 0 takes the model's first choice (default {shown_default})"
    parser.add_argument("--budget", type=_seconds, default=default, metavar="SECONDS", help=text)


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 0 or more")


def names_from(choices: Sequence[str] | None = None) -> Callable[[str], list[str]]:
    """An argument type: names with commas between them."""

    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        for name in names:
            if choices and name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def resolved_backend(name: str) -> str:
    """The back end that a name stands for. Raises, with what is missing, unless it can run here."""
    info = fw.get_backend_info(fw.get_default_backend() if name == "auto" else name)
    if not info["available"]:
        raise RuntimeError(f"the back end {info['name']!r} cannot run here: {info['detail']}")
    return str(info["name"])


def optional_torch() -> ModuleType | None:
    try:
        import torch
    except (ImportError, OSError):
        return None
    return torch


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.1f} s"


def derivation(moves: Sequence[str]) -> str:
    return ", ".join(moves) or "none: the program as written"
