"""The option `cuda_graphs`: calls that recur are replayed."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw

from ._internals import is_symbolic, recorded
from ._nodes import base_of, device_of, name_of, results_of

# Each holds its own scratch memory.
_MAX_GRAPHS = 8


def is_capturing(args: Sequence[Any]) -> bool:
    """Whether the caller is capturing a graph of its own on the device of these inputs."""
    device = next((each.device for each in args if isinstance(each, torch.Tensor) and each.is_cuda), None)
    if device is None:
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def why_not_captured(graph: fx.Graph) -> str | None:
    tensors = [node for node in graph.nodes if node.users and isinstance(results_of(node)[0], torch.Tensor)]
    if len({device_of(node) for node in tensors}) != 1 or device_of(tensors[0]).type != "cuda":
        return "its tensors are not all on one GPU"
    for node in graph.nodes:
        if is_symbolic(recorded(node)) or node.target is torch.ops.aten._local_scalar_dense.default:
            return f"{name_of(node)} has a size or a value that the host must know"
    returned: list[fx.Node] = []
    fx.node.map_arg(graph.output_node().args, returned.append)
    bases = [base_of(node) for node in returned]
    if len(set(bases)) < len(bases) or any(base.op != "call_function" for base in bases):
        return "a result shares its memory with an input or with another result"
    return None


class CudaGraphs:
    """Runs a function as it is at first, and as a CUDA graph once the same addresses have come twice.

    The inputs at the places `pinned` are used where they lie. The others are copied in and the results are copied out,
    so a result stays valid after the next call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: torch.device,
        pinned: Collection[int],
        on_failure: Callable[[str], None],
    ) -> None:
        self._function = function
        self._device = device
        self._pinned = sorted(pinned)
        self._on_failure = on_failure
        self._has_failed = False
        self._graphs: OrderedDict[Hashable, _Captured | None] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        with torch.cuda.device(self._device):
            if self._has_failed or torch.cuda.is_current_stream_capturing():
                return self._function(*args)
            # A thread's first call makes its handles of cuBLAS and cuDNN, which a capture cannot.
            caller = threading.get_ident(), torch.cuda.current_stream().cuda_stream
            key = (*caller, *[args[place].data_ptr() for place in self._pinned])
            with self._lock:
                captured = self._captured_for(key, args)
            return captured.replay(args) if captured else self._function(*args)

    def _captured_for(self, key: Hashable, args: Sequence[Any]) -> _Captured | None:
        if key not in self._graphs:
            self._graphs[key] = None
            if len(self._graphs) > _MAX_GRAPHS:
                oldest = next(iter(self._graphs))
                if self._graphs[oldest]:
                    torch.cuda.synchronize()  # Its last replay may still use its memory.
                del self._graphs[oldest]
            return None
        self._graphs.move_to_end(key)
        if self._graphs[key] is None:
            try:
                self._graphs[key] = _Captured(self._function, args, self._pinned)
            except RuntimeError as error:
                self._has_failed = True
                self._on_failure(f"the capture failed: {str(error).splitlines()[0]}")
        return self._graphs[key]


class _Captured:
    def __init__(self, function: Callable[..., Any], args: Sequence[Any], pinned: Collection[int]) -> None:
        places = (place for place, each in enumerate(args) if isinstance(each, torch.Tensor) and each.is_cuda)
        # Outside inference mode, so that calls in either mode may write them.
        with torch.inference_mode(False), torch.no_grad():
            self._inputs = {place: _blank_like(args[place]) for place in places if place not in pinned}
        self._graph = torch.cuda.CUDAGraph()
        current, side = torch.cuda.current_stream(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(current)
        with torch.cuda.stream(side):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._results = function(*(self._inputs.get(place, each) for place, each in enumerate(args)))
            finally:
                self._graph.capture_end()
        current.wait_stream(side)

    def replay(self, args: Sequence[Any]) -> Any:
        fw.check_indices()
        for place, tensor in self._inputs.items():
            _copy(tensor, args[place])
        self._graph.replay()
        return [_copy(_blank_like(each), each) if isinstance(each, torch.Tensor) else each for each in self._results]


def _blank_like(t: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device)


def _copy(to: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """Between tensors with the same strides. PyTorch refuses to write a broadcast, so its first slice stands for it."""
    if 0 in to.stride():
        once = tuple(slice(None if stride else 1) for stride in to.stride())
        to[once].copy_(source[once])
        return to
    return to.copy_(source)
