"""`BenchmarkSuite`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

import fusewright as fw
from fusewright.bench.memory import memory_growth

from .config import OptimizationConfig
from .optimizer import chip_of, device_type_of
from .placement import EAGER, Placed, check_count, inference
from .tensors import bytes_in, tensors_in

_MEMORY_CALLS = 3


class BenchmarkSuite:
    """Times one model on several back ends, a call at a time, with Python included and warm caches.

    Args:
        test_data: A tensor, a tuple of arguments or a mapping of keywords. Its first tensor's first axis is the batch.
        backends: "pytorch" is the model as it is, and the others are those of `Optimizer`. By default: "pytorch",
            those that have a GPU here or else "cpu", and "yica".
    """

    def __init__(
        self,
        model: Callable[..., Any],
        test_data: Any,
        backends: Sequence[str] | None = None,
        config: OptimizationConfig | None = None,
    ) -> None:
        if isinstance(backends, str):
            backends = [backends]
        self.model = model
        self.test_data = test_data
        if backends is None:
            gpus = [name for name in fw.get_available_backends() if device_type_of(name) == "cuda"]
            backends = [EAGER, *(gpus or ["cpu"]), "yica"]
        self.backends = list(backends)
        self.config = config
        self.results: dict[str, dict[str, Any]] = {}
        if not tensors_in(test_data):
            raise TypeError("BenchmarkSuite: test_data holds no tensor; give a tensor, a tuple or a mapping of them")
        for backend in self.backends:
            if backend != EAGER:
                chip_of(backend)  # A misspelt name is refused before any other has taken its time.

    def run_benchmark(self, iterations: int = 100, warmup_iterations: int = 10) -> dict[str, dict[str, Any]]:
        """The figures of each back end. One that cannot run here has only `available`, False, and a `reason`."""
        check_count("run_benchmark: iterations", iterations)
        check_count("run_benchmark: warmup_iterations", warmup_iterations, 0)
        self.results = {}
        with inference(self.model) as model:
            expected = _floats_of(Placed(model, self.test_data, EAGER, None)())
            for backend in self.backends:
                runs = backend in (EAGER, "auto") or chip_of(backend) or fw.is_backend_available(backend)
                if runs:
                    self.results[backend] = self._measure(model, backend, expected, iterations, warmup_iterations)
                else:
                    self.results[backend] = {"available": False, "reason": fw.get_backend_info(backend)["detail"]}
        return self.results

    def _measure(
        self, model: nn.Module, backend: str, expected: Sequence[Tensor], iterations: int, warmup_iterations: int
    ) -> dict[str, Any]:
        placed = Placed(model, self.test_data, backend, self.config)
        first_seconds = placed.seconds_of_call()
        error = _largest_error(_floats_of(placed()), expected)
        megabytes = _megabytes(placed)
        for _ in range(warmup_iterations):
            placed()
        latencies = 1e3 * np.array([placed.seconds_of_call() for _ in range(iterations)])
        batch = next(iter(tensors_in(self.test_data)[0].shape), 1)
        result: dict[str, Any] = {
            "available": True,
            "measured_on": str(placed.device),
            "avg_latency_ms": float(latencies.mean()),
            "std_latency_ms": float(latencies.std()),
            "min_latency_ms": float(latencies.min()),
            "max_latency_ms": float(latencies.max()),
            **{f"p{share}_latency_ms": float(np.percentile(latencies, share)) for share in (50, 90, 99)},
            "throughput_samples_per_sec": float(1e3 * batch / latencies.mean()),
            "avg_memory_mb": float(np.mean(megabytes)) if megabytes else None,
            "peak_memory_mb": max(megabytes, default=None),
            "first_call_ms": 1e3 * first_seconds,
            "error": error,
        }
        if (report := placed.report) is None:
            return result
        searches = [region.report for region in report.regions]
        result["kernels"] = sum(len(each.kernels) for each in searches)
        result["kernel_devices"] = sorted({f"{each.backend}: {each.device}" for each in searches})
        result["fallbacks"] = len(report.fallbacks)
        if report.chip:
            result["modelled_latency_ms"] = report.modelled_latency_ms
            result["modelled_energy_millijoules"] = report.modelled_energy_millijoules
            result["modelled_cim_utilization"] = report.cim_utilization
        return result


def _floats_of(result: Any) -> list[Tensor]:
    return [each.detach().cpu().double() for each in tensors_in(result) if each.is_floating_point()]


def _largest_error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [float((a - b).norm() / (b.norm() or 1)) for a, b in zip(results, expected, strict=True)]
    return float(np.max(errors, initial=0))


def _megabytes(placed: Placed) -> list[float]:
    """The weights and the input, and what each of a few calls adds at its peak."""
    held = bytes_in([*placed.state, *tensors_in(placed.arguments)])
    sizes = []
    for _ in range(_MEMORY_CALLS):
        with memory_growth(placed.device) as growth:
            placed()
        if growth.bytes is not None:
            sizes.append((held + growth.bytes) / 2**20)
    return sizes
