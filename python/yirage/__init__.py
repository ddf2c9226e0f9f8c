"""Another name for `fusewright`, so that programs written for YiRage run. This is an independent implementation."""

from typing import Any

import fusewright as _fusewright
from fusewright import *  # noqa: F403


def __getattr__(name: str) -> Any:
    return getattr(_fusewright, name)
