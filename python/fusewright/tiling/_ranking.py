"""How well the model ranks Fusewright's own schedules, by timing them."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Any

import fusewright as fw
from fusewright import _core

FIRST = 8
TOLERANCE = 0.03


def shapes(count: int, largest: int, seed: int) -> list[tuple[int, int, int]]:
    """(m, n, k), log-uniform: from 1 to half of `largest` rows, and n and k in multiples of 64."""
    generator = random.Random(seed)

    def draw(low: float, high: float) -> float:
        return math.exp(generator.uniform(math.log(low), math.log(high)))

    def side() -> int:
        return 64 * round(draw(max(largest / 32, 64), largest) / 64)

    return [(round(draw(1, largest / 2)), side(), side()) for _ in range(count)]


def measure(backend: str, sizes: list[tuple[int, int, int]], width: int, seconds: float) -> Iterator[dict[str, Any]]:
    """One result for each shape of a linear layer. The sweeps share `seconds`, and each has up to `width` schedules."""
    options = _core.Options()
    options.backend = backend
    options.max_search_seconds = seconds / len(sizes)
    dtype = fw.float32 if backend == "cpu" else fw.float16
    for m, n, k in sizes:
        graph = fw.new_kernel_graph()
        x = graph.new_input(dims=(m, k), dtype=dtype)
        weight = graph.new_input(dims=(k, n), strides=(1, k), dtype=dtype)
        graph.mark_output(graph.matmul(x, weight))
        result = _core.tiling.measure_ranking(graph, options, FIRST, width)
        gap = result["first_seconds"] / result["best_seconds"] - 1
        yield {"m": m, "n": n, "k": k, **result, "gap": gap, "within_tolerance": gap <= TOLERANCE}
