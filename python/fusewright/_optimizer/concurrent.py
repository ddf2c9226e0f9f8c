"""`ConcurrentBenchmark`."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from .config import OptimizationConfig
from .placement import Placed, check_count, inference


class ConcurrentBenchmark:
    """Runs models one after another, and then at once: each on a thread of its own, and on a GPU a stream of its own.

    Args:
        backend: One of `Optimizer`'s, or "pytorch". For a modelled chip, the times are the host's.
        test_inputs: One for each model. Without them, `get_test_input` makes them.
    """

    def __init__(
        self,
        models: Sequence[Callable[..., Any]],
        backend: str = "auto",
        test_inputs: Sequence[Any] | None = None,
        config: OptimizationConfig | None = None,
    ) -> None:
        self.models = list(models)
        self.backend = backend
        self.test_inputs = test_inputs
        self.config = config
        if test_inputs is not None and len(test_inputs) != len(self.models):
            raise ValueError(f"ConcurrentBenchmark: {len(self.models)} models have {len(test_inputs)} test_inputs")

    def get_test_input(self, model: nn.Module) -> Any:
        """One random sample that fits the model's first layer."""
        first = next((each for each in model.modules() if isinstance(each, (nn.Linear, nn.Conv2d, nn.Embedding))), None)
        if first is None:
            raise ValueError(f"ConcurrentBenchmark: pass test_inputs, since {type(model).__name__} shows no input size")
        if isinstance(first, nn.Embedding):
            return torch.randint(first.num_embeddings, (1, 16))
        shape = (1, first.in_features) if isinstance(first, nn.Linear) else (1, first.in_channels, 224, 224)
        return torch.randn(shape, dtype=first.weight.dtype)

    def benchmark_concurrent_execution(self, num_concurrent_models: int, iterations: int = 20) -> dict[str, Any]:
        """Times are the seconds for one call of each of the first models, as means over `iterations`."""
        count = num_concurrent_models
        check_count("benchmark_concurrent_execution: num_concurrent_models", count)
        check_count("benchmark_concurrent_execution: iterations", iterations)
        if count > len(self.models):
            raise ValueError(f"benchmark_concurrent_execution: {count} models are asked for, of {len(self.models)}")
        with contextlib.ExitStack() as stack:
            placed = [self._placed(stack.enter_context(inference(self.models[i])), i) for i in range(count)]
            for each in placed:
                each()
            sequential = sum(_span([each], iterations) for each in placed) / iterations
            concurrent = _span(placed, iterations) / iterations
        return {
            "sequential_time": sequential,
            "concurrent_time": concurrent,
            "speedup": sequential / concurrent,
            "efficiency": sequential / concurrent / count,
            "measured_on": ", ".join(sorted({str(each.device) for each in placed})),
        }

    def _placed(self, model: nn.Module, position: int) -> Placed:
        sample = self.get_test_input(model) if self.test_inputs is None else self.test_inputs[position]
        return Placed(model, sample, self.backend, self.config)


def _span(models: Sequence[Placed], iterations: int) -> float:
    """The seconds from when all have warmed up on their threads until the last has made its calls."""
    ready = threading.Barrier(len(models))

    def work(model: Placed) -> tuple[float, float]:
        stream = torch.cuda.Stream(model.device) if model.device.type == "cuda" else None  # type: ignore[no-untyped-call]
        with torch.no_grad(), torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            try:
                model()
            finally:
                ready.wait()
            began = time.perf_counter()
            for _ in range(iterations):
                model()
            return began, time.perf_counter()

    with ThreadPoolExecutor(len(models)) as pool:
        starts, ends = zip(*pool.map(work, models), strict=True)
    return float(max(ends) - min(starts))
