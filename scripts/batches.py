"""Groups C++ files that can be read as one, since most of a file's time goes on its headers.

As a program, it prints a line for each group of the files that it is given.
"""

import functools
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

MOST_FILES = 24
ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# A name that a file defines at the left margin, roughly.
DEFINED = re.compile(
    r"^(?:struct|class|enum class|using(?! namespace)) (\w+)\b(?!::)"
    r"|^(?!TEST|namespace|using)[\w:\[][\w:<>,*&()\[\] ]*? [*&]?(\w+)(?:\(| =|\{|;)",
    re.MULTILINE,
)
# These reach into the files after their own.
CONTAGIOUS = re.compile(r"^#define (\w+)\b(?!.*^#undef \1)|^using namespace (?!nb::literals)", re.MULTILINE | re.DOTALL)


@functools.cache
def included_by(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    places = (folder / name for name in INCLUDE.findall(file.read_text()) for folder in (file.parent, *folders))
    return [place.resolve() for place in places if place.is_file()]


def headers_of(source: Path, folders: tuple[Path, ...]) -> list[Path]:
    """The project's headers that `source` reaches."""
    files = [source]
    for file in files:
        files += [header for header in included_by(file, folders) if header not in files]
    return files[1:]


@functools.cache
def names_in(file: Path) -> frozenset[str]:
    return frozenset(kind or other for kind, other in DEFINED.findall(file.read_text()))


@dataclass
class Batch:
    files: list[Path]
    # The names that its files define, those that their headers declare, and those of the first that are in no header
    # of their own file.
    defined: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    private: set[str] = field(default_factory=set)

    @staticmethod
    def of(source: Path) -> "Batch":
        headers = headers_of(source, (ROOT / "include", ROOT / "src", ROOT / "tests"))
        declared = {name for header in headers for name in names_in(header)}
        return Batch([source], set(names_in(source)), declared, set(names_in(source) - declared))

    def clashes_with(self, other: "Batch") -> bool:
        return bool(self.defined & other.defined or self.private & other.declared or self.declared & other.private)

    def add(self, other: "Batch") -> None:
        self.files += other.files
        self.defined |= other.defined
        self.declared |= other.declared
        self.private |= other.private


def batches_of(sources: Iterable[Path]) -> list[list[Path]]:
    """In a batch, no file seems to define a name that means something else to another.

    A batch keeps to one folder, so that a new file leaves the other folders' batches in the compiler's cache.
    """
    alone: list[list[Path]] = []
    batches: list[Batch] = []
    for source in sorted(sources):
        if CONTAGIOUS.search(source.read_text()):
            alone.append([source])
            continue
        single = Batch.of(source)
        roomy = (each for each in batches if each.files[0].parent == source.parent and len(each.files) < MOST_FILES)
        batch = next((each for each in roomy if not each.clashes_with(single)), None)
        if batch is None:
            batches.append(single)
        else:
            batch.add(single)
    return [batch.files for batch in batches] + alone


if __name__ == "__main__":
    for files in batches_of(map(Path, sys.argv[1:])):
        print("|".join(map(str, files)))
