"""Times contenders against one another with cold caches: each walks over copies of its inputs, and they take turns."""

from __future__ import annotations

import importlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

# One walk touches this much, which is more than a last-level cache holds.
_COLD_BYTES = 300_000_000
_MOST_COPIES = 200
_ROUNDS = 7
# After this long, the rounds end at the next odd count.
_MOST_SECONDS = 90

Copies = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Counts:
    """Calls before the timing, and in all its rounds together. Each is rounded up to fill the rounds."""

    warmup: int
    repeat: int

    @staticmethod
    def lasting(calls_per_round: float) -> Counts:
        return Counts(0, math.ceil(_ROUNDS * calls_per_round))


def results_of(result: Any) -> Sequence[Any]:
    return result if isinstance(result, (tuple, list)) else [result]


class Trial(Protocol):
    def seconds_per_call(self) -> float:
        """Runs one round."""

    def output(self) -> Any:
        """What the timed code gives for the last copy."""


class CpuTrial:
    # A thread pool spins for up to 0.2 s after its last task, which would take cores from the next contender.
    _SETTLE_SECONDS = 0.25
    # Short rounds let the contenders meet the same state of a shared machine.
    _ROUND_SECONDS = 0.15

    def __init__(self, function: Callable[..., Any], copies: Copies, counts: Counts | None = None) -> None:
        self._function = function
        self._copies = copies
        self._walk = itertools.cycle(copies)
        self._calls = math.ceil(counts.repeat / _ROUNDS) if counts else len(copies)
        self._round_seconds = math.inf if counts else self._ROUND_SECONDS
        for _ in range(counts.warmup if counts else 0):
            function(*next(self._walk))

    def seconds_per_call(self) -> float:
        time.sleep(self._SETTLE_SECONDS)
        self._function(*next(self._walk))
        began, calls, seconds = time.perf_counter(), 0, 0.0
        while calls < self._calls and seconds < self._round_seconds:
            self._function(*next(self._walk))
            calls, seconds = calls + 1, time.perf_counter() - began
        return seconds / calls

    def output(self) -> Any:
        return self._function(*self._copies[-1])


class CudaTrial:
    """Replays a CUDA graph of the whole walk, so that Python is not timed."""

    def __init__(self, function: Callable[..., Any], copies: Copies, counts: Counts | None = None) -> None:
        cuda = importlib.import_module("torch.cuda")
        # The graph holds only addresses, so this object keeps the code and the tensors alive.
        self._function = function
        self._copies = copies
        self._start = cuda.Event(enable_timing=True)
        self._end = cuda.Event(enable_timing=True)
        self._graph = cuda.CUDAGraph()
        stream = cuda.Stream()
        cuda.synchronize()
        with cuda.stream(stream):
            function(*copies[0])  # Compiles, and lets libraries set up their memory for this stream.
        cuda.synchronize()
        with cuda.graph(self._graph, stream=stream):
            for inputs in copies[:-1]:
                function(*inputs)
            self._output = function(*copies[-1])
        self._replays = math.ceil(counts.repeat / _ROUNDS / len(copies)) if counts else 5
        for _ in range(math.ceil(counts.warmup / len(copies)) if counts else 0):
            self._graph.replay()

    def seconds_per_call(self) -> float:
        self._graph.replay()
        self._start.record()
        for _ in range(self._replays):
            self._graph.replay()
        self._end.record()
        self._end.synchronize()
        milliseconds: float = self._start.elapsed_time(self._end)
        return milliseconds / 1e3 / self._replays / len(self._copies)

    def output(self) -> Any:
        for each in results_of(self._output):
            each.fill_(float("nan"))  # Work that the capture missed must not pass for a result.
        self._graph.replay()
        return self._output


def new_trial(device_type: str, function: Callable[..., Any], copies: Copies, counts: Counts | None = None) -> Trial:
    return (CudaTrial if device_type == "cuda" else CpuTrial)(function, copies, counts)


def cold_copies(device_type: str, inputs: Sequence[Any], copy: Callable[[Any], Any]) -> Copies:
    """Enough copies of the inputs, arrays or tensors, that none is in a cache when its turn comes again."""
    # On a GPU, eight calls make the launch of their graph negligible.
    fewest = 8 if device_type == "cuda" else 2
    count = min(max(_COLD_BYTES // sum(each.nbytes for each in inputs) + 1, fewest), _MOST_COPIES)
    return [inputs, *([copy(each) for each in inputs] for _ in range(count - 1))]


def median_seconds(trials: Mapping[str, Trial]) -> dict[str, float]:
    began = time.perf_counter()
    rounds: list[dict[str, float]] = []
    while len(rounds) < _ROUNDS and not (len(rounds) % 2 and time.perf_counter() - began > _MOST_SECONDS):
        rounds.append({name: trial.seconds_per_call() for name, trial in trials.items()})
    return {name: statistics.median(each[name] for each in rounds) for name in trials}
