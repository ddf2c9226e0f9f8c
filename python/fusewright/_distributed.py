"""A kernel's sums over ranks, through `torch.distributed`."""

from __future__ import annotations

import sys
from typing import Any


def all_reduce(memory: Any, group: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise RuntimeError("kernel: all_reduce needs a process group; call torch.distributed.init_process_group first")
    torch.distributed.all_reduce(torch.from_dlpack(memory), group=group)
