import dataclasses
import os
import time

import numpy as np
import pytest

from fusewright.bench import artifacts
from fusewright.bench.timing import Counts, CpuTrial, cold_copies, median_seconds, results_of
from fusewright.bench.worker import Worker, WorkerError

torch = pytest.importorskip("torch")

from fusewright.bench import fused, layers, machine, medium, model_row, models, program, quantized, row, suites  # noqa: E402
from fusewright.torch_backend import graph_of  # noqa: E402

SMALL = [
    medium.grouped_attention("grouped", 2, (6, 2), 9, 9, 4, causal=True),
    suites.attention_layer("attention_layer", 12, 3, 4),
    quantized.int4_vector_product("vmt_int4", 16, 2, 128),
    quantized.int4_linear("int4", 3, 256, 16),
    quantized.int4_gate_up("int4_gate_up", 3, 256, 16),
    quantized.mxfp4_linear("fp4", 3, 64, 16),
    quantized.fp8_linear("fp8", 3, 64, 16),
    *layers.layers(2, 4, shrink=256),
    *fused.fused(shrink=256)[2:],
]
SHRUNK = [
    dataclasses.replace(
        each, inputs=[program.Input(tuple(min(extent, 12) for extent in t.shape), 0.3) for t in each.inputs]
    )
    for name in ("decode", "general", "attention", "large")
    for each in suites.SUITES[name]
    if each.name != "attention_layer"
]


@pytest.mark.parametrize("each", SMALL + SHRUNK, ids=lambda each: each.name)
def test_each_program_imports_whole_and_its_library_spellings_agree(each):
    graph_of(each.function, [t.draw("cpu", torch.float16) for t in each.inputs])
    inputs = [t.draw("cpu", torch.float32) for t in each.inputs]
    expected = each.reference(inputs)
    for spelling in each.libraries:
        if "cpu" in spelling.backends:
            results = results_of(spelling.function(*spelling.prepare(*inputs)))
            for result, exact in zip(results, results_of(expected), strict=True):
                assert (result - exact).norm() < max(4 * torch.finfo(result.dtype).eps, 1e-5) * exact.norm()


def test_the_decode_suite_takes_other_rows_and_widths():
    for usual, resized in zip(suites.decode(), suites.decode(rows=3, widen=40), strict=True):
        assert resized.inputs[0].shape == (3, usual.inputs[0].shape[1] + 40)
        result = resized.function(*(torch.empty(each.shape, device="meta") for each in resized.inputs))
        assert (result.shape[0], result.shape[1] % 128) == (3, 40)


def test_a_row_times_what_is_right_and_names_what_is_wrong(monkeypatch):
    monkeypatch.setattr("fusewright.bench.timing.CpuTrial._SETTLE_SECONDS", 0)
    small = program.Program(
        "small",
        lambda x, w: x @ w,
        [program.data(2, 8), program.weight(8, 4)],
        [program.Spelling("bad", lambda x, w: -x @ w), program.Spelling("good", torch.mm)],
    )
    settings = row.Settings([row.Variant("ours", "float32")], ["eager", "library"], budget_seconds=0)
    result = row.measure(small, settings, machine.Machine("cpu", "", "", 1e9, 1e8, 0))
    assert set(result.seconds) - {"library"} == set(result.error) == {"ours", "eager", "good"}
    assert result.library_spelling == "good"
    assert result.speedup == {"ours": min(result.seconds["eager"], result.seconds["good"]) / result.seconds["ours"]}
    assert "wrong result" in result.failed["bad"]
    assert result.bytes == 4 * (16 + 32 + 8)
    assert result.floor_seconds == pytest.approx(2 * 2 * 8 * 4 / 1e8)
    search = result.searches["ours"]
    assert (search["kernels"], search["from_cache"], search["stop_reason"]) == (1, False, "untimed")
    assert search["warm_seconds"] is not None


def test_every_result_of_a_row_is_checked(monkeypatch):
    monkeypatch.setattr("fusewright.bench.timing.CpuTrial._SETTLE_SECONDS", 0)
    wrong = program.Spelling("second is wrong", lambda x: (x + 1, x))
    pair = program.Program("pair", lambda x: (x + 1, x * 2), [program.data(8)], [wrong])
    settings = row.Settings([row.Variant("ours", "float32")], ["library"], budget_seconds=0, cold=False)
    result = row.measure(pair, settings, machine.Machine("cpu", "", "", 1e9, 1e8, 0))
    assert (list(result.seconds), list(result.failed)) == (["ours"], [wrong.name])


