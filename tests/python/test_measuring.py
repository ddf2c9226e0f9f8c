"""`BenchmarkSuite`, `PerformanceMonitor`, `EnergyProfiler` and `ConcurrentBenchmark`."""

import os
import subprocess
import threading

import pytest

import fusewright as fw

torch = pytest.importorskip("torch")
nn = torch.nn

from fusewright._optimizer import bottlenecks, energy, nvml, probe  # noqa: E402

FAST = fw.OptimizationConfig(optimization_level="fast")
X = torch.linspace(-1, 1, 3 * 16).reshape(3, 16)


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(16, 24), nn.Dropout(), nn.Tanh())


def test_the_suite_runs_each_back_end_and_names_those_that_cannot(model):
    absent = next(status.name for status in fw.backend_statuses() if not status.available)
    results = fw.BenchmarkSuite(model, X, ["pytorch", "cpu", "yica", absent], FAST).run_benchmark(9, 1)
    assert model.training
    assert results.pop(absent) == {"available": False, "reason": fw.get_backend_info(absent)["detail"]}
    for figures in results.values():
        ordered = [figures[f"{name}_latency_ms"] for name in ("min", "p50", "p90", "p99", "max")]
        assert ordered == sorted(ordered)
        assert figures["throughput_samples_per_sec"] == pytest.approx(3e3 / figures["avg_latency_ms"])
        assert figures["peak_memory_mb"] >= 4 * 17 * 24 / 2**20
        assert figures["error"] < 1e-5
    assert [each.get("kernels") for each in results.values()] == [None, 1, 1]
    assert [name for name, each in results.items() if "modelled_latency_ms" in each] == ["yica"]


def test_the_suite_refuses_bad_input(model):
    with pytest.raises(ValueError, match="'cdua' is unknown"):
        fw.BenchmarkSuite(model, X, ["cdua"])
    with pytest.raises(TypeError, match="holds no tensor"):
        fw.BenchmarkSuite(model, "text")
    with pytest.raises(ValueError, match="iterations must be"):
        fw.BenchmarkSuite(model, X).run_benchmark(0)


@torch.no_grad()
def test_the_monitor_reports_on_a_single_call(model):
    model.eval()
    with fw.PerformanceMonitor() as monitor:
        result = fw.Optimizer("yica").optimize(lambda x: model(x).sort().values)
        result.optimized_model(X)
    result(X)
    report = monitor.generate_report()
    assert report.calls == 1
    assert min(report.optimization_time_ms, report.inference_time_ms, report.cim_utilization) > 0
    assert 0 < report.memory_efficiency <= 100
    found = {each.component.split()[0]: each for each in monitor.analyze_bottlenecks(least_impact=0)}
    ours = found[result.report.regions[0].report.kernels[0].name]
    assert min(ours.measured_ms, ours.floor_ms) > 0
    assert "left to PyTorch" in found["aten::sort"].optimization_suggestion
    assert fw.PerformanceMonitor().generate_report().inference_time_ms is None


@torch.no_grad()
def test_the_monitor_never_repeats_a_write():
    counter = torch.zeros(4)
    step = fw.Optimizer(config=FAST).optimize(lambda t: t.add_(1) * 2)
    with fw.PerformanceMonitor() as monitor:
        for _ in range(5):
            step(counter)
    assert counter.tolist() == [5] * 4
    assert monitor.generate_report().memory_efficiency > 0


def test_impact_is_the_time_above_the_floor(model):
    report = fw.Optimizer(config=FAST).optimize(model.eval(), X).report
    [kernel] = report.regions[0].report.kernels
    floor = max(kernel.memory_seconds, kernel.arithmetic_seconds)
    findings = probe.Findings(10 * floor, {kernel.name: 8 * floor, "other": 1.5 * floor})
    findings.launches.update([kernel.name, kernel.name, "other"])
    impacts = [
        (each.component.split()[0], each.impact) for each in bottlenecks.bottlenecks_of([(findings, 3)], [report])
    ]
    assert impacts == [(kernel.name, 60), ("other", 15), ("Python", 5)]


def test_energy_is_modelled_for_a_chip_and_absent_without_a_sensor(model):
    profiler = fw.EnergyProfiler(FAST)
    absent = profiler.profile_energy_consumption(model, X, "cpu")
    assert (absent["source"], absent["avg_power_watts"], absent["note"][:9]) == ("none", None, "no sensor")
    modelled = profiler.profile_energy_consumption(model, X, "yica")
    assert modelled["source"] == "modelled"
    assert 0 < modelled["total_energy_joules"] == pytest.approx(modelled["energy_per_inference_millijoules"] / 10)


def test_energy_is_what_the_counter_gains_above_idle(monkeypatch):
    class Board:
        """Draws 50 W, and 2 J more for a call, which takes 10 ms. Its counter moves every 100 ms."""

        now = extra = 0.0
        reading = (0, 0.0)

        def sleep(self, seconds):
            self.now += seconds
            if int(self.now * 10) != self.reading[0]:
                self.reading = (int(self.now * 10), 50 * self.now + self.extra)

        def call(self, x):
            self.extra += 2
            self.sleep(0.01)
            return x @ x.T

        def perf_counter(self):
            return self.now

        def joules(self):
            return self.reading[1]

        def close(self):
            pass

    monkeypatch.setattr(energy, "time", board := Board())
    monkeypatch.setattr(energy, "_counter_of", lambda _: board)
    result = fw.EnergyProfiler().profile_energy_consumption(board.call, X, "pytorch")
    assert result["source"] == "measured"
    expected = {"idle_power_watts": 50, "avg_power_watts": 200, "energy_per_inference_millijoules": 2000}
    expected["energy_efficiency_tops_per_watt"] = 2 * 3 * 16 * 3 / 2 / 1e12
    assert {name: result[name] for name in expected} == pytest.approx(expected, rel=0.02, abs=0)


def test_the_counter_is_read_through_nvml(tmp_path, monkeypatch):
    source = """
    extern "C" {
    int nvmlInit_v2() { return 0; }
    int nvmlShutdown() { return 0; }
    const char* nvmlErrorString(int) { return "Not Found"; }
    int nvmlDeviceGetHandleByUUID(const char* uuid, long* device) { *device = 1L << 40; return uuid[4] == 'a' ? 0 : 6; }
    int nvmlDeviceGetTotalEnergyConsumption(long device, unsigned long long* mj) { *mj = device; return 0; }
    }"""
    monkeypatch.setattr(nvml, "_LIBRARY", library := str(tmp_path / "nvml.so"))
    with pytest.raises(nvml.NoSensorError, match="not found"):
        nvml.EnergyCounter("GPU-a")
    command = [os.environ.get("CXX", "g++"), "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    assert nvml.EnergyCounter("GPU-a").joules() == 2**40 / 1e3
    with pytest.raises(nvml.NoSensorError, match="ByUUID failed: Not Found"):
        nvml.EnergyCounter("GPU-b")


def test_concurrent_models_run_on_threads_of_their_own(model):
    threads = set()
    model.register_forward_hook(lambda *_: threads.add(threading.current_thread().name))
    benchmark = fw.ConcurrentBenchmark([model, model], "cpu", [X, X], FAST)
    result = benchmark.benchmark_concurrent_execution(2, iterations=2)
    assert result["efficiency"] == pytest.approx(result["sequential_time"] / result["concurrent_time"] / 2)
    assert {name[-2:] for name in threads} >= {"_0", "_1"}
    assert benchmark.get_test_input(model).shape == (1, 16)
    with pytest.raises(ValueError, match="3 models are asked for, of 2"):
        benchmark.benchmark_concurrent_execution(3)
