"""The Triton back end with no card: under Triton's interpreter, and through its compiler."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from fusewright.bench.suites import SUITES  # noqa: E402
from fusewright.torch_backend import graph_of  # noqa: E402

LARGE = os.environ.get("FUSEWRIGHT_LARGE_TESTS") == "1"
PROGRAMS = {program.name: program for suite in ("decode", "attention") for program in SUITES[suite]}
DECODE = [program.name for program in SUITES["decode"]]


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def optimized(graph, **options):
    return graph.superoptimize(backend="triton", **{"max_search_time": 0, **options})


def doubling(rows=3):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input((rows, 5), dtype=fw.float32) * 2)
    return graph


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_suites_at_small_sizes(interpreted, name):
    program = PROGRAMS[name]
    torch.manual_seed(0)
    sides = [[side if side <= 32 else side // 128 + 40 for side in each.shape] for each in program.inputs]
    shapes = [[min(batch, 2) for batch in shape[:-2]] + shape[-2:] for shape in sides]
    inputs = [(torch.randn(shape) / 4).half() for shape in shapes]
    kernel = optimized(graph_of(program.function, inputs))
    expected = program.function(*(each.double() for each in inputs))
    assert (kernel(*inputs) - expected).norm() < 2e-3 * expected.norm()
    assert (kernel.report.backend, kernel.report.device) == ("triton", "Triton's interpreter")
    assert [each.reason for each in kernel.report.rejected if not each.candidate.startswith("move")] == []


def test_a_lookup_and_an_update_in_place(interpreted):
    graph = fw.new_kernel_graph()
    table, cache = graph.new_input((9, 5), dtype=fw.float32), graph.new_input((6, 5), dtype=fw.float32)
    ids = graph.new_input(3, dtype=fw.int64)
    graph.mark_update(cache, graph.index_put(cache, [ids], graph.index_select(table, 0, ids) * 2))
    rows, written = torch.randn(9, 5), torch.zeros(6, 5)
    with pytest.raises(fw.IndexRangeError, match="index 8"):
        optimized(graph)(rows, written, torch.tensor([4, 8, 1]))
    assert torch.equal(written, rows[:6] * torch.tensor([0, 2, 0, 0, 2, 0])[:, None])


def results_of(arrays, build):
    graph = fw.new_kernel_graph()
    for tensor in build(graph, *(graph.new_input(array.shape, dtype=array.dtype) for array in arrays)):
        graph.mark_output(tensor)
    return optimized(graph)(inputs=arrays)


def test_functions_keep_their_accuracy_and_their_special_values(interpreted):
    special = [0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-30, 0.7071, 88.7, 88.8, -87, -200, 1e30, np.inf, -np.inf, np.nan]
    x = np.array([*special, *np.linspace(-80, 80, 101), *np.linspace(-1.5, 1.5, 100)], np.float32)
    y = np.array(special, np.float32)[:, None]
    results = results_of([x, y], lambda g, x, y: [g.exp(x), g.tanh(x), x**y, g.minimum(x, y), g.reduce_max(x * y, 1)])
    x, y = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(all="ignore"):
        expected = [np.exp(x), np.tanh(x), x**y, np.minimum(x, y), (x * y).max(1, keepdims=True)]
        for result, right in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, right.astype(np.float32), 4e-7, 1e-44)


def test_casts_round_and_wrap_as_on_the_cpu(interpreted):
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    exact = np.sort(codes.astype(np.float32))
    x = np.array([*exact, *(exact[1:] + exact[:-1]) / 2, 464, 465, 1.00390625, 1e19, -1e19, np.inf], np.float32)
    types = [fw.float8_e4m3, fw.bfloat16, fw.float16, fw.int8, fw.uint8, fw.int32, fw.int64, fw.bool]
    graph = fw.new_kernel_graph()
    tensor = graph.new_input(x.shape, dtype=fw.float32)
    for result in [*(graph.cast(tensor, dtype) for dtype in types), graph.new_input((256,), dtype=types[0]) * 1.0]:
        graph.mark_output(result)
    on_cpu = graph.superoptimize(backend="cpu", max_search_time=0)(x, codes)
    for result, right in zip(optimized(graph)(x, codes), on_cpu, strict=True):
        np.testing.assert_array_equal(result.astype(np.float64), right.astype(np.float64), err_msg=str(right.dtype))


def test_a_chained_operand_that_overflows_is_summed_again(interpreted):
    rng = np.random.default_rng(0)
    x, a, b = (
        rng.normal(0, size, shape).astype(np.float16)
        for shape, size in [((20, 24), 200), ((24, 18), 200), ((18, 40), 1e-3)]
    )
    graph = fw.new_kernel_graph()
    tensors = [graph.new_input(each.shape) for each in (x, a, b)]
    graph.mark_output(tensors[0] @ tensors[1] @ tensors[2])
    kernel = optimized(graph, algebraic_moves=False)
    assert "tl.gather" in kernel.source
    np.testing.assert_allclose(kernel(x, a, b), x.astype(np.float64) @ a @ b, 2e-3, 0.5)


def test_a_tuned_kernel_is_cached_and_saved(interpreted, tmp_path, monkeypatch):
    kernel = optimized(doubling(300), max_search_time=1)
    assert kernel.report.stop_reason != "untimed" and kernel.device is None
    assert optimized(doubling(300), max_search_time=1).report.from_cache
    kernel.save(tmp_path / "kernel.fwk")
    x = np.arange(1500, dtype=np.float32).reshape(5, 300).T
    np.testing.assert_array_equal(fw.load(tmp_path / "kernel.fwk")(x), 2 * x)
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        fw.load(tmp_path / "kernel.fwk")


def test_auto_never_takes_the_interpreter(interpreted):
    assert "triton" in fw.get_available_backends()
    assert fw.get_default_backend() != "triton"
    assert doubling().superoptimize(max_search_time=0).report.backend != "triton"


def test_torch_compile_takes_it_as_an_option(interpreted):
    options = {"backend": "triton", "max_search_time": 0, "strict": True}
    x = torch.randn(4, 33)
    torch.testing.assert_close(torch.compile(torch.softmax, backend="fusewright", options=options)(x, 1), x.softmax(1))
    assert [region.report.backend for region in fw.last_report().regions] == ["triton"]


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    if not torch.cuda.is_available() and not fw.is_backend_available("cuda"):
        with pytest.raises(RuntimeError, match="needs an NVIDIA or AMD GPU, or TRITON_INTERPRET=1"):
            optimized(doubling())
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"\n')
    bare.chmod(0o700)
    monkeypatch.setenv("FUSEWRIGHT_PYTHON", str(bare))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(RuntimeError, match=r"has no Triton; install it with: pip install 'fusewright\[triton\]'"):
        optimized(doubling())
    assert "@triton.jit" in fw.emit(doubling(), "triton")
    with pytest.raises(ValueError, match="no architecture 'h100'; name one like sm_90"):
        fw.emit(doubling(), "triton:h100")
    with pytest.raises(ValueError, match="no architecture 'sm_ninety'"):
        fw.emit(doubling(), "triton:sm_ninety")


@pytest.mark.skipif(not LARGE, reason="needs FUSEWRIGHT_LARGE_TESTS=1")
def test_emitted_source_runs_under_the_plain_interpreter(tmp_path):
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.rms_norm(graph.new_input((8, 40))) @ graph.new_input((40, 24)))
    source = fw.emit(graph, "triton")
    [name] = kernels_in(source)
    (tmp_path / "use.py").write_text(f"""{source}
