"""`superoptimize`, as programs written for Fusewright and for YiRage call it."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
import yirage

ROOT = Path(__file__).parents[2]


def scaled(factor):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(5, dtype=fw.float32) * factor)
    return graph


def test_a_report_has_attributes_a_dictionary_and_a_text(tmp_path):
    kernel = scaled(2).superoptimize("cpu", max_search_time=0, griddims=[(1, 1, 1)], warmup_iters=2)
    fields = kernel.report.to_dict()
    for name in ("backend", "derivation", "search_seconds", "compile_seconds", "tune_seconds", "stop_reason"):
        assert fields[name] == getattr(kernel.report, name)
    assert set(fields) <= set(dir(kernel.report))
    assert [(k["name"], k["origin"]) for k in fields["kernels"]] == [(kernel.report.kernels[0].name, "generated")]
    assert kernel.report.kernels[0].name in kernel.source
    assert kernel.report.device in str(kernel.report)
    assert scaled(2).superoptimize(device="cpu", max_search_time=0).report.from_cache

    kernel.save(tmp_path / "kernel")
    assert fw.load(tmp_path / "kernel")(np.ones(5, np.float32)).tolist() == [2] * 5


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"config": "cnn"}, ValueError, "mlp, attention, lora"),
        ({"max_search_time": -1}, ValueError, "0 or more"),
        ({"max_search_time": float("nan")}, ValueError, "0 or more"),
        ({"max_search_time": "1m"}, TypeError, "seconds"),
        ({"seed": 0.5}, TypeError, "seed"),
        ({"budget": 1}, TypeError, "'budget' is unknown"),
        ({"device": "tpu"}, ValueError, "GPU's index"),
        ({"device": 0, "backend": "cpu"}, ValueError, "leave one out"),
        ({"backend": "abacus"}, ValueError, "abacus.*cpu"),
    ],
)
def test_bad_options_are_named(options, kind, words):
    with pytest.raises(kind, match=words):
        scaled(2).superoptimize(**options)


def test_a_nan_with_the_bits_of_poison_is_no_fault():
    graph = fw.new_kernel_graph()
    x = graph.new_input((8, 64), dtype=fw.float32)
    graph.mark_output(graph.abs(graph.log(x + 1)))
    graph.mark_output(graph.cast(x * 200, fw.float8_e4m3))
    values = np.linspace(-3, 3, 512, dtype=np.float32).reshape(8, 64)
    logarithms, _ = graph.superoptimize("cpu", max_search_time=0)(values)
    np.testing.assert_array_equal(np.isnan(logarithms), values < -1)


def test_ctrl_c_ends_a_search_and_its_compiler(tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(f"#!/bin/sh\nkill -{signal.SIGINT.value} $SEARCHER\nexec sleep 600\n")
    compiler.chmod(0o755)
    program = """
import os, signal
import fusewright as fw
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["SEARCHER"] = str(os.getpid())
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input(5) * 7)
try:
    graph.superoptimize(backend="cpu", max_search_time=600, use_cache=False)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python("-c", program, FUSEWRIGHT_CXX=str(compiler)) == "interrupted\n"


def run_python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True, timeout=120
    ).stdout


def test_importing_loads_neither_pytorch_nor_rich():
    assert run_python("-c", "import sys, yirage; print({'torch', 'rich'} & set(sys.modules))") == "set()\n"


def test_the_core_is_told_where_nvidias_wheels_are(tmp_path):
    (tmp_path / "nvidia").mkdir()
    program = f"""
import os, sys
os.environ.pop("FUSEWRIGHT_PACKAGE_PATH", None)
sys.path.insert(0, {str(tmp_path)!r})
import fusewright
print(os.environ["FUSEWRIGHT_PACKAGE_PATH"])
"""
    assert str(tmp_path) in run_python("-c", program)


def test_the_alias_is_the_same_package():
    assert yirage.new_kernel_graph is fw.new_kernel_graph
    assert yirage.bool is fw.bool
    assert f'\nversion = "{yirage.__version__}"' in (ROOT / "pyproject.toml").read_text()
    assert "cpu" in yirage.get_available_backends()
    assert yirage.is_backend_available(yirage.get_default_backend())
    assert yirage.get_backend_info("cpu")["available"]
    assert not yirage.set_default_backend("abacus")
    assert scaled(2).superoptimize(None, max_search_time=0).report.backend == yirage.get_default_backend()


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("program", ["activation", "norm", "batch"])
def test_programs_written_for_yirage_run(program, capsys):
    import torch

    x_dims, w_dims = ((3, 9, 40) if program == "batch" else (9, 40)), (40, 24)
    graph = yirage.new_kernel_graph()
    x = graph.new_input(dims=x_dims, dtype=yirage.float16)
    w = graph.new_input(dims=w_dims, dtype=yirage.float16)
    y = graph.matmul(graph.rms_norm(x) if program == "norm" else x, w)
    graph.mark_output(graph.relu(y) if program == "activation" else y)
    optimized = graph.superoptimize(backend="cpu", config="mlp", max_search_time=0.5, verbose=True)
    assert optimized
    shown = capsys.readouterr()
    assert shown.out == ""
    assert optimized.report.device in shown.err

    torch.manual_seed(0)
    a, b = torch.randn(x.shape, dtype=torch.float16), torch.randn(w.shape, dtype=torch.float16)
    left = torch.nn.functional.rms_norm(a.float(), (40,), eps=1e-6) if program == "norm" else a.float()
    expected = (left @ b.float()).relu() if program == "activation" else left @ b.float()
    torch.testing.assert_close(optimized(a, b), expected.half(), atol=0.02, rtol=2e-3)


def test_the_example_runs():
    assert "relative error" in run_python(str(ROOT / "examples/gated_mlp.py"), "0")
