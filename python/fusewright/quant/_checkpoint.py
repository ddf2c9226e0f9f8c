"""Finds the quantized layers of a checkpoint, and brings each to the layout of `Weight` without changing a value."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ._codes import Array, packed, unpacked
from ._config import Config, read_config
from ._safetensors import StoredTensor, read_json, tensors_in
from ._weight import Weight

_FLOATS = ("F16", "BF16", "F32")
# Nibble i of an AWQ word holds this column of its eight.
_AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


def load(path: str | os.PathLike[str], format: str | None = None) -> Mapping[str, Weight]:
    """The quantized layers of a safetensors file or a model's folder, by name. Each is read when it is asked for.

    Args:
        format: "gptq", "gptq_v2", "awq", "mxfp4" or "nvfp4". GPTQ and AWQ need it if no configuration file lies beside
            the tensors.
    """
    path = Path(path).expanduser().absolute()
    try:
        tensors = _tensors_under(path)
        config = read_config(path if path.is_dir() else path.parent, format)
        return _Layers(path, _readers(tensors, config))
    except ValueError as error:
        raise ValueError(f"load: {path}: {error}") from None


class _Layers(Mapping[str, Weight]):
    def __init__(self, path: Path, readers: dict[str, Callable[[], Weight]]) -> None:
        self._path = path
        self._readers = readers

    def __getitem__(self, name: str) -> Weight:
        if name not in self:
            raise KeyError(f"{self._path} has no quantized layer {name!r}; its first is {next(iter(self))!r}")
        try:
            return self._readers[name]()
        except ValueError as error:
            raise ValueError(f"load: {self._path}: {name}: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (index := path / "model.safetensors.index.json").is_file():
        shards = read_json(index).get("weight_map")
        if not isinstance(shards, dict) or any(not isinstance(s, str) or Path(s).name != s for s in shards.values()):
            raise ValueError(f"the weight_map of {index.name} must name a file of this folder for each tensor")
        return [path / shard for shard in sorted(set(shards.values()))]
    # macOS leaves a file "._NAME" beside each that it copies to another file system.
    files = sorted(file for file in path.glob("*.safetensors") if not file.name.startswith("."))
    if not files:
        raise ValueError("the folder has no .safetensors file")
    return files


def _tensors_under(path: Path) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for file in _files_under(path):
        for name, tensor in tensors_in(file).items():
            if tensors.setdefault(name, tensor) is not tensor:
                raise ValueError(f"{name} is in both {tensors[name].path.name} and {file.name}; pass one file")
    return tensors


class _Layer:
    """The tensors whose names start with a layer's."""

    def __init__(self, tensors: Mapping[str, StoredTensor], prefix: str, config: Config) -> None:
        self._tensors = tensors
        self._prefix = prefix
        self.config = config

    def has(self, part: str) -> bool:
        return self._prefix + part in self._tensors

    def read(self, part: str, dtypes: tuple[str, ...], shape: tuple[int, ...] | None = None, why: str = "") -> Array:
        if not self.has(part):
            raise ValueError(f"the tensor {self._prefix}{part} is missing")
        tensor = self._tensors[self._prefix + part]
        if shape is not None and tensor.shape != shape:
            raise ValueError(f"{tensor}, but {why} needs {list(shape)}")
        return tensor.read(*dtypes)

    def matrix(self, part: str, *dtypes: str) -> Array:
        array = self.read(part, dtypes)
        if array.ndim != 2 or array.size == 0:
            raise ValueError(f"{self._tensors[self._prefix + part]}, but must be a matrix")
        return array

    def number(self, part: str) -> float:
        array = self.read(part, _FLOATS)
        if array.size != 1 or not 0 < array.item() < np.inf:
            raise ValueError(f"{self._tensors[self._prefix + part]}, but must be one positive number")
        return float(array.item())

    def bias(self) -> Array | None:
        # The original gpt-oss files have mlp1_bias beside mlp1_weight.blocks.
        for name in (f"{self._prefix}bias", f"{self._prefix.removesuffix('weight.')}bias"):
            if name in self._tensors:
                return self._tensors[name].read(*_FLOATS)
        return None


