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

# For each back end: the suffixes of its source and its binaries, and the commands that can disassemble those.
_TOOLS = {
    "cpu": (".cpp", ".so", [["objdump", "--disassemble", "--demangle", "--no-show-raw-insn"]]),
    "cuda": (".cu", ".cubin", [["nvdisasm", "--print-code"], ["cuobjdump", "--dump-sass"]]),
}


def write_artifacts(kernel: fw.Kernel, folder: Path) -> list[str]:
    """Returns lines that say what was written, and what could not be."""
    folder.mkdir(parents=True, exist_ok=True)
    kernel.save(saved := folder / "kernel.fwk")
    (folder / "tile_program.txt").write_text("\n".join(each.tile_program for each in kernel.report.kernels))
    stored = json.loads(saved.read_bytes())["contents"]
    source_suffix, binary_suffix, commands = _TOOLS[kernel.report.backend]
    disassembler = _first_found(commands)
    for compiled in stored["kernels"]:
        source = compiled["source"]
        stem, text = folder / source["name"], source["prelude"] + source["body"]
        stem.with_suffix(source_suffix).write_text(text)
        if kernel.report.backend == "cuda":
            stem.with_suffix(".ptx").write_text(_core.ptx_of(text, stored["features"][0]))
        binary = stem.with_suffix(binary_suffix)
        binary.write_bytes(base64.b64decode(compiled["binary"]))
        if disassembler:
            with stem.with_suffix(".asm").open("wb") as listing:
                subprocess.run([*disassembler, binary.absolute()], stdout=listing, check=True)
    missing = f"no machine code was listed: {' or '.join(command[0] for command in commands)} is not on PATH"
    return [f"code is in {folder}", *([] if disassembler else [missing])]


def _first_found(commands: list[list[str]]) -> list[str] | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    for name, *options in commands:
        if program := shutil.which(name) or shutil.which(name, path=toolkit):
            return [program, *options]
    return None
