"""A configuration as options of the torch.compile back end."""

from __future__ import annotations

import functools
import math
from typing import Any

from torch import fx

from fusewright.torch_backend._internals import recorded
from fusewright.torch_backend._settings import Settings

from .config import LEVELS, OptimizationConfig


def backend_options(config: OptimizationConfig) -> dict[str, Any]:
    options = dict(LEVELS[config.optimization_level])
    if config.max_search_time is not None:
        options["max_search_time"] = config.max_search_time
    if config.objectives is not None:
        options["objectives"] = dict(config.objectives)
    options["fuse"] = config.enable_kernel_fusion
    options["plan_memory"] = config.enable_memory_optimization
    options["channels_last"] = config.enable_conv_optimization
    options |= config.options
    Settings.parse(None, options)  # Now, and not from within Dynamo at the first call.
    return options | {"exclude": functools.partial(_why_excluded, config)}


def _why_excluded(config: OptimizationConfig, node: fx.Node) -> str | None:
    switch = _switch_of(node)
    if switch and not getattr(config, switch):
        return f"{switch} is off"
    exclude = config.options.get("exclude")
    return None if exclude is None else exclude(node)


def _switch_of(node: fx.Node) -> str | None:
    name = str(node.target)
    if "scaled_dot_product" in name or ("softmax" in name and "log_softmax" not in name):
        return "enable_attention_optimization"
    if "embedding" in name:
        return "enable_embedding_optimization"
    if name.startswith("aten.convolution."):
        weight: Any = node.args[1]
        stride: Any = node.args[3]
        window = list(recorded(weight).shape[2:])
        if math.prod(window) > 1 and window in (list(stride), list(stride) * len(window)):
            return "enable_patch_embedding_fusion"
        return "enable_conv_optimization"
    return "enable_conv_optimization" if "batch_norm" in name else None
