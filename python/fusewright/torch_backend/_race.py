"""Times a kernel against the PyTorch operators that it would replace."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw

from ._assembly import in_pytorch
from ._internals import recorded, stall_gpu
from ._nodes import bytes_of
from ._partition import Region

# PyTorch must be this many times as fast. That covers the noise, and the cut in a run of kernels.
_MARGIN = {"cpu": 1.3, "cuda": 1.15}
_ROUNDS = 3
_CALLS_PER_ROUND = 8
_ENOUGH_SECONDS = 0.05
# PyTorch is not asked to store a value beyond both this and the region's own tensors, as scores may be.
_LARGE_BYTES = 1 << 26
# About a quarter of a millisecond, in which the host can enqueue an operator and its views.
_STALL_CYCLES = 400_000


def lead_of_pytorch(regions: Sequence[Region], kernel: fw.Kernel, examples: Mapping[fx.Node, Any]) -> float | None:
    """How many times as fast PyTorch is, or None unless it is clearly faster.

    The regions are equal. Each reads its own weights from `examples`, so that the caches are as cold as in the model.
    Nothing of the caller's is written.
    """
    first, theirs = regions[0], in_pytorch(regions[0])
    own_bytes = sum(map(bytes_of, (*first.inputs, *first.outputs)))
    if max(map(bytes_of, first.nodes)) > max(own_bytes, _LARGE_BYTES):
        return None
    own = [examples[node] if _is_usable(node, examples) else _stand_in(recorded(node)) for node in first.inputs]
    calls = [
        [examples[node] if _is_usable(node, examples) else other for node, other in zip(inputs, own, strict=True)]
        for inputs in (regions[turn % len(regions)].inputs for turn in range(_CALLS_PER_ROUND))
    ]
    contenders = (lambda *tensors: kernel(inputs=tensors), theirs)
    best = [float("inf")] * 2
    with torch.no_grad():
        for function in contenders:
            function(*calls[0])
        for _ in range(_ROUNDS):
            best = [min(old, _seconds(each, calls, first)) for old, each in zip(best, contenders, strict=True)]
            if best[0] <= _MARGIN[first.device.type] * best[1]:
                return None
    return best[0] / best[1]


def _is_usable(node: fx.Node, examples: Mapping[fx.Node, Any]) -> bool:
    return node in examples and examples[node].is_floating_point()


def _stand_in(like: torch.Tensor) -> torch.Tensor:
    """Zero is an index of every tensor."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(like.shape, like.stride(), strict=True))
    value = 1 if like.is_floating_point() or like.dtype == torch.bool else 0
    return torch.full((span,), value, dtype=like.dtype, device=like.device).as_strided(like.shape, like.stride())


def _seconds(function: Callable[..., Any], calls: Sequence[Sequence[torch.Tensor]], region: Region) -> float:
    """Of one call. On a GPU the calls queue up behind a stall, so the host's time does not count."""
    if region.device.type == "cpu":
        began, count = time.perf_counter(), 0
        while count < len(calls) and time.perf_counter() < began + _ENOUGH_SECONDS:
            function(*calls[count])
            count += 1
        return (time.perf_counter() - began) / count
    with torch.cuda.device(region.device):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        stall_gpu(_STALL_CYCLES * len(calls) * len(region.nodes))
        start.record()
        for tensors in calls:
            function(*tensors)
        end.record()
        end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / len(calls)
