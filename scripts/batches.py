"""Groups C++ files that can be read as one, since most of a file's time goes on its headers.

As a program, it prints a line for each group of the files that it is given.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

MOST_FILES = 14
# A name that a file defines at the left margin, roughly.
DEFINED = re.compile(
    r"^(?:struct|class|enum class|using) (\w+)|^(?!TEST|namespace)[\w:\[][\w:<>,*&()\[\] ]*? [*&]?(\w+)(?:\(| =|\{|;)",
    re.MULTILINE,
)
# These reach into the files after their own.
CONTAGIOUS = re.compile(r"^(?:#define|#if|using namespace)", re.MULTILINE)


def batches_of(sources: Iterable[Path]) -> list[list[Path]]:
    """In a batch, no file seems to define a name that another defines.

    A batch keeps to one folder, so that a new file leaves the other folders' batches in the compiler's cache.
    """
    alone: list[list[Path]] = []
    batches: list[tuple[set[str], list[Path]]] = []
    for source in sorted(sources):
        text = source.read_text()
        if CONTAGIOUS.search(text):
            alone.append([source])
            continue
        names = {kind or other for kind, other in DEFINED.findall(text)}
        roomy = (each for each in batches if each[1][0].parent == source.parent and len(each[1]) < MOST_FILES)
        batch = next((each for each in roomy if not each[0] & names), None)
        if batch is None:
            batches.append((names, [source]))
        else:
            batch[0].update(names)
            batch[1].append(source)
    return [files for _, files in batches] + alone


if __name__ == "__main__":
    for files in batches_of(map(Path, sys.argv[1:])):
        print("|".join(map(str, files)))