import torch
x, w, y = torch.randn(8, 40).half(), torch.randn(40, 24).half(), torch.zeros(8, 24).half()
tensors = [{{320: x, 960: w, 192: y}}[elements] for _, elements, _ in launch_{name}["buffers"]]
{name}[launch_{name}["grid"]](*tensors, **launch_{name}["options"])
torch.testing.assert_close(y.float(), torch.rms_norm(x.float(), [40], eps=1e-6) @ w.float(), atol=0.02, rtol=0)
""")
    subprocess.run([sys.executable, tmp_path / "use.py"], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


def kernels_in(source):
    return re.findall(r"^def (kernel_\w+)", source, re.MULTILINE)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """The workers' own script, which gives all that the compiler made."""
    spec = importlib.util.spec_from_file_location("worker", Path(__file__).parents[2] / "src/runtime/triton_worker.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.FOLDER = tmp_path_factory.mktemp("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(module.FOLDER))
        yield module


def inspected(compiled, folder):
    """The assembly, its parameters, and its spilled registers or bytes."""
    if "amdgcn" in compiled.asm:
        text = compiled.asm["amdgcn"]
        return text, text.count("global_buffer"), sum(map(int, re.findall(r"\.vgpr_spill_count: +(\d+)", text)))
    (folder / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-res-usage", folder / "kernel.cubin"], text=True
    )
    text = compiled.asm["ptx"]
    return text, len(re.findall(r"^\s*\.param \.u64", text, re.MULTILINE)), int(re.search(r"STACK:(\d+)", usage)[1])


def test_a_dot_whose_operand_also_feeds_a_norm_ends_before_the_next_copy(worker):
    inputs = [torch.empty(each.shape, dtype=torch.float16) for each in PROGRAMS["rms_qkv_m32"].inputs]
    source = fw.emit(graph_of(PROGRAMS["rms_qkv_m32"].function, inputs), "triton:sm_90")
    [name] = kernels_in(source)
    ttgir = worker.build(name.encode(), source.encode(), "sm_90").asm["ttgir"]
    assert set(re.findall(r"pendings = (\d+)", ttgir)) == {"0"}
    if triton.__version__.startswith("3.6."):
        with pytest.raises(worker.UnavailableError, match="overwrite an operand"):
            worker.build(name.encode(), source.replace("finished(tl.dot", "(tl.dot").encode(), "sm_90")


@pytest.mark.parametrize(("card", "instruction"), [("sm_90", "mma"), ("gfx942", "v_mfma"), ("gfx1100", "v_wmma")])
@pytest.mark.parametrize("name", DECODE if LARGE else ["rms_qkv"])
def test_the_decode_suite_compiles_to_matrix_instructions_without_spills(worker, name, card, instruction):
    inputs = [torch.empty(each.shape, dtype=torch.float16) for each in PROGRAMS[name].inputs]
    source = fw.emit(graph_of(PROGRAMS[name].function, inputs), f"triton:{card}")
    assembly = ""
    for kernel in kernels_in(source):
        text, parameters, spills = inspected(worker.build(kernel.encode(), source.encode(), card), worker.FOLDER)
        assert spills == 0, kernel
        # The runtime passes a pointer for each buffer, and then two null ones for Triton's scratch memory.
        assert parameters == len(worker.imported(kernel.encode(), source.encode())[1]["buffers"]) + 2
        assembly += text
    # One has no product, and the other's has one row.
    assert (instruction in assembly) == (name not in ("ntrans", "vmt"))
