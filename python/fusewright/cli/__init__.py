"""The `fusewright` command. Results go to standard output, and progress and errors to standard error."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import fusewright as fw

from . import _bench, _cache, _chips, _demo, _doctor, _explain, _optimize, _simulate, _tile

__all__ = ["main"]

# Each module's docstring is its line of help.
_COMMANDS = {
    "demo": _demo,
    "optimize": _optimize,
    "explain": _explain,
    "bench": _bench,
    "tile": _tile,
    "simulate": _simulate,
    "chips": _chips,
    "cache": _cache,
    "doctor": _doctor,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fusewright", description="A superoptimizer for tensor programs.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"fusewright {fw.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON, for programs")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Wrong usage exits with status 2."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name in a user's file may be beyond the locale.
    try:
        _COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(f"fusewright {args.command}: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # Python flushes again as it exits, and would report the closed pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ImportError, MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"fusewright {args.command}: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return 1
    return 0
