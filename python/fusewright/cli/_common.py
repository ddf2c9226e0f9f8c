"""Options and formatting that the commands share."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import fusewright as fw


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", help="such as cpu or cuda, or auto: the GPU if any (default)")


def add_budget(parser: argparse.ArgumentParser, default: float | None, shown_default: str = "%(default)s") -> None:
    text = f"for a search, with compiling and tuning; 0 takes the cost model's first choice (default {shown_default})"
    parser.add_argument("--budget", type=_seconds, default=default, metavar="SECONDS", help=text)


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="the seed of the search (default 0)")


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


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def check_output(output: Path, source: Path) -> None:
    """Refuses before a search what would fail, or lose its input, after it."""
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: -o takes the name of a file in a folder that exists")
    if output.exists() and source.exists() and output.samefile(source):
        raise ValueError(f"{output} is the input itself; give -o another name")


def chosen_rows(suite: str, names: Sequence[str], only: Sequence[str] | None) -> Sequence[str]:
    for name in only or ():
        if name not in names:
            raise ValueError(f"the suite {suite} has no row {name!r}; choose from {', '.join(names)}")
    return only or names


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


def derivation(moves: Sequence[str]) -> str:
    return ", ".join(moves) or "none: the program as written"
