"""Runs clang-tidy on every C++ file of a build tree, but for those that passed before with the same text."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@functools.cache
def included_by(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    """The project's headers that `file` names."""
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    places = (folder / name for name in names for folder in (file.parent, *folders))
    return [place.resolve() for place in places if place.is_file()]


def fingerprint(source: Path, command: str, settings: bytes) -> str:
    """A hash of all that decides the findings. It is the same in every clone."""
    folders = tuple(Path(word[2:]) for word in shlex.split(command) if word.startswith("-I"))
    digest = hashlib.sha256(settings + command.replace(str(ROOT), "").encode())
    files = [source]
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
        files += [header for header in included_by(file, folders) if header not in files]
    return digest.hexdigest()


def is_ours(source: Path, build: Path) -> bool:
    return source.is_relative_to(ROOT) and not source.is_relative_to(build) and "site-packages" not in source.parts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("cache", type=Path, help="where passes are recorded")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    records = {
        source: args.cache / fingerprint(source, entry["command"], settings)
        for entry in json.loads((build / "compile_commands.json").read_text())
        if is_ours(source := Path(entry["file"]).resolve(), build)
    }
    stale = [source for source, record in records.items() if not record.exists()]

    def passes(source: Path) -> bool:
        # Compiler warnings are the compiler's to give.
        command = ["clang-tidy", "--quiet", "--extra-arg=-w", "-p", str(build), str(source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            records[source].touch()
        else:
            print(result.stdout or result.stderr, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(args.jobs) as pool:
        failures = list(pool.map(passes, stale)).count(False)
    print(f"clang-tidy: {len(records)} files, {len(records) - len(stale)} unchanged, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
