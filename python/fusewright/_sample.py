"""The sample input of a PyTorch model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def arguments_of(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A mapping, such as a tokenizer's output, is keywords. A tuple or a list is arguments."""
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return tuple(sample) if isinstance(sample, (tuple, list)) else (sample,), {}
