"""Writing files, and the texts of those that only the core writes."""

from __future__ import annotations

import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """The file appears whole or not at all. A link is followed, and a device or a pipe is not replaced."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = path.resolve()
    partial = target.with_name(f".fusewright-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            file.write(data)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def text_written_by(write: Callable[[Path], None]) -> str:
    """Needs a temporary folder, since the core writes beside a file and then renames."""
    with tempfile.TemporaryDirectory(prefix="fusewright-") as folder:
        write(file := Path(folder, "text"))
        return file.read_text("utf-8")
