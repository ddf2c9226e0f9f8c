"""Answers requests to Triton, in a process of its own. triton_workers.cpp starts it, and has the protocol."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import select
import shutil
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

FOLDER = Path(__file__).parent
OLDEST = (3, 6)
IDLE_SECONDS = 20


class UnavailableError(Exception):
    """Its message is all that the user needs."""


def identify() -> list[bytes]:
    """Triton's version, and what changes when it is replaced. Importing it would take ten times as long."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        raise UnavailableError(f"{sys.executable} has no Triton; install it with: pip install 'fusewright[triton]'")
    found = re.search(r"""__version__ = ['"]((\d+)\.(\d+).*)['"]""", Path(spec.origin).read_text())
    if found and (int(found[2]), int(found[3])) < OLDEST:
        raise UnavailableError(
            f"{sys.executable} has Triton {found[1]}, and {OLDEST[0]}.{OLDEST[1]} or later is needed"
        )
    return [f"Triton {found[1] if found else ''}".encode(), os.fsencode(spec.origin)]


@functools.lru_cache(maxsize=64)
def imported(name: bytes, source: bytes) -> tuple[Any, dict[str, Any]]:
    """A kernel and its launch. Triton reads a function's source from its file."""
    path = FOLDER / f"kernels_{hashlib.sha256(source).hexdigest()}.py"
    path.write_bytes(source)
    names: dict[str, Any] = {"__name__": path.stem}
    exec(compile(source, path, "exec", dont_inherit=True), names)
    return names[name.decode()], names[f"launch_{name.decode()}"]


def size_of(dtype: Any, elements: int) -> int:
    return int(elements * dtype.primitive_bitwidth // 8)


def has_operand_race(ttgir: str) -> bool:
    """Whether a copy may fill a buffer that a warp-group product still reads: one of a ring that has none to spare."""
    rings: dict[str, str] = {}
    last_slots: dict[str, str] = {}
    full: set[str] = set()
    being_read: set[str] = set()
    for result, operation, rest in re.findall(r"(%[\w.]+)(?::\d+)? = ttn?g\.(\w+)(.*)", ttgir):
        operands = re.findall(r"%[\w.-]+", rest)
        touched = {rings[each] for each in operands if each in rings}
        rings.pop(result, None)
        if operation == "local_alloc" and (slots := re.match(r" : \(\) -> !ttg.memdesc<(\d+)x", rest)):
            rings[result], last_slots[result] = result, f"%c{int(slots[1]) - 1}_i32"
        elif operation.startswith("memdesc_") and touched:
            rings[result] = touched.pop()
            if last_slots[rings[result]] in operands:
                full.add(rings[result])
        elif operation == "warp_group_dot" and "isAsync = true" in rest:
            being_read |= touched
        elif operation == "warp_group_dot_wait" and "pendings = 0 " in rest:
            being_read.clear()
        elif operation == "async_copy_global_to_local" and touched & being_read & full:
            return True
    return False


def build(name: bytes, source: bytes, architecture: str) -> Any:
    """Compiles as Triton's own tools do ahead of time, which needs no card."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel, launch = imported(name, source)
    if architecture.startswith("gfx"):
        target = GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)
        options = launch["options"]
    else:
        target = GPUTarget("cuda", int(architecture.strip("sm_a")), 32)
        options = {**launch["options"], "enable_reflect_ftz": False}
    signature, hints = {}, {}
    for position, (dtype, elements, _) in enumerate(launch["buffers"]):
        signature[kernel.arg_names[position]] = f"*{dtype.mangle()}"
        hints[position,] = [["tt.divisibility", 16]]
        if target.backend == "hip" and size_of(dtype, elements) < 2**31:
            hints[position,].append(["tt.pointer_range", 32])
    compiled = triton.compile(ASTSource(kernel, signature, attrs=hints), target, options)
    scratch = sum(getattr(compiled.metadata, f"{use}_scratch_size", 0) for use in ("global", "profile"))
    if scratch or compiled.metadata.num_warps != options["num_warps"]:
        raise UnavailableError("this kernel would need Triton's own launcher; turn off Triton's instrumentation")
    if has_operand_race(compiled.asm["ttgir"]):
        raise UnavailableError("Triton would overwrite an operand of a matrix instruction that is still running")
    return compiled


def compile_kernel(name: bytes, source: bytes, architecture: bytes) -> list[bytes]:
    """The binary, and the shared memory that a block needs."""
    compiled = build(name, source, architecture.decode())
    return [compiled.asm["hsaco" if "hsaco" in compiled.asm else "cubin"], b"%d" % compiled.metadata.shared]


def measure(name: bytes, source: bytes) -> list[bytes]:
    """The bytes of each buffer."""
    return [b"%d" % size_of(dtype, elements) for dtype, elements, _ in imported(name, source)[1]["buffers"]]


def interpret(name: bytes, source: bytes, *contents: bytes) -> list[bytes]:
    """The new contents of each buffer, or nothing for one that is only read."""
    import triton_interpreter

    return triton_interpreter.run(*imported(name, source), contents)


REQUESTS: dict[bytes, Callable[..., list[bytes]]] = {
    b"identify": identify,
    b"compile": compile_kernel,
    b"measure": measure,
    b"interpret": interpret,
}


def explanation(error: BaseException) -> str:
    if isinstance(error, UnavailableError):
        return str(error)
    while error.__cause__ is not None:  # The outer ones only quote the calling functions.
        error = error.__cause__
    return f"{type(error).__name__}: {str(error)[-2000:]}"


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    def read_number() -> int:
        return int(struct.unpack("Q", requests.read(8))[0])

    while select.select([requests], [], [], IDLE_SECONDS)[0]:
        kind, *arguments = [requests.read(read_number()) for _ in range(read_number())]
        try:
            reply = [b"", *REQUESTS[kind](*arguments)]
        except Exception as error:
            reply = [explanation(error).encode(errors="replace")]
        replies.write(struct.pack("Q", len(reply)))
        for part in reply:
            replies.writelines([struct.pack("Q", len(part)), part])
        replies.flush()


if __name__ == "__main__":
    # Triton reads these when it is imported. Its cache would keep every candidate of every search.
    os.environ["TRITON_INTERPRET"] = sys.argv[1]
    os.environ.setdefault("TRITON_CACHE_DIR", str(FOLDER / "cache"))
    # The connection closes when Fusewright's process ends.
    with contextlib.suppress(struct.error, ConnectionError):
        serve(os.fdopen(0, "rb"), os.fdopen(os.dup(0), "wb"))
    shutil.rmtree(FOLDER, ignore_errors=True)
    os._exit(0)
