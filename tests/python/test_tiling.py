"""The chip model's Python face and its commands. tests/chip holds the tests of the model itself."""

import json
import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import fusewright as fw
from fusewright import tiling
from fusewright.cli import main
from fusewright.tiling import Buffer, DType, Operand, Workload, load_chip, predict_collective, predict_gemm

ROOT = Path(__file__).parents[2]
TRACE = str(ROOT / "tests/chip/fixtures/trace.txt")


def run_json(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("tiler", "chip"),
    [
        (tiling.BatchGemmLocal, "xpu"),
        (tiling.BatchGemmShared, "xeon_8380"),
        (tiling.BatchGemmTpu, "tpu_v3"),
        (tiling.BatchGemmGPU, "mi300x"),
        (tiling.BatchGemmCim, "yica"),
    ],
)
def test_steps_run_on_arrays(tiler, chip):
    random = np.random.default_rng(0)
    tensors = {"A": random.normal(size=(2, 300, 900)), "W": random.normal(size=(2, 900, 700))}
    tensors |= {"C": np.zeros((2, 300, 700)), "partial": np.zeros((64, 300, 700))}
    work = Workload([Operand(tensors[name].shape) for name in "AW"], [Operand(tensors["C"].shape)], DType.BF16)
    tiled = tiler(load_chip(chip), work)
    tiled.split()
    tiled.impl()
    clusters = tiled.get_tiled_workloads().values()
    lists = [steps for each in clusters for steps in (each.values() if isinstance(each, dict) else [each])]

    def view(x):
        return tensors[x.name][tuple(slice(at, at + size) for at, size in zip(x.dim_offset, x.dim, strict=True))]

    for phase in ("gemm", "merge"):
        for steps in lists:
            buffers, total = {}, 0
            for step in (step for step in steps if step.name == phase):
                if phase == "merge":
                    total = sum(map(view, step.inputs))
                else:
                    keys = [("A", step.attr["a_buffer"]), ("W", step.attr["w_buffer"])]
                    buffers |= {key: view(x) for key, x in zip(keys, step.inputs, strict=True) if x}
                    total = total + buffers[keys[0]] @ buffers[keys[1]]
                for output in step.outputs:
                    view(output)[...], total = total, 0
    np.testing.assert_allclose(tensors["C"], tensors["A"] @ tensors["W"], atol=1e-9)
    moved = [x for steps in lists for step in steps for x in (*step.inputs, *step.outputs)]
    best = tiled.get_best_shape()
    assert sum(x.nbytes for x in moved if x.level is tiling.Level.L3) == best.mem_access_total_l3
    assert best.attaible_flops == best.attainable_flops


def test_slices_keep_their_place_in_the_whole_tensor():
    a = Operand((8, 32), addr=4096, dim_offset=(2, 64), dim_stride=(10, 128))
    tiler = tiling.BatchGemmLocal("xpu", Workload([a, Operand((32, 16), bpe=0.5)], [Operand((8, 16))]))
    [step] = tiler.get_tiled_workloads()[0][0]
    assert (step.inputs[0].dim_offset, step.inputs[0].addr) == ((0, 2, 64), 4096 + 2 * (2 * 128 + 64))
    assert step.inputs[1].nbytes == 32 * 16 / 2


def test_a_batch_that_shares_its_weight_is_folded():
    work = Workload([Operand((4, 100, 512)), Operand((512, 256))], [Operand((4, 100, 256))])
    assert tiling.BatchGemmBase("h100", work).get_best_shape().sol_cost == predict_gemm("h100", 400, 256, 512)


