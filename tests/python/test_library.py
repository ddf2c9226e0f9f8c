"""Calls of the BLAS that NumPy or PyTorch has loaded."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

import fusewright as fw


def test_a_library_that_is_faster_is_called_labelled_and_saved(tmp_path, monkeypatch):
    # Unoptimized kernels are a hundred times slower than any BLAS.
    compiler = tmp_path / "slow"
    compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(os.environ.get("CXX") or "c++")} "$@" -O0\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("FUSEWRIGHT_CXX", str(compiler))
    graph = fw.new_kernel_graph()
    x, w = graph.new_input((3, 96, 128), dtype=fw.float32), graph.new_input((3, 80, 128), dtype=fw.float32)
    graph.mark_output(x @ graph.transpose(w, 1, 2))
    # A busy machine may use up a short budget before anything is timed.
    for budget in (3, 15, 60):
        kernel = graph.superoptimize("cpu", max_search_time=budget)
        if kernel.report.kernels[0].origin == "library":
            break
    assert [each["origin"] for each in kernel.report.to_dict()["kernels"]] == ["library"]
    assert "3 x float32[96, 128] @ float32[80, 128]^T" in kernel.source

    kernel.save(tmp_path / "kernel")
    random = np.random.default_rng(0)
    a, b = random.standard_normal(x.shape, np.float32), random.standard_normal(w.shape, np.float32)
    expected = a.astype(np.float64) @ b.transpose(0, 2, 1)
    np.testing.assert_allclose(fw.load(tmp_path / "kernel")(a, b), expected, atol=1e-4)

    monkeypatch.setenv("FUSEWRIGHT_BLAS", str(tmp_path / "absent"))
    load = [sys.executable, "-c", "import sys, fusewright; fusewright.load(sys.argv[1])", tmp_path / "kernel"]
    assert "FUSEWRIGHT_BLAS is" in subprocess.run(load, capture_output=True, text=True, check=False).stderr


def test_a_saved_call_of_version_two_still_opens():
    kernel = fw.load(Path(__file__).parents[1] / "driver/version_2.fwk")
    assert (kernel(np.ones((32, 64), np.float32), np.ones((64, 48), np.float32)) == 64).all()
