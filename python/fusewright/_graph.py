"""What a graph does besides holding operators."""

from __future__ import annotations

import codecs
import enum
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fusewright import _arrays, _core, _search
from fusewright._files import write_whole


class PackedType(str, enum.Enum):
    """Codes that no `DType` describes. They are stored in integers, the first in the lowest bits."""

    uint4 = "uint4"
    int4 = "int4"
    float4_e2m1 = "float4_e2m1"
    float8_e8m0 = "float8_e8m0"

    def __str__(self) -> str:
        return self.value


class Graph(_core.Graph):
    """A tensor program under construction.

    Operators broadcast as in NumPy and promote types as in PyTorch. Bad arguments raise ValueError or TypeError and
    leave the graph as it was.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kernels: dict[int | None, tuple[int, _core.Kernel]] = {}

    def superoptimize(
        self,
        backend: str | None = "auto",
        config: str | None = None,
        max_search_time: float = 60,
        verbose: bool = False,
        seed: int = 0,
        allow_library: bool = True,
        previous_checkpoint: str | os.PathLike[str] | None = None,
        *,
        algebraic_moves: bool = True,
        use_cache: bool = True,
        device: Any = None,
        objectives: Mapping[str, float] | None = None,
        executor: str | None = None,
        **hints: Any,
    ) -> _core.Kernel:
        """Searches for the fastest kernel that is equal to this graph.

        Args:
            backend: One of `get_available_backends()`. "auto" takes the GPU if there is one.
            config: "mlp", "attention" or "lora". A hint that is never needed: the search is the same without it.
            max_search_time: Seconds for searching, compiling and timing. With 0, the cost model's first choice is
                compiled, checked and returned untimed.
            verbose: Shows progress on standard error.
            seed: For the search's random choices and its test data.
            allow_library: Permits calls of vendor libraries as candidates.
            previous_checkpoint: A file in which the search is saved as it goes. A finished search is answered from it,
                and an unfinished one is resumed.
            algebraic_moves: False keeps the algebra as written.
            use_cache: False neither reads nor writes the disk cache.
            device: A GPU's index, "cpu", "cuda:1" or a `torch.device`.
            objectives: Weights for "latency", "memory" and "energy". By default only latency counts.
            executor: "ray" searches on a Ray cluster. The default, "threads", searches in this process.
            hints: Mirage's tuning keywords, such as `griddims` and `warmup_iters`. The search does not need them.

        Warns:
            RuntimeWarning: If the kernel did not pass every check, or "auto" could not use a GPU that is there.
        """
        options = _search.options_for(backend, device, max_search_time, seed)
        options.allow_library = bool(allow_library)
        options.algebraic_moves = bool(algebraic_moves)
        options.use_cache = bool(use_cache)
        options.set_objectives(*_search.weights_of(objectives))
        _search.apply_hints(options, config, hints)
        kernel = _search.search(self, options, verbose, previous_checkpoint, executor)
        _search.warn_about(kernel, options)
        return kernel

    def __call__(self, *tensors: Any, inputs: Sequence[Any] | None = None, **keywords: Any) -> Any:
        """Runs the graph as a kernel would, without a search. The first call on a device compiles it."""
        given = inputs if isinstance(inputs, list | tuple) else tensors
        device = _arrays.gpu_of(given[0]) if given else None
        revision, kernel = self._kernels.get(device, (None, None))
        if kernel is None or revision != self._revision:
            revision = self._revision
            kernel = self.superoptimize(device="cpu" if device is None else device, max_search_time=0)
            self._kernels[device] = revision, kernel
        return kernel(*tensors, **keywords) if inputs is None else kernel(*tensors, inputs=inputs, **keywords)

    def visualize(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes a `.dot` file, and an image beside it if Graphviz is installed. Returns the files written.

        The image is a PNG, unless `path` ends in `.svg` or `.pdf`.
        """
        path = Path(path)
        stem = path.with_suffix("") if path.suffix in (".dot", ".pdf", ".png", ".svg") else path
        source = Path(f"{stem}.dot")
        kind = path.suffix[1:] if path.suffix in (".pdf", ".svg") else "png"
        write_whole(source, self.to_dot().encode())
        dot = shutil.which("dot")
        if dot is None:
            return [source]
        drawn = subprocess.run([dot, f"-T{kind}"], input=source.read_bytes(), capture_output=True, check=False)
        if drawn.returncode != 0:
            raise RuntimeError(f"visualize: {dot} failed on {source}: {drawn.stderr.decode(errors='replace').strip()}")
        image = Path(f"{stem}.{kind}")
        write_whole(image, drawn.stdout)
        return [source, image]


def new_kernel_graph() -> Graph:
    """An empty graph."""
    return Graph()


def load_graph(path: str | os.PathLike[str]) -> Graph:
    """The graph in a file of `Graph.to_json`, or the one that a saved kernel carries. No native code is loaded."""
    graph = Graph()
    if not is_saved_kernel(Path(path)):
        graph.from_json(path)
        return graph
    try:
        if not (text := _core.saved_graph(path)):
            raise ValueError("it was saved without its graph; build that again with the code that made it")
        graph._from_json_text(text)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return graph


def is_saved_kernel(path: Path) -> bool:
    """By its first key, so that a kernel that is cut short is not called a bad graph. A pipe is left unread."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"".join(file.read(64).removeprefix(codecs.BOM_UTF8).split()).startswith(b'{"contents":')