def test_types_go_by_many_names():
    assert {DType(name) for name in ("float16", "FP16", fw.float16, np.float16, np.dtype("f2"))} == {DType.FP16}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: predict_gemm("h200", 1.5, 2, 3), TypeError, "must be an integer, not 1.5"),
        (lambda: predict_gemm("h200", 2**70, 2, 3), ValueError, "too large"),
        (lambda: predict_gemm("h200", 1, 2, 3, "float7"), ValueError, "no type 'float7'; use one of FP32"),
        (lambda: predict_gemm("h200", 1, 2, 3, quant="Wf8t_Af8t"), ValueError, "no attribute 'quant'"),
        (lambda: predict_gemm("h200", 1, 2, 3, quant_type="W4"), ValueError, "use one of No_Quant"),
        (lambda: predict_gemm(None, 1, 2, 3), TypeError, "a chip is a name"),
        (lambda: predict_collective("h100", "sum", 8, 64), ValueError, "use one of all_reduce"),
        (lambda: predict_collective("h100", "all_reduce", 8, -1), ValueError, "not a size"),
        (lambda: load_chip("xpu").replace({"l1.capcity": "1 MiB"}), ValueError, "did you mean 'l1.capacity'"),
        (lambda: tiling.simulate("a.txt", "xpu"), TypeError, "see read_trace"),
        (lambda: tiling.simulate(fw.new_kernel_graph(), "xpu"), ValueError, "no output"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()


def test_a_copied_chip_file_can_be_edited(tmp_path, capsys):
    assert main(["chips", "show", "h200"]) == 0
    path = tmp_path / "mine.chip"
    path.write_text(capsys.readouterr().out.replace("4800 GB/s", "2400 GB/s"))
    assert load_chip(path)["memory.bandwidth"] == 2.4e12
    assert predict_gemm(path, 1, 16384, 16384) > 1.8 * predict_gemm("h200", 1, 16384, 16384)
    assert load_chip("h200").replace({"memory.bandwidth": 2400}).checked == "no"


def test_a_collective_of_your_own_is_timed_like_ours():
    ours = tiling.EcclPrimitives("xpu", 2).all_gather(4096)
    mine = tiling.SimpleProtoPrimitives("xpu", 2)
    for rank in (0, 1):
        mine.copy(rank, (Buffer.INPUT, 0), (Buffer.OUTPUT, 2048 * rank), 2048)
        mine.send(rank, 1 - rank, (Buffer.OUTPUT, 2048 * rank), 2048)
        mine.recv(rank, 1 - rank, (Buffer.OUTPUT, 2048 * (1 - rank)), 2048)
    assert mine.schedule().programs == ours.programs
    assert mine.schedule().seconds == ours.seconds


def test_a_graph_is_simulated_as_written():
    graph = fw.new_kernel_graph()
    x, w = graph.new_input(dims=(64, 512)), graph.new_input(dims=(256, 512))
    graph.exp(x)
    graph.mark_output(graph.matmul(graph.rms_norm(x), graph.transpose(w, 0, 1)))
    result = tiling.simulate(graph, "yica")
    norm, product = result.operations()
    assert (norm.name, norm.l3_bytes) == ("rms_norm", 2 * 2 * 64 * 512)
    assert product.seconds == predict_gemm("yica", 64, 256, 512)
    assert result.cim_utilization == pytest.approx(100 * product.flops / 1280e12 / result.latency_seconds)
    assert result.to_dict()["modelled"] and "modelled" in repr(result) and not result.notes
    assert tiling.simulate(graph, "xpu").cim_utilization is None


def test_a_module_is_simulated_from_its_shapes():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.linear = torch.nn.Conv2d(4, 32, 3, groups=2), torch.nn.Linear(32, 48)

        def forward(self, image):
            x = self.linear(self.conv(image).relu().flatten(2).transpose(1, 2))
            return torch.nn.functional.scaled_dot_product_attention(*x.chunk(3, dim=-1))

    with torch.device("meta"):
        result = tiling.simulate(Model(), "yica", sample_input=torch.empty(2, 4, 10, 10))
    assert {op.name: op.flops for op in result.operations() if op.flops} == {
        "convolution": 2 * 128 * 32 * 18,
        "linear": 2 * 128 * 48 * 32,
        "scaled_dot_product_attention": 2 * 2 * 2 * 64 * 64 * 16,
    }
    assert not result.notes


def test_tile_ranks_and_draws(tmp_path, capsys):
    picture = tmp_path / "roofline.svg"
    result = run_json(capsys, "tile", 512, 1024, 2048, "--quant", "Wf4g_Af8k", "--top", 3, "--plot", picture)
    costs = [candidate["sol_cost"] for candidate in result["candidates"]]
    assert result["modelled"] and len(costs) == 3 and costs == sorted(costs)
    assert costs[0] == predict_gemm("xpu", 512, 1024, 2048, quant_type="Wf4g_Af8k")
    assert "All figures are modelled" in "".join(ElementTree.parse(picture).getroot().itertext())
    assert main(["tile", "1", "4096", "4096", "--chip", "yica"]) == 0
    assert "Writing a row of weights is assumed to take 100 ns" in capsys.readouterr().out


def test_a_sweep_goes_on_past_a_chip_that_is_too_small(tmp_path, capsys):
    picture = tmp_path / "sweep.svg"
    options = ["--chip", "tpu_v4", "--set", "title=<b>&", "--sweep", "l1.capacity=1,512,16384KiB", "--plot", picture]
    none, small, large = run_json(capsys, "tile", 4096, 4096, 4096, *options)["sweep"]
    assert none["value"] == "1 KiB" and "smallest tile" in none["error"]
    assert small["latency_seconds"] > 2 * large["latency_seconds"]
    assert "on <b>&" in "".join(ElementTree.parse(picture).getroot().itertext())


def test_simulate_reports_unread_lines_and_writes_a_timeline(tmp_path, capsys):
    trace, timeline = tmp_path / "trace.txt", tmp_path / "timeline.json"
    trace.write_bytes(Path(TRACE).read_bytes() + b"caf\xe9\n")
    result = run_json(capsys, "simulate", trace, "--timeline", timeline)
    assert [problem["line"] for problem in result["unread_lines"]] == [10]
    events = [event for event in json.loads(timeline.read_text())["traceEvents"] if event["ph"] == "X"]
    assert max(event["ts"] + event["dur"] for event in events) == pytest.approx(result["latency_seconds"] * 1e6, 1e-3)
    for track in {event["tid"] for event in events}:
        slices = [event for event in events if event["tid"] == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
    assert main(["simulate", str(trace), "--strict"]) == 1
    assert f"{trace}:10: expected" in capsys.readouterr().err
    assert main(["simulate", str(trace), "--timeline", str(trace)]) == 1
    assert trace.read_bytes().endswith(b"caf\xe9\n")


def test_simulate_sweeps_a_graph_file(capsys):
    graph = ROOT / "tests/graph/fixtures/graph_v1.json"
    quick, slow = run_json(capsys, "simulate", graph, "--sweep", "sustained.launch=1,100")["sweep"]
    assert slow["limit"] == "launch" and slow["latency_seconds"] > 10 * quick["latency_seconds"]


def test_validation_fits_one_half_and_reports_the_other(tmp_path, capsys):
    other = load_chip("h200").replace({"sustained.launch": "5 us", "sustained.memory": "60 %"})
    shapes = [(m, n, k) for m in (1, 200, 4000) for n in (256, 3000, 9000) for k in (256, 2000, 8000)]
    rows = [f"{m},{n},{k},{predict_gemm(other, m, n, k) * 1e6}\n" for m, n, k in shapes]
    (tmp_path / "h200").mkdir()
    (tmp_path / "h200/gemm_bf16.csv").write_text("m,n,k,latency_us\n" + "".join(rows))
    [before] = run_json(capsys, "chips", "validate", tmp_path)
    [after] = run_json(capsys, "chips", "validate", tmp_path, "--fit")
    assert 5 < after["timings"] < len(shapes) - 5
    assert before["mean_error"] > 0.15 > 0.04 > after["mean_error"]
    assert main(["chips", "validate", str(tmp_path / "h200")]) == 1
    assert "none of the tables" in capsys.readouterr().err


def test_the_ranking_is_measured_on_real_kernels(capsys):
    result = run_json(capsys, "chips", "rank", "--backend", "cpu", "--shapes", 1, "--largest", 64, "--width", 9)
    [shape] = result["shapes"]
    assert shape["timed"] == 9 and 0 < shape["best_seconds"] <= shape["first_seconds"]
    assert result["share_within_tolerance"] == (shape["gap"] <= 0.03)
