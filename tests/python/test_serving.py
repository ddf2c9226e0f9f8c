"""Saved kernels and bundles, on a machine with no compiler and on another chip."""

import hashlib
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _bundle
from fusewright.cli import main

ROOT = Path(__file__).parents[2]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def graph():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((fw.Dim("rows", 2), 3), dtype=fw.float32) * 3)
    return graph


@pytest.fixture
def saved(graph, tmp_path):
    graph.superoptimize("cpu", max_search_time=0).save(path := tmp_path / "saved.fwk")
    return path


def as_if_made_elsewhere(path, **contents):
    document = json.loads(path.read_text())
    document["contents"] |= contents
    compact = json.dumps(document["contents"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(compact.encode()).hexdigest()}))


def test_a_kernel_runs_with_no_compiler_and_no_cache(saved, tmp_path):
    code = f"""
import numpy as np, fusewright as fw
assert "cpu" not in fw.get_available_backends()
assert fw.load({str(saved)!r})(np.ones((1, 3), np.float32)).tolist() == [[3, 3, 3]]
"""
    bare = {"PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=bare, check=True)
    assert list(tmp_path.iterdir()) == [saved]


def test_kernels_load_with_no_temporary_folder(tmp_path, monkeypatch):
    for factor in (2, 3):
        graph = fw.new_kernel_graph()
        graph.mark_output(graph.new_input(5, dtype=fw.float32) * factor)
        graph.superoptimize("cpu", max_search_time=0).save(tmp_path / str(factor))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    kernels = [fw.load(tmp_path / name) for name in "232"]
    assert [kernel(np.ones(5, np.float32))[0] for kernel in kernels] == [2, 3, 2]


def test_a_kernels_graph_loads_with_no_temporary_folder(graph, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert str(fw.load_graph(saved)) == str(graph)


def test_a_bundle_serves_with_no_temporary_folder(graph, tmp_path, monkeypatch):
    other = fw.new_kernel_graph()
    other.mark_output(other.new_input(5, dtype=fw.float32) * 2)

    def served(each, search):
        return _bundle.kernel_from(tmp_path, each, None, False, search)

    made = {each: served(each, partial(each.superoptimize, "cpu", max_search_time=0)) for each in (graph, other)}
    (tmp_path / "cpu-0.fwk").write_text("damaged")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert np.array_equal(served(graph, None)(X), 3 * X)
    assert served(other, None)(np.ones(5, np.float32))[0] == 2
    for path in tmp_path.iterdir():
        path.unlink()
    with pytest.warns(UserWarning, match="cannot be added"):
        assert served(graph, lambda: made[graph]) is made[graph]


def test_another_chip_is_named_and_the_kernel_is_rebuilt(graph, saved, tmp_path):
    as_if_made_elsewhere(saved, features=["riscv64"])
    with pytest.raises(RuntimeError, match=r"needs riscv64, which .* lacks; .* fusewright optimize FILE"):
        fw.load(saved)
    assert str(fw.load_graph(saved)) == str(graph)
    (folder := tmp_path / "rebuilt").mkdir()
    assert main(["optimize", str(saved), "-o", str(folder), "--backend", "cpu", "--budget", "0"]) == 0
    assert np.array_equal(fw.load(folder / saved.name)(X), 3 * X)


def test_a_file_without_a_whole_graph_says_so(saved):
    with pytest.raises(ValueError, match="saved without its graph"):
        fw.load_graph(ROOT / "tests/driver/version_2.fwk")
    saved.write_text(saved.read_text().replace('\\"mul\\"', '\\"add\\"'))
    with pytest.raises(ValueError, match="checksum"):
        fw.load_graph(saved)


def test_a_bundle_serves_a_model(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    import fusewright.torch_backend  # noqa: F401

    def check(folder, **options):
        torch.compiler.reset()
        options = {"bundle": folder, "max_search_time": 0, "strict": True, **options}
        fast = torch.compile(lambda x: x * 3 + 1, backend="fusewright", options=options)
        assert np.array_equal(fast(torch.from_numpy(X)), X * 3 + 1)

    check(folder := tmp_path / "bundle")
    [kernel] = folder.iterdir()
    with monkeypatch.context() as serving:
        serving.setenv("FUSEWRIGHT_CXX", "absent")
        check(folder)
        check(folder, max_search_time=5)
        with pytest.raises(Exception, match="'absent', which FUSEWRIGHT_CXX names"):
            check(tmp_path / "empty")

    as_if_made_elsewhere(kernel, features=["riscv64"])
    foreign = kernel.read_text()
    with pytest.warns(UserWarning, match="needs riscv64"):
        check(folder)
    assert kernel.read_text() == foreign
    with pytest.warns(UserWarning, match="not added to the bundle"):
        check(kernel / "below a file")
