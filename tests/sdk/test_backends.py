"""The back ends maca and hip from end to end, on the stand-in SDK."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
import yirage

BACKENDS = ("maca", "hip")


def python(*arguments, **variables):
    """PyTorch is slow to import and has no GPU here, so the new process finds a stand-in for mcPytorch."""
    path = os.pathsep.join([str(Path(__file__).parent / "mcpytorch"), str(Path(fw.__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)


def doctor(**variables):
    done = python("-m", "fusewright", "doctor", "--json", **variables)
    return {each["name"]: each for each in json.loads(done.stdout)["backends"]}


def test_a_kernel_is_tuned_saved_and_called(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("YIRAGE_VERBOSE", "1")
    graph = yirage.new_kernel_graph()
    x, w = graph.new_input(dims=(16, 64), dtype=yirage.float16), graph.new_input(dims=(64, 32), dtype=yirage.float16)
    graph.mark_output(graph.relu(graph.matmul(x, w)))
    # A busy machine may use up a short budget before anything is timed.
    for budget in (2, 10, 60):
        kernel = graph.superoptimize(backend="maca", config="mlp", max_search_time=budget)
        if kernel.report.measured_seconds > 0:
            break
    assert (kernel.report.backend, kernel.report.device, kernel.device) == ("maca", "a stand-in GPU", 0)
    assert kernel.report.measured_seconds > 0
    assert "asm" not in kernel.source
    assert capfd.readouterr().err

    kernel.save(tmp_path / "kernel")
    a, b = (np.random.default_rng(0).integers(-3, 4, each.shape).astype(np.float16) for each in (x, w))
    assert np.array_equal(fw.load(tmp_path / "kernel")(a, b), np.maximum(a @ b, 0))
    assert fw.get_default_backend() in ("cuda", "maca")


def test_doctor_tests_each_device_and_its_pytorch():
    found = doctor()
    for backend in BACKENDS:
        assert found[backend]["state"] == "works", found[backend]
    maca, hip = ({test["name"]: test for test in found[backend]["tests"]} for backend in BACKENDS)
    assert "xcore1002" in found["maca"]["detail"]
    assert maca["attributes"]["detail"].startswith("64 lanes, 4 multiprocessors, 65536 bytes")
    assert maca["bfloat16 fragments"]["detail"] == "a product of 16 x 16 x 16"
    assert maca["timing"]["detail"] == hip["timing"]["detail"] == "events around a graph"
    assert (maca["pytorch"]["state"], maca["pytorch"]["detail"][-6:]) == ("passed", "type 2")
    assert (hip["pytorch"]["state"], hip["pytorch"]["detail"][-16:]) == ("skipped", "PyTorch for ROCm")


def test_what_is_missing_is_named_with_its_remedy(sdk, tmp_path):
    def statuses(**variables):
        return python("-c", "import fusewright; fusewright.list_backends(True)", **variables).stdout

    text = statuses(MACA_PATH=tmp_path / "absent", STAND_IN="gfx1100")
    assert "install it, and set MACA_PATH" in text
    assert "is gfx1100, and gfx90a or gfx942 is needed; use backend='triton'" in text
    assert "to LD_LIBRARY_PATH" in statuses(MACA_PATH=tmp_path)
    (tmp_path / "lib").symlink_to(sdk / "lib")
    assert "mxcc is missing; install the whole SDK" in statuses(MACA_PATH=tmp_path)


def test_the_wrong_pytorch_is_told_apart_and_timing_needs_no_graphs():
    program = """
import fusewright as fw, torch
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input((8,), dtype=fw.float32) * 2)
kernel = graph.superoptimize("maca", max_search_time=0)
print(*(probe.detail for probe in fw._core.self_test("maca") if probe.name == "timing" and probe.passed))
torch.__version__ = "2.6.0+cu126"
kernel(torch.arange(8, dtype=torch.float32, device="cuda"))
"""
    done = python("-c", program, STAND_IN="no-capture")
    assert done.stdout.startswith("events around plain launches")
    assert "is on an NVIDIA GPU, but the kernel is for maca; install mcPytorch" in done.stderr


def search_with_plants(sdk, folder, plants, budget):
    """Checks the result, and returns the reasons for rejections. `plants` has source by the order of compiling."""
    (folder / "mxgpu_llvm/bin").mkdir(parents=True)
    (folder / "mxgpu_llvm/bin/mxcc").symlink_to(Path(__file__).parents[1] / "driver/planting_compiler.sh")
    for name in ("lib", "include"):
        (folder / name).symlink_to(sdk / name)
    for order, source in plants.items():
        (folder / str(order)).write_text(source + "\n")
    program = f"""
