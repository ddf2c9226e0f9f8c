"""The device's peak rates, and the floor that they put under a program's time."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import fusewright as fw

from .timing import Counts, new_trial

# An empty kernel in a CUDA graph, on an H200.
_CUDA_LAUNCH_SECONDS = 1.5e-6
_POWER_BOUND_SECONDS = 80e-6
_SUSTAINED_ROUND_SECONDS = 0.13


@dataclass(frozen=True)
class Machine:
    backend: str
    device: str
    torch_version: str
    bytes_per_second: float
    flops: float
    # The host time of a call whose kernel does next to nothing.
    empty_call_seconds: float
    # PyTorch's name for where the back end's tensors lie: "cpu", or "cuda" for any GPU.
    device_type: str = "cpu"

    def floor_seconds(self, nbytes: int, flops: float) -> float:
        """Modelled: one launch, and then memory or arithmetic at its peak, whichever takes longer."""
        launch = _CUDA_LAUNCH_SECONDS if self.device_type == "cuda" else 0
        return launch + max(nbytes / self.bytes_per_second, flops / self.flops)

    def sustained_counts(self, nbytes: int, flops: float) -> Counts | None:
        """Long arithmetic takes a GPU to its power limit, where the clock swings. A round must outlast the swings."""
        seconds = flops / self.flops
        if self.device_type != "cuda" or seconds < max(nbytes / self.bytes_per_second, _POWER_BOUND_SECONDS):
            return None
        return Counts.lasting(_SUSTAINED_ROUND_SECONDS / seconds)


def measure_machine(backend: str) -> Machine:
    """The rates are those of PyTorch's sum and matrix product: float16 on a GPU, float32 on a CPU."""
    graph = fw.new_kernel_graph()
    graph.mark_output(graph.new_input(dims=(1,), dtype=fw.float32) + 1)
    trivial = graph.superoptimize(backend=backend, max_search_time=0, use_cache=False)
    gpu = trivial.device is not None
    device_type = "cuda" if gpu else "cpu"
    if gpu and not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} sees no GPU; install a build for yours, or pass --backend cpu")
    block = torch.ones(1 << (29 if gpu else 27), device=device_type)
    side = 4096 if gpu else 1536
    square = torch.randn(side, side, device=device_type, dtype=torch.float16 if gpu else torch.float32)
    return Machine(
        backend=backend,
        device=trivial.report.device,
        device_type=device_type,
        torch_version=str(torch.__version__),
        bytes_per_second=block.nbytes / _best_seconds(device_type, torch.sum, [block]),
        flops=2 * side**3 / _best_seconds(device_type, torch.mm, [square, square]),
        empty_call_seconds=host_seconds(trivial, [block[:1]]),
    )


def _best_seconds(device_type: str, function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> float:
    trial = new_trial(device_type, function, [inputs])
    return min(trial.seconds_per_call() for _ in range(3))


def host_seconds(kernel: fw.Kernel, inputs: Sequence[torch.Tensor]) -> float:
    """How long a call keeps its caller. A GPU's queue holds all the calls of a round, so none waits for the device."""
    calls, rounds = 100, []
    for _ in range(5):
        began = time.perf_counter()
        for _ in range(calls):
            kernel(*inputs)
        rounds.append((time.perf_counter() - began) / calls)
        if inputs[0].is_cuda:
            torch.cuda.synchronize()
    return min(rounds)


def product_flops(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> int:
    """The arithmetic of a function's matrix products, as it is written."""
    with FlopCounterMode(display=False) as counter:
        function(*(each.to("meta") for each in inputs))
    return int(counter.get_total_flops())