def test_warmup_and_repeat_count_calls(monkeypatch):
    monkeypatch.setattr("fusewright.bench.timing.CpuTrial._SETTLE_SECONDS", 0)
    calls = []
    trial = CpuTrial(calls.append, [[0], [1]], Counts(warmup=5, repeat=21))
    assert len(calls) == 5
    median_seconds({"only": trial})
    assert len(calls) == 5 + 21 + 7  # One more call starts each round.


@pytest.mark.parametrize("name", [name for name in models.MODELS if name != "llama_1b_decode_b1"])
@torch.no_grad()
def test_each_model_repeats_its_step_after_a_rewind(name):
    try:
        driven = models.MODELS[name].drive(models.MODELS[name].build(64).eval(), 64)
    except ImportError as error:
        pytest.skip(str(error))
    results = [(driven.rewind(), driven.step())[1] for _ in range(2)]
    assert torch.equal(*results)
    assert results[0].double().std() > 0


def test_a_models_row_has_times_errors_memory_and_launches(monkeypatch):
    monkeypatch.setattr("fusewright.bench.timing.CpuTrial._SETTLE_SECONDS", 0)
    tiny = models.Model(
        lambda _: torch.nn.Linear(8, 4), lambda model, _: models.Driven(lambda: model(torch.ones(2, 8)).sort().values)
    )
    monkeypatch.setitem(models.MODELS, "tiny", tiny)
    settings = model_row.ModelSettings("cpu", "float32", ["eager"], {"max_search_time": 0})
    result = model_row.measure_model("tiny", settings, None)
    assert result.speedup == result.seconds["eager"] / result.seconds["ours"]
    assert (result.weight_bytes, result.launches, list(result.cold_seconds)) == (4 * 36, 1, ["ours"])
    assert min(result.peak_bytes.values()) >= result.weight_bytes
    assert any("sort" in name for name in result.fallbacks)


def test_contenders_take_turns_and_the_median_counts():
    order = []

    @dataclasses.dataclass
    class Scripted:
        name: str
        times: list

        def seconds_per_call(self):
            order.append(self.name)
            return self.times.pop()

    trials = {"a": Scripted("a", [1, 2, 3, 4, 5, 6, 99]), "b": Scripted("b", [7] * 7)}
    assert median_seconds(trials) == {"a": 4, "b": 7}
    assert order == ["a", "b"] * 7


def test_copies_outgrow_the_caches():
    large, small = np.empty(40_000_000, np.uint8), np.empty(8, np.uint8)
    assert len(cold_copies("cpu", [large], np.empty_like)) * large.nbytes > 300e6
    assert len({id(each) for [each] in cold_copies("cpu", [small], np.copy)}) == 200


def test_the_worker_outlives_an_error_a_crash_and_a_hang():
    worker = Worker()
    try:
        assert worker.call(os.getpid, timeout_seconds=60) == worker.call(os.getpid, timeout_seconds=60) != os.getpid()
        with pytest.raises(WorkerError, match="ValueError: invalid literal"):
            worker.call(int, "x", timeout_seconds=60)
        with pytest.raises(WorkerError, match="ended with status 3"):
            worker.call(os._exit, 3, timeout_seconds=60)
        with pytest.raises(WorkerError, match="no result within"):
            worker.call(time.sleep, 60, timeout_seconds=0.1)
        assert worker.call(abs, -2, timeout_seconds=60) == 2
    finally:
        worker.close()


@pytest.mark.parametrize(("backend", "code", "suffix"), [("hip", 224, ".hsaco"), ("triton", 190, ".cubin")])
def test_a_binary_is_named_by_its_machine_and_a_missing_tool_is_reported(backend, code, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts.shutil, "which", lambda *_, **__: None)
    elf = b"\x7fELF".ljust(18, b"\0") + code.to_bytes(2, "little")
    assert "is not on PATH" in artifacts._write_binary(elf, tmp_path / "kernel", backend)
    assert (tmp_path / f"kernel{suffix}").read_bytes() == elf
    assert "no disassembler is known" in artifacts._write_binary(b"text", tmp_path / "kernel", "maca")
