"""A search that returns something other than what was asked for says so."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import fusewright as fw

pytestmark = pytest.mark.filterwarnings("error")


def scaled():
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(100, dtype=fw.float32) * 12345)
    return graph


def test_a_kernel_outside_the_contract_comes_with_a_warning(tmp_path, monkeypatch):
    compiler = tmp_path / "inexact"
    compiler.write_text(f"""#!/bin/sh
for word; do case $word in *.cpp) sed -i 's/12345[.0]*f/12345.05f/g' "$word";; esac; done
exec {shutil.which("c++")} "$@"
""")
    compiler.chmod(0o755)
    monkeypatch.setenv("FUSEWRIGHT_CXX", str(compiler))
    for from_cache in (False, True):
        with pytest.warns(RuntimeWarning, match="OUTSIDE the numerical contract") as caught:
            kernel = scaled().superoptimize("cpu", max_search_time=0)
        assert caught[0].filename == __file__
        assert kernel.report.from_cache == from_cache
    assert kernel(np.ones(100, np.float32))[0] == np.float32(12345.05)


@pytest.mark.skipif(fw.is_backend_available("cuda"), reason="auto takes the GPU")
def test_auto_says_when_it_leaves_a_gpu_unused(monkeypatch):
    cuda = SimpleNamespace(name="cuda", available=False, detail="NVRTC was not found", has_device=False)
    monkeypatch.setattr("fusewright._core.backend_statuses", lambda: [cuda])
    scaled().superoptimize(max_search_time=0)

    cuda.has_device = True
    scaled().superoptimize("cpu", max_search_time=0)
    with pytest.warns(RuntimeWarning, match="there is a GPU.*NVRTC was not found"):
        scaled().superoptimize(max_search_time=0)
