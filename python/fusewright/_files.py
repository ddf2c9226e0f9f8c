"""Writing files, and the texts of those that only the core reads and writes."""

from __future__ import annotations

import contextlib
import ctypes
import os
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


def read_as_file(text: str, read: Callable[[Path], None]) -> None:
    """Works with no temporary folder too."""
    with contextlib.ExitStack() as stack:
        try:
            file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fusewright-")), "text")
            file.write_text(text, encoding="utf-8")
        except OSError:
            # Some builds of Python, such as conda's, lack os.memfd_create. The flag is MFD_CLOEXEC.
            if (descriptor := ctypes.CDLL(None).memfd_create(b"fusewright", 1)) < 0:
                raise
            stack.callback(os.close, descriptor)
            (file := Path(f"/proc/self/fd/{descriptor}")).write_text(text, encoding="utf-8")
        read(file)


def text_written_by(write: Callable[[Path], None]) -> str:
    """Needs a temporary folder, since the core writes beside a file and then renames."""
    with tempfile.TemporaryDirectory(prefix="fusewright-") as folder:
        write(file := Path(folder, "text"))
        return file.read_text("utf-8")
