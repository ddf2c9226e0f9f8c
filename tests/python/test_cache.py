"""The disk cache: its limit, its command, and its faults."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright.cli import main

SCALE = """
import numpy as np, fusewright as fw
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input(5, dtype=fw.float32) * 3)
assert graph.superoptimize(backend="cpu", max_search_time=0)(np.ones(5, np.float32)).tolist() == [3] * 5
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    return tmp_path


def scale():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(5, dtype=fw.float32) * 3)
    kernel = graph.superoptimize(backend="cpu", max_search_time=0)
    assert kernel(np.ones(5, np.float32)).tolist() == [3] * 5
    return kernel


def command(capsys, *words):
    assert main(["cache", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def old_file(path, size, age=10_000):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"x" * size)
    os.utime(path, (path.stat().st_mtime - age,) * 2)
    return path


def test_the_least_recently_used_go_first_and_other_files_stay(folder, monkeypatch, capsys):
    older, newer = (old_file(folder / "kernels" / (c * 64), 600_000, age) for c, age in [("a", 9000), ("b", 8000)])
    killed = old_file(folder / "kernels/.partial-1", 10)
    others = [old_file(folder / name, 10) for name in ("kernels/notes.txt", "mine/" + "c" * 64)]
    others.append(old_file(folder / "kernels/.partial-2", 10, age=0))
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "1")
    scale()
    assert [path.exists() for path in (newer, older, killed)] == [True, False, False]

    program, damaged = command(capsys)["programs"]
    assert (program["inputs"], damaged["stop_reason"]) == (["float32[5]"], "damaged")
    os.utime(folder / "kernels" / program["name"], (0, 0))
    assert scale().report.from_cache
    assert command(capsys, "prune", "--keep", "0.5")["freed_bytes"] == 600_000
    assert main(["cache"]) == 0 and "float32[5]" in capsys.readouterr().out
    assert command(capsys, "prune", "--keep", "0")["entries"] == 0
    assert all(path.exists() for path in others)

    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "2 GB")
    with pytest.raises(ValueError, match="FUSEWRIGHT_CACHE_MB is '2 GB'"):
        scale()


def test_eight_processes_mend_one_damaged_entry(folder):
    scale()
    [entry] = (folder / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1000])
    processes = [subprocess.Popen([sys.executable, "-c", SCALE]) for _ in range(8)]
    assert [process.wait(timeout=300) for process in processes] == [0] * 8
    assert entry in set((folder / "kernels").iterdir()) and not list(folder.glob("*/.partial-*"))
    assert scale().report.from_cache
