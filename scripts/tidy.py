"""Runs clang-tidy on every C++ file of a build tree, but for those that passed before with the same text.

Files are first tried in batches, joined into one text. A batch that fails for any reason is split, and only the
findings of single files count.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from batches import INCLUDE, ROOT, batches_of, headers_of

INCLUDE_LINE = re.compile(r"^#include .*$", re.MULTILINE)


def fingerprint(source: Path, command: str, settings: bytes) -> str:
    """A hash of all that decides the findings. It is the same in every clone."""
    folders = tuple(Path(word[2:]) for word in shlex.split(command) if word.startswith("-I"))
    digest = hashlib.sha256(settings + command.replace(str(ROOT), "").encode())
    for file in (source, *headers_of(source, folders)):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def is_ours(source: Path, build: Path) -> bool:
    return source.is_relative_to(ROOT) and not source.is_relative_to(build) and "site-packages" not in source.parts


def sources_of(compiled: Path) -> list[Path]:
    """The file itself, or those that CMake has batched in it."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in INCLUDE.findall(compiled.read_text())]


def options_of(command: str) -> tuple[str, ...]:
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return tuple(word for word in words if word.startswith(("-I", "-isystem", "-D", "-std=")))


def joined(sources: list[Path]) -> str:
    """One main file, since some checks look nowhere else. An earlier file's includes are not repeated."""
    included: set[str] = set()
    parts = []
    for source in sources:
        text = source.read_text()
        parts.append(INCLUDE_LINE.sub(lambda line: "" if line[0] in included else line[0], text))
        included.update(INCLUDE_LINE.findall(text))
    return "".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("cache", type=Path, help="where passes are recorded")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    commands = {
        source: entry["command"]
        for entry in json.loads((build / "compile_commands.json").read_text())
        for source in sources_of(Path(entry["file"]).resolve())
        if is_ours(source, build)
    }
    records = {
        source: args.cache / fingerprint(source, shlex.join(options_of(command)), settings)
        for source, command in commands.items()
    }
    stale = [source for source, record in records.items() if not record.exists()]
    by_options: dict[tuple[str, ...], list[Path]] = {}
    for source in stale:
        by_options.setdefault(options_of(commands[source]), []).append(source)

    def failures_of(sources: list[Path]) -> int:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build) as file:
            # Compiler warnings are the compiler's to give.
            command = ["clang-tidy", "--quiet", "--extra-arg=-w", f"--config-file={ROOT / '.clang-tidy'}"]
            if len(sources) > 1:
                file.write(joined(sources))
                file.flush()
            command += [file.name if len(sources) > 1 else str(sources[0]), "--", f"-iquote{sources[0].parent}"]
            command += options_of(commands[sources[0]])
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            for source in sources:
                records[source].touch()
            return 0
        if len(sources) > 1:
            print(f"clang-tidy: splitting a batch of {len(sources)}:", result.stdout.partition("\n")[0], flush=True)
            return failures_of(sources[::2]) + failures_of(sources[1::2])
        print(result.stdout or result.stderr, end="", flush=True)
        return 1

    with ThreadPoolExecutor(args.jobs) as pool:
        batches = [batch for sources in by_options.values() for batch in batches_of(sources)]
        failures = sum(pool.map(failures_of, sorted(batches, key=len, reverse=True)))
    print(f"clang-tidy: {len(records)} files, {len(records) - len(stale)} unchanged, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
