"""`OptimizationConfig`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fusewright._search import budget_of, weights_of

# What each level asks of the torch.compile back end.
LEVELS: dict[str, dict[str, Any]] = {
    "fast": {"max_search_time": 0},
    "conservative": {"algebraic_moves": False},
    "balanced": {},
    "aggressive": {"max_search_time": 240},
}
FLOAT_PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_PRECISIONS = [*FLOAT_PRECISIONS, *FLOAT_PRECISIONS.values(), "int8", "int4"]


@dataclass
class OptimizationConfig:
    """What `Optimizer` may do to a model.

    Attributes:
        optimization_level: "fast" times nothing, "conservative" keeps the algebra as written, "balanced" is the back
            end's default, and "aggressive" searches four times as long.
        max_search_time: Seconds for each graph, in the place of the level's.
        target_precision: "fp32", "fp16" or "bf16" runs a copy of the model in that type. "int8" or "int4" quantizes
            the weights of a copy's linear layers. None keeps the model's types, and shares its parameters.
        objectives: Weights for "latency", "memory" and "energy", by which each search chooses among its plans.
        enable_kernel_fusion: False gives each operator kernels of its own.
        enable_memory_optimization: False takes each intermediate tensor from PyTorch, and plans no shared scratch.
        enable_attention_optimization: False leaves attention and softmax to PyTorch.
        enable_patch_embedding_fusion: False leaves convolutions whose stride is their size to PyTorch.
        enable_conv_optimization: False leaves the other convolutions, their layout and batch norms to PyTorch.
        enable_embedding_optimization: False leaves embedding lookups to PyTorch.
        options: More options of the torch.compile back end, such as `freeze`, `strict` and `cuda_graphs`.
    """

    optimization_level: str = "balanced"
    max_search_time: float | None = None
    target_precision: str | None = None
    objectives: Mapping[str, float] | None = None
    enable_kernel_fusion: bool = True
    enable_memory_optimization: bool = True
    enable_attention_optimization: bool = True
    enable_patch_embedding_fusion: bool = True
    enable_conv_optimization: bool = True
    enable_embedding_optimization: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in (("optimization_level", list(LEVELS)), ("target_precision", [*_PRECISIONS, None])):
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"OptimizationConfig: {name} is one of {', '.join(map(repr, choices))}, not {value!r}")
        for name in (each.name for each in fields(self) if each.name.startswith("enable_")):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"OptimizationConfig: {name} is True or False, not {value!r}")
        if not isinstance(self.options, Mapping):
            raise TypeError(f"OptimizationConfig: options is a dict, such as {{'freeze': True}}, not {self.options!r}")
        if self.max_search_time is not None:
            budget_of(self.max_search_time, "OptimizationConfig")
        weights_of(self.objectives)
