import json
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright.cli import main

SMALL_DEMO = ["demo", "--backend", "cpu", "--shape", "3,70,50", "--budget", "0"]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("fusewright.bench.timing.CpuTrial._SETTLE_SECONDS", 0)


@pytest.fixture
def graph_file(tmp_path):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(dims=(4, 5), dtype=fw.float32) * 3)
    graph.to_json(tmp_path / "triple.json")
    return str(tmp_path / "triple.json")


def test_demo_without_pytorch_compares_with_numpy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main([*SMALL_DEMO, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["baseline"].startswith("NumPy")
    assert 0 < result["error"] < 1e-5
    assert result["report"]["backend"] == "cpu"


def test_demo_shows_the_derivation_the_error_and_both_times(capsys):
    pytest.importorskip("torch")
    assert main(SMALL_DEMO) == 0
    shown = capsys.readouterr().out
    for words in ("As written", "As emitted", "derivation", "against float64", "PyTorch", "speed-up"):
        assert words in shown


def test_demo_does_not_invent_a_time_that_was_not_measured(capsys):
    assert main([*SMALL_DEMO, "--baseline", "as-written"]) == 0
    shown = capsys.readouterr().out
    assert "not timed" in shown
    assert "speed-up" not in shown


def test_optimize_saves_a_kernel_that_runs(graph_file, tmp_path, capsys):
    saved = str(tmp_path / "triple.kernel")
    assert main(["optimize", graph_file, "-o", saved, "--backend", "cpu", "--budget", "0", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["written"], result["report"]["stop_reason"]) == ([saved], "untimed")
    assert (fw.load(saved)(np.ones((4, 5), np.float32)) == 3).all()
    assert main(["simulate", saved, "--strict"]) == 0


def test_an_output_that_ends_in_a_slash_is_a_folder(graph_file, tmp_path):
    assert main(["optimize", graph_file, "-o", f"{tmp_path}/new/kernels/", "--backend", "cpu", "--budget", "0"]) == 0
    assert (tmp_path / "new/kernels/triple.fwk").is_file()


def test_emit_writes_source_and_compiles_nothing(graph_file, tmp_path, capsys):
    targets = ["cpu", "sm_90a", "gfx942", "triton:sm_90"]
    assert main(["optimize", graph_file, "--emit", *targets, "--emit-dir", str(tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["report"] is None
    assert "__global__" in (tmp_path / "out/triple.sm_90a.cu").read_text()
    assert "__global__" not in (tmp_path / "out/triple.cpu.cpp").read_text()
    assert "CDNA" in (tmp_path / "out/triple.gfx942.hip").read_text()
    assert "triton.jit" in (tmp_path / "out/triple.triton-sm_90.py").read_text()


def test_a_name_that_the_locale_lacks_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    arguments = ["tile", "8", "8", "8", "--set", "title=Zo\u00eb"]
    done = subprocess.run([sys.executable, "-m", "fusewright", *arguments], capture_output=True, check=True)
    assert rb"Zo\xeb" in done.stdout


def test_doctor_runs_a_kernel():
    done = subprocess.run([sys.executable, "-m", "fusewright", "doctor", "--json"], capture_output=True, check=True)
    assert {each["name"]: each["state"] for each in json.loads(done.stdout)["backends"]}["cpu"] == "works"


def test_bench_prints_a_line_of_json_for_each_row(capsys):
    pytest.importorskip("torch")
    assert main(["bench", "--backend", "cpu", "--only", "ntrans", "--peers", "eager", "--budget", "0", "--json"]) == 0
    setup, row, summary = map(json.loads, capsys.readouterr().out.splitlines())
    assert (setup["kind"], setup["backend"], row["name"]) == ("setup", "cpu", "ntrans")
    assert set(row["seconds"]) == {"ours", "eager"}
    assert summary["speedup"]["ours"]["geometric_mean"] == pytest.approx(row["speedup"]["ours"])


def test_bench_kernels_prints_its_figures_and_writes_the_code(capsys, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from fusewright.bench import machine, timing, worker

    monkeypatch.setattr(worker.Worker, "call", lambda _, function, *args, timeout_seconds: function(*args))
    monkeypatch.setattr(machine, "measure_machine", lambda backend: machine.Machine(backend, "", "", 1e9, 1e9, 0))
    monkeypatch.setattr(timing.CpuTrial, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(timing, "_MOST_COPIES", 2)
    options = ["--backend", "cpu", "--only", "vmt_int4", "--shrink", "64", "--budget", "0", "--write", str(tmp_path)]
    assert main(["bench", "kernels", *options]) == 0
    printed = capsys.readouterr().out
    assert "(float32[32, 128], uint8[64, 32, 64], float32[64, 32], float32[64, 32]) -> float32[64]" in printed
    for words in ("0.16 MB", "iterations a second", "GB/s", "of its speed", "error"):
        assert words in printed
    assert "shift_right" in (tmp_path / "vmt_int4/ours/tile_program.txt").read_text()
    assert {".cpp", ".so", ".asm"} <= {path.suffix for path in (tmp_path / "vmt_int4/ours").iterdir()}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "required"),
        (["demo", "--shape", "8,0,4"], 2, "three positive sizes"),
        (["demo", "--budget", "nan"], 2, "number of seconds"),
        (["demo", "--backend", "abacus"], 1, "abacus"),
        (["optimize", "missing.json"], 1, "missing.json"),
        (["optimize", "GRAPH", "-o", "GRAPH"], 1, "the input itself"),
        (["optimize", "GRAPH", "-o", "missing/kernel"], 1, "a folder that exists"),
        (["optimize", "GRAPH", "--emit", "sm_1"], 1, "sm_90a"),
        (["explain", "missing.json", "-o", "pages/"], 2, "names a folder"),
        (["bench", "--peers", "eager,jax"], 2, "'jax' is not one of"),
        (["bench", "--only", "rms"], 1, "no row 'rms'; choose from rms_qkv"),
        (["bench", "--shrink", "2"], 1, "only for the suite kernels"),
        (["bench", "encode"], 1, "unknown suite"),
    ],
)
def test_a_failure_is_one_line_and_a_status(arguments, status, words, graph_file, capsys):
    with pytest.raises(SystemExit) as ended:
        sys.exit(main([graph_file if each == "GRAPH" else each for each in arguments]))
    printed = capsys.readouterr()
    [line] = printed.err.splitlines()
    assert (ended.value.code, printed.out) == (status, "")
    assert words in line
