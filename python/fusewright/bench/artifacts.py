"""Writes a kernel's code at each level, for people to read."""

from __future__ import annotations

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import fusewright as fw
from fusewright import _core

_SOURCE_SUFFIXES = {"cpu": ".cpp", "cuda": ".cu", "hip": ".hip", "maca": ".maca", "triton": ".py"}
# By an ELF file's machine: the suffix of such a binary, and the commands that can disassemble it.
_NVIDIA, _AMD = 190, 224
_GPU_TOOLS = {
    _NVIDIA: (".cubin", [["nvdisasm", "--print-code"], ["cuobjdump", "--dump-sass"]]),
    _AMD: (".hsaco", [[name, "--disassemble"] for name in ("llvm-objdump", "llvm-objdump-19")]),
}
_HOST_TOOLS = (".so", [["objdump", "--disassemble", "--demangle", "--no-show-raw-insn"]])


def write_artifacts(kernel: fw.Kernel, folder: Path) -> list[str]:
    """Returns lines that say what was written, and what could not be."""
    folder.mkdir(parents=True, exist_ok=True)
    kernel.save(saved := folder / "kernel.fwk")
    (folder / "tile_program.txt").write_text("\n".join(each.tile_program for each in kernel.report.kernels))
    stored = json.loads(saved.read_bytes())["contents"]
    backend, notes = kernel.report.backend, [f"code is in {folder}"]
    for compiled in stored["kernels"]:
        source = compiled["source"]
        stem, text = folder / source["name"], source["prelude"] + source["body"]
        stem.with_suffix(_SOURCE_SUFFIXES[backend]).write_text(text)
        if backend == "cuda":
            stem.with_suffix(".ptx").write_text(_core.ptx_of(text, stored["features"][0]))
        if why := _write_binary(base64.b64decode(compiled["binary"]), stem, backend):
            notes.append(f"no machine code was listed: {why}")
    return list(dict.fromkeys(notes))


def _write_binary(code: bytes, stem: Path, backend: str) -> str | None:
    """Returns why it could not be disassembled too."""
    machine = int.from_bytes(code[18:20], "little") if code.startswith(b"\x7fELF") else 0
    suffix, commands = _HOST_TOOLS if backend == "cpu" else _GPU_TOOLS.get(machine, (".bin", []))
    (binary := stem.with_suffix(suffix)).write_bytes(code)
    if not commands:
        return f"no disassembler is known for this binary of {backend}"
    if (command := _first_found(commands)) is None:
        return f"{' or '.join(command[0] for command in commands)} is not on PATH"
    done = subprocess.run([*command, binary.absolute()], capture_output=True, check=False)
    if done.returncode != 0:
        return f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[:200]}"
    stem.with_suffix(".asm").write_bytes(done.stdout)
    return None


def _first_found(commands: list[list[str]]) -> list[str] | None:
    cuda, rocm = os.environ.get("CUDA_HOME", "/usr/local/cuda"), os.environ.get("ROCM_PATH", "/opt/rocm")
    toolkits = os.pathsep.join((f"{cuda}/bin", f"{rocm}/llvm/bin"))
    for name, *options in commands:
        if program := shutil.which(name) or shutil.which(name, path=toolkits):
            return [program, *options]
    return None