import fusewright as fw, numpy as np
graph = fw.new_kernel_graph()
graph.mark_output(graph.new_input((16, 64), dtype=fw.float32) * 2)
kernel = graph.superoptimize("maca", max_search_time={budget})
print(kernel(np.ones((16, 64), np.float32)).sum(), *(each.reason for each in kernel.report.rejected), sep="\\n")
"""
    planted = {"PLANTS": folder, "PLANTED_COMPILER": sdk / "mxgpu_llvm/bin/mxcc"}
    done = python("-c", program, MACA_PATH=folder, STAND_IN="lasting-faults", **planted)
    total, *reasons = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert total == "2048.0"
    return reasons


def test_a_very_slow_first_choice_is_not_run_on_every_copy_of_its_inputs(sdk, tmp_path):
    runs = tmp_path / "runs"
    slow = f"""
        extern int nap(unsigned) __asm__("usleep"), open_file(const char*, int, int) __asm__("open");
        extern long put(int, const char*, long) __asm__("write");
        if (fw::thread_index() + fw::block_index() == 0) put(open_file("{runs}", 02101, 0600), ".", 1), nap(600000);"""
    search_with_plants(sdk, tmp_path, dict.fromkeys(range(64), slow), budget=3)
    assert 2 < len(runs.read_text()) < 14


def test_candidates_that_hang_or_fault_leave_the_gpu_to_the_caller(sdk, tmp_path):
    plants = {0: "fw::load_global<1>((const float*)8);", 2: "for (volatile int spin = 1; spin;) {}"}
    hang, fault = search_with_plants(sdk, tmp_path, plants, budget=60)
    assert hang.startswith("it hung")
    assert fault.startswith("it faulted: maca: launching a kernel failed")


def test_padding_updates_and_index_faults_on_a_gpu():
    program = """
import fusewright as fw, numpy as np, torch
graph = fw.new_kernel_graph()
table, ids = graph.new_input(8, dtype=fw.float32), graph.new_input(fw.Dim("ids", 4), dtype=fw.int64)
graph.mark_output(graph.index_select(table, 0, ids))
graph.mark_update(table, graph.index_put(table, [ids], -1))
kernel = graph.superoptimize("maca", max_search_time=0)
values, places = (torch.arange(n, dtype=t, device="cuda") for n, t in [(8, torch.float32), (3, torch.int64)])
places.array[:] = 5, 99, 2
print(kernel(values, places).array.tolist(), values.array.tolist())
for call in fw.check_indices, fw.check_indices, lambda: kernel(np.zeros(8, np.float32), np.array([1, -4, 1])):
    try:
        print(call())
    except fw.IndexRangeError as error:
        print(error)
"""
    done = python("-c", program)
    results, later, cleared, staged = done.stdout.splitlines() or pytest.fail(done.stderr)
    assert results == "[5.0, 7.0, 2.0] [0.0, 1.0, -1.0, 3.0, 4.0, -1.0, 6.0, 7.0]"
    assert later.startswith("kernel: in an earlier call, index 99 is out of range")
    assert (cleared, staged[:32]) == ("None", "kernel: index -4 is out of range")


def test_the_functions_of_the_hip_prelude_are_within_a_few_roundings():
    random = np.random.default_rng(0)
    special = [0, -0.0, 1, -1, 2, -2, 0.5, -3, np.inf, -np.inf, np.nan, 1e-40, 3e38, np.pi, 1e-3, 7]
    x = np.concatenate([np.repeat(special, 16), random.normal(0, 2, 512), np.exp(random.uniform(-80, 88, 256))])
    y = np.concatenate([np.tile(special, 16), random.integers(-9, 9, 256), random.normal(0, 1, 512)])
    x, y = x.astype(np.float32), y.astype(np.float32)
    graph = fw.new_kernel_graph()
    a, b = (graph.new_input(x.shape, dtype=fw.float32) for _ in range(2))
    for result in (graph.sin(a), graph.cos(a), graph.tanh(a), graph.erf(a), graph.pow(a, b)):
        graph.mark_output(result)
    wide = x.astype(np.float64)
    with np.errstate(all="ignore"):
        exact = [np.sin(wide), np.cos(wide), np.tanh(wide), np.vectorize(math.erf)(wide), wide**y]
        for got, expected in zip(graph.superoptimize("hip", max_search_time=0)(x, y), exact, strict=True):
            np.testing.assert_allclose(got, expected.astype(np.float32), rtol=4e-7, atol=1e-44)


@pytest.mark.parametrize(
    ("backend", "count"),
    [
        ("maca", 8),
        ("hip", 4),
        pytest.param("maca", 1000, marks=pytest.mark.whole),
        pytest.param("hip", 200, marks=pytest.mark.whole),
    ],
)
def test_fuzzed_graphs_agree_with_float64(sdk, backend, count):
    command = [sdk.parent / "fuzz", "--on", backend, "--count", str(count), "--work", str(2**18)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert f"{count} passed and 0 failed" in done.stdout, done.stdout + done.stderr
    assert count < 100 or "mma 16x16x16" in done.stdout
    print(done.stdout)
