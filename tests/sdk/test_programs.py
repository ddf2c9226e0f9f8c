"""The benchmarks and four whole layers: at small sizes on the stand-in SDK, and at their own through the real Clang."""

import re
import shutil
import subprocess

import pytest
import torch
from torch.nn.functional import silu

import fusewright as fw
from fusewright.bench.program import Program, data, norm, weight
from fusewright.bench.suites import SUITES
from fusewright.torch_backend import graph_of

HIDDEN, HEAD, CACHED = 128, 16, 48


def attend(qkv, keys, values, heads):
    """The new keys and values are dropped, as in Mirage's layers."""
    q = qkv[:, : heads * HEAD].reshape(-1, len(keys), heads // len(keys), HEAD).permute(1, 2, 0, 3)
    scores = torch.softmax(q @ keys[:, None].mT * HEAD**-0.5, dim=-1)
    return (scores @ values[:, None]).permute(2, 0, 1, 3).reshape(-1, heads * HEAD)


def layer(name, *, tokens, heads, kv_heads, inner, project, feed, more=()):
    def function(x, w_qkv, keys, values, w_out, w_up, w_down, *others):
        return feed(attend(project(x, w_qkv), keys, values, heads) @ w_out, w_up, w_down, *others)

    cache = data(kv_heads, CACHED, HEAD)
    attention = [weight(HIDDEN, (heads + 2 * kv_heads) * HEAD), cache, cache, weight(heads * HEAD, HIDDEN)]
    return Program(
        name, function, [data(tokens, HIDDEN), *attention, weight(HIDDEN, 2 * inner), weight(inner, HIDDEN), *more]
    )


def first_half(z):
    return z.chunk(2, dim=-1)[0]


def gated(z):
    return silu(first_half(z)) * z.chunk(2, dim=-1)[1]


def adapted(y, up, down, a, b, c, d):
    g = gated(norm(y) @ up + norm(y) @ a @ b)
    return g @ down + g @ c @ d


LLAMA = {"tokens": 8, "heads": 8, "kv_heads": 2, "inner": 224, "project": lambda x, w: norm(x) @ w}
LAYERS = [
    layer(
        "chameleon",
        **{**LLAMA, "tokens": 32, "kv_heads": 8, "inner": 172},
        feed=lambda y, up, down: first_half(norm(y) @ up) @ down,
    ),
    layer("llama", **LLAMA, feed=lambda y, up, down: gated(norm(y) @ up) @ down),
    layer(
        "lora", **LLAMA, feed=adapted, more=[weight(HIDDEN, 16), weight(16, 448), weight(224, 16), weight(16, HIDDEN)]
    ),
    layer(
        "ngpt",
        tokens=32,
        heads=3,
        kv_heads=3,
        inner=128,
        project=lambda x, w: norm(x @ w),
        feed=lambda y, up, down, scale: first_half(norm(scale * norm(y @ up))) @ down,
        more=[data(32, 256)],
    ),
]


def cases(programs, quick):
    return [
        pytest.param(each, id=each.name, marks=[] if each.name in quick else pytest.mark.whole) for each in programs
    ]


@pytest.mark.parametrize("program", cases([*SUITES["decode"], *LAYERS], ("rms_qkv", "gated_mlp", "ntrans", "llama")))
def test_a_program_agrees_with_float64_on_maca(program):
    torch.manual_seed(0)
    inputs = []
    for each in program.inputs:
        shape = [extent // 32 if extent >= 1024 else extent for extent in each.shape]
        inputs.append((torch.randn(shape) * (1 if each.deviation == 1 else min(shape) ** -0.5)).half())
    kernel = graph_of(program.function, inputs).superoptimize("maca", max_search_time=0)
    assert not [each for each in kernel.report.rejected if not each.candidate.startswith("move")]

    exact = program.function(*(each.double() for each in inputs))
    as_written = (program.function(*inputs) - exact).norm()
    assert (kernel(*inputs) - exact).norm() <= max(2 * as_written, 4 * 2**-11 * exact.norm())


@pytest.mark.skipif(not shutil.which("clang-19"), reason="needs clang-19 and lld-19")
@pytest.mark.parametrize(
    ("target", "program"),
    [
        pytest.param(target, each, id=f"{target}-{each.name}", marks=[] if each.name == quick else pytest.mark.whole)
        for target, quick in (("gfx90a", "rms_qkv"), ("gfx942", "gated_mlp"))
        for suite in ("decode", "general", "attention", "dependent", "medium", "large")
        for each in SUITES[suite]
    ],
)
def test_clang_compiles_a_benchmark_with_matrix_instructions_and_no_spills(target, program):
    inputs = [torch.empty(each.shape, dtype=each.dtype or torch.float16) for each in program.inputs]
    graph = graph_of(program.function, inputs)
    options = f"-x hip --offload-arch={target} --cuda-device-only -nogpulib -nogpuinc"
    options += " -O3 -std=c++17 -ffp-contract=off -fno-strict-aliasing -S -o - -"
    done = subprocess.run(
        ["clang-19", *options.split()], input=fw.emit(graph, target), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[:500]
    assert set(re.findall(r"\.(?:vgpr_spill_count|private_segment_fixed_size): +(\d+)", done.stdout)) == {"0"}
    # A matrix times one row has nothing to gain from them.
    if "matmul" in str(graph) and program.inputs[0].shape[-2] > 1:
        assert done.stdout.count("v_mfma") > 0
