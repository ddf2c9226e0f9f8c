"""Quantized weights: making them, reading them from checkpoints, and running them. Only `Linear` needs PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._checkpoint import load
from ._quantize import quantize
from ._weight import Weight, fp8_activations

if TYPE_CHECKING:
    from ._linear import Linear as Linear
else:

    def __getattr__(name):
        if name == "Linear":
            from ._linear import Linear

            return Linear
        raise AttributeError(f"module 'fusewright.quant' has no attribute {name!r}")


__all__ = ["Weight", "fp8_activations", "load", "quantize"]
