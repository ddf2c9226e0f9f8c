"""`executor="ray"`: each search is a task that has a GPU, or a node's cores, to itself."""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fusewright import _core
from fusewright._backends import get_default_backend
from fusewright._files import text_written_by

# How often a search starts again after its worker has died.
_RETRIES = 3
_SENT = ("max_search_seconds", "seed", "allow_library", "algebraic_moves", "use_cache", "threads")
_connecting = threading.Lock()
_pending: set[Any] = set()


def connect(address: str = "auto") -> Any:
    """Returns the module `ray`. A cluster is never started, and a connection that exists is kept."""
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise ImportError(
            "executor='ray' needs Ray; the extra fusewright[ray] brings it, as does: pip install ray"
        ) from error
    with _connecting:
        if not ray.is_initialized():
            try:
                ray.init(address=address, logging_level="warning", log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise RuntimeError(
                    f"no Ray cluster answers at {address!r}; start one with `ray start --head`, set RAY_ADDRESS, "
                    f"or call ray.init() first ({error})"
                ) from None
    return ray


def search(graph: _core.Graph, options: _core.Options) -> _core.Kernel:
    if kernel := _core.find_cached(graph, options):
        return kernel
    ray = connect()
    backend = get_default_backend() if options.backend == "auto" else options.backend
    fields = {"backend": backend, **{name: getattr(options, name) for name in _SENT}}
    resources = _resources([node["Resources"] for node in ray.nodes() if node["Alive"]], backend)
    task = ray.remote(max_retries=_RETRIES, **resources)(_search_here)
    pending = task.remote(_core.__version__, text_written_by(graph.to_json), fields, options.objectives())
    _pending.add(pending)
    try:
        saved = ray.get(pending)
    except KeyboardInterrupt:
        _cancel_all()
        raise
    except ray.exceptions.RayTaskError as error:
        raise RuntimeError(f"superoptimize: the search failed on Ray's worker: {error.cause}") from error
    except ray.exceptions.RayError as error:
        raise RuntimeError(f"superoptimize: Ray lost the search, after up to {_RETRIES} retries: {error}") from error
    finally:
        _pending.discard(pending)
    try:
        return _core.adopt(graph, options, saved, True)
    except ValueError as error:
        raise RuntimeError(f"superoptimize: the result of Ray's worker cannot be used here: {error}") from None


@contextlib.contextmanager
def waiting_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads for `search`. Ctrl-C reaches only the main thread, so leaving with an exception cancels the searches."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    except BaseException:
        closing = threading.Thread(target=pool.shutdown, kwargs={"cancel_futures": True})
        closing.start()
        while closing.is_alive():  # A thread may be just about to send its search.
            _cancel_all()
            closing.join(0.1)
        raise
    pool.shutdown()


def _cancel_all() -> None:
    for pending in _pending.copy():
        sys.modules["ray"].cancel(pending, force=True)


def _resources(nodes: list[dict[str, float]], backend: str) -> dict[str, float]:
    """What every suitable node can give a task, so that none waits for ever and no two share what they time."""
    unit = "CPU" if backend == "cpu" else "GPU"
    if not (nodes := [each for each in nodes if each.get(unit, 0) >= 1]):
        raise RuntimeError(f"superoptimize: the back end {backend!r} needs a {unit}, and Ray's cluster has none")
    if unit == "CPU":
        return {"num_cpus": int(min(each["CPU"] for each in nodes))}
    return {"num_gpus": 1, "num_cpus": int(min(each.get("CPU", 0) / each["GPU"] for each in nodes))}


def _search_here(version: str, graph_text: str, fields: dict[str, Any], objectives: tuple[float, float, float]) -> str:
    """Runs on a worker, and returns the saved kernel."""
    if version != _core.__version__:
        raise RuntimeError(f"it has Fusewright {_core.__version__}, and the caller {version}")
    graph, options = _core.Graph(), _core.Options()
    graph._from_json_text(graph_text)
    for name, value in fields.items():
        setattr(options, name, value)
    options.set_objectives(*objectives)
    return text_written_by(_core.superoptimize(graph, options, None).save)