def _int4_groups(layer: _Layer, rows: int, depth: int) -> tuple[int, Array, Array]:
    """The group size, the scales and the nibbles of the zero points, `[groups, rows]`, that GPTQ and AWQ share."""
    size = layer.config.group_size
    if size is None:
        size, left = divmod(depth, len(layer.matrix("scales", *_FLOATS)))
        if left or not size:
            raise ValueError(f"the scales do not divide {depth} inputs evenly; state group_size in the configuration")
    size = depth if size == -1 else min(size, depth)
    groups = -(-depth // size)
    why = f"a 4-bit {layer.config.layout} layer of {depth} inputs and {rows} outputs in groups of {size}"
    scales = layer.read("scales", _FLOATS, (groups, rows), why)
    with np.errstate(over="ignore"):
        half = scales.astype(np.float16)
    zeros = unpacked(layer.read("qzeros", ("I32",), (groups, -(-rows // 8)), why))
    return size, half if np.array_equal(half, scales) else scales, zeros


def _int4(layer: _Layer, codes: Array, size: int, scales: Array, zeros: Array, columns: Array | None = None) -> Weight:
    zero = int(zeros.flat[0]) if (zeros == zeros.flat[0]).all() else np.ascontiguousarray(zeros.T)
    return Weight("int4", packed(codes), np.ascontiguousarray(scales.T), size, zero, columns=columns, bias=layer.bias())


def _gptq(layer: _Layer) -> Weight:
    codes = unpacked(layer.matrix("qweight", "I32").T)
    rows, depth = codes.shape
    size, scales, zeros = _int4_groups(layer, rows, depth)
    if layer.config.layout == "gptq":
        zeros = (zeros + 1) & 15
    columns = None
    if layer.has("g_idx") or layer.config.needs_g_idx:
        groups = layer.read("g_idx", ("I32", "I64"), (depth,), f"a layer of {depth} inputs")
        if not np.array_equal(np.sort(groups), np.arange(depth) // size):
            raise ValueError(f"g_idx does not put {size} inputs in each group")
        if (np.diff(groups) < 0).any():
            columns = np.argsort(groups, kind="stable")
            codes = codes[:, columns]
    return _int4(layer, codes, size, scales, zeros[:, :rows], columns)


def _awq(layer: _Layer) -> Weight:
    def in_order(nibbles: Array) -> Array:
        return nibbles.reshape(len(nibbles), -1, 8)[..., np.argsort(_AWQ_ORDER)].reshape(nibbles.shape)

    codes = in_order(unpacked(layer.matrix("qweight", "I32"))).T
    if codes.shape[1] % 2:
        raise ValueError(f"the layer has an odd number of inputs, {codes.shape[1]}")
    size, scales, zeros = _int4_groups(layer, *codes.shape)
    return _int4(layer, codes, size, scales, in_order(zeros))


def _mxfp4_blocks(layer: _Layer) -> Weight:
    blocks = layer.read("blocks", ("U8",))
    if blocks.ndim < 3 or blocks.shape[-1] != 16 or blocks.size == 0:
        raise ValueError(f"the blocks have the shape {list(blocks.shape)}, but MXFP4 has [..., N, K / 32, 16]")
    scales = layer.read("scales", ("U8", "F8_E8M0"), blocks.shape[:-1], "one scale for each block")
    return Weight("mxfp4", blocks.reshape(*blocks.shape[:-2], -1), scales, 32, bias=layer.bias())


def _fp4_rows(layer: _Layer) -> Weight:
    """The layouts of Model Optimizer and of compressed-tensors."""
    if layer.has("pre_quant_scale"):
        raise ValueError("a pre_quant_scale, as NVFP4_AWQ has, is not supported")
    codes = layer.matrix("weight_packed" if layer.has("weight_packed") else "weight", "U8")
    if layer.config.layout == "mxfp4":
        format, size, dtypes, factor = "mxfp4", 32, ("U8", "F8_E8M0"), None
    else:
        format, size, dtypes = "nvfp4", 16, ("F8_E4M3", "U8")
        is_factor = layer.has("weight_scale_2")
        factor = layer.number("weight_scale_2") if is_factor else 1 / layer.number("weight_global_scale")
    rows, depth = len(codes), 2 * codes.shape[1]
    why = f"an {format} layer of {depth} inputs and {rows} outputs, with its scales in row-major order,"
    scales = layer.read("weight_scale", dtypes, (rows, -(-depth // size)), why)
    return Weight(format, codes, scales, size, tensor_scale=factor, bias=layer.bias())


# For each last part of a name that marks a layer, the layouts that have it, and their readers.
_MARKS: dict[str, dict[str | None, Callable[[_Layer], Weight]]] = {
    "qweight": {"gptq": _gptq, "gptq_v2": _gptq, "awq": _awq},
    "blocks": {"mxfp4": _mxfp4_blocks, None: _mxfp4_blocks},
    "weight_scale_2": {"nvfp4": _fp4_rows, None: _fp4_rows},
    "weight_packed": {"nvfp4": _fp4_rows, "mxfp4": _fp4_rows, None: _fp4_rows},
}


def _readers(tensors: Mapping[str, StoredTensor], config: Config) -> dict[str, Callable[[], Weight]]:
    readers: dict[str, Callable[[], Weight]] = {}
    for name in sorted(tensors):
        for mark, layouts in _MARKS.items():
            prefix = name.removesuffix(mark)
            if prefix == name or prefix[-1:] not in (("", ".", "_") if mark == "blocks" else ("", ".")):
                continue
            if config.layout not in layouts:
                choices = " or ".join(repr(layout) for layout in layouts if layout)
                cause = f"the format is {config.layout}" if config.layout else "no configuration says which"
                raise ValueError(f"{name} belongs to format={choices}, but {cause}")
            readers[prefix[:-1]] = functools.partial(layouts[config.layout], _Layer(tensors, prefix, config))
    if not readers:
        raise ValueError(f"none of its {len(tensors)} tensors is of a GPTQ, AWQ, MXFP4 or NVFP4 layer")
    return readers
