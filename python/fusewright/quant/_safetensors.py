"""Reads safetensors files: a header's length in 8 bytes, the header in JSON, and then the tensors' bytes."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ._codes import Array

# The format's own limit.
_MOST_JSON_BYTES = 100_000_000
# Types that NumPy lacks are read as their bits.
_STORAGE = {
    "U8": "u1",
    "F8_E4M3": "u1",
    "F8_E8M0": "u1",
    "I32": "<i4",
    "I64": "<i8",
    "F16": "<f2",
    "BF16": "<u2",
    "F32": "<f4",
}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    path: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    nbytes: int

    def __str__(self) -> str:
        return f"{self.name} is {self.dtype}{list(self.shape)}"

    def read(self, *dtypes: str) -> Array:
        """The elements, which must be of one of these types. bfloat16 is widened to float32."""
        if self.dtype not in dtypes:
            raise ValueError(f"{self}, but must be of {' or '.join(dtypes)}")
        storage, count = np.dtype(_STORAGE[self.dtype]), math.prod(self.shape)
        if count * storage.itemsize != self.nbytes:
            raise ValueError(f"{self}, but has {self.nbytes} bytes in {self.path}; the file is damaged")
        array = np.fromfile(self.path, storage, count, offset=self.start).reshape(self.shape)
        return (array.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else array


def parse_json(data: bytes, source: object) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{source} must hold a JSON object")
    return value


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_JSON_BYTES:
        raise ValueError(f"{path} is larger than {_MOST_JSON_BYTES // 10**6} MB")
    return parse_json(path.read_bytes(), path)


def tensors_in(path: Path) -> dict[str, StoredTensor]:
    """Reads only the header."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(8)
        length = int.from_bytes(start, "little")
        if start == b"version ":
            raise ValueError(f"{path} is a Git LFS pointer; fetch the file with: git lfs pull")
        if length > _MOST_JSON_BYTES or size < 8 + length:
            raise ValueError(f"{path} is not a safetensors file, or is cut short")
        header = parse_json(file.read(length), f"the header of {path}")
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        match entry:
            case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(begin), int(end)]} if (
                0 <= begin <= end and all(type(extent) is int and extent >= 0 for extent in shape)
            ):
                if 8 + length + end > size:
                    raise ValueError(f"{path} is cut short: {name} ends at byte {8 + length + end} of {size}")
                tensors[name] = StoredTensor(name, path, dtype, tuple(shape), 8 + length + begin, end - begin)
            case _:
                raise ValueError(f"the header of {path} does not give the dtype, shape and data_offsets of {name}")
    return tensors
