"""Descriptions of chips."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

from fusewright import _core

from ._workload import DType


class Chip:
    """What a chip file says. `load_chip` makes one, and it never changes.

    `kind` is "xpu", "cpu", "tpu", "gpu" or "cim". `checked` is "no", or the measurements that the description was
    compared with. `text` is the file, to copy and edit. `chip["l1.capacity"]` is a value in bytes, seconds or joules.
    """

    def __init__(self, native: Any) -> None:
        self._native = native
        facts = native.facts()
        self.name: str = facts["name"]
        self.title: str = facts["title"]
        self.kind: str = facts["kind"]
        self.checked: str = facts["checked"]
        self.cores: int = facts["cores"]
        self.memory_bytes_per_second: float = facts["memory_bytes_per_second"]
        self.text: str = facts["text"]

    @cached_property
    def parameters(self) -> dict[str, str]:
        """Each key's value as the file spells it."""
        return {key: text for key, text, _ in self._native.parameters()}

    def __getitem__(self, key: str) -> Any:
        for name, text, value in self._native.parameters():
            if name == key:
                return text if value is None else value
        raise KeyError(f"{self.name} has no key {key!r}")

    def peak_flops(self, dtype: Any = DType.FP16) -> float:
        """A type that the chip does not multiply runs at the rate of the next wider one."""
        return float(self._native.peak_flops(DType(dtype).value))

    def replace(self, values: Mapping[str, Any]) -> Chip:
        """A copy with other values, such as {"memory.bandwidth": "2 TB/s"}. A bare number keeps the file's unit."""
        native = self._native
        for key, value in values.items():
            native = native.edited(key, ("yes" if value else "no") if isinstance(value, bool) else str(value))
        return Chip(native)

    def __repr__(self) -> str:
        return f"<Chip {self.name}: {self.kind}, {self.cores} cores, checked against measurements: {self.checked}>"


ChipLike: TypeAlias = Chip | str | os.PathLike[str]


def load_chip(chip: ChipLike) -> Chip:
    """A built-in chip by its name, or a file. Raises ValueError, which names each fault of a file with its line."""
    if isinstance(chip, Chip):
        return chip
    if not isinstance(chip, (str, os.PathLike)):
        raise TypeError(f"a chip is a name, a path or a Chip, not {type(chip).__name__}")
    return Chip(_core.tiling.load_chip(os.fsencode(chip if isinstance(chip, str) else os.path.join(os.curdir, chip))))


def builtin_chips() -> list[Chip]:
    return [Chip(native) for native in _core.tiling.builtin_chips()]
