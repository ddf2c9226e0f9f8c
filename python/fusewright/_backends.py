"""Which back ends can run, and which one a search takes when it is not told."""

from __future__ import annotations

import importlib.util
import operator
import os
import sys
from dataclasses import dataclass
from typing import Any

from fusewright import _core


@dataclass
class Defaults:
    backend: str = "auto"
    device: int | None = None


defaults = Defaults()

# In the order in which "auto" tries them. PyTorch calls each one's device "cuda".
GPU_BACKENDS = ("cuda", "maca", "hip")


def backend_of_torch(torch: Any) -> str:
    """The back end of the GPUs that this build of PyTorch is for."""
    if "metax" in str(torch.__version__).lower() or getattr(torch.version, "maca", None):
        return "maca"
    return "hip" if getattr(torch.version, "hip", None) else "cuda"


def gpu_backend() -> str:
    """The back end that a device such as "cuda:0" stands for."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_available():
        return backend_of_torch(torch)
    return _first_available("cuda")


def _first_available(otherwise: str) -> str:
    available = _core.get_available_backends()
    return next((name for name in GPU_BACKENDS if name in available), otherwise)


def announce_nvidia_wheels() -> None:
    """Tells the core which folders hold NVIDIA's wheels, so that it finds the NVRTC that pip installed."""
    try:
        spec = importlib.util.find_spec("nvidia")
    except ValueError:
        return
    if spec is not None and spec.submodule_search_locations:
        folders = (os.path.dirname(folder) for folder in spec.submodule_search_locations)
        os.environ.setdefault("FUSEWRIGHT_PACKAGE_PATH", os.pathsep.join(folders))


def announce_python() -> None:
    """Tells the core which Python to run Triton and candidates in."""
    if not sys.executable:
        return
    os.environ.setdefault("FUSEWRIGHT_PYTHON", sys.executable)
    if not getattr(sys, "frozen", False):  # That program would start the application again.
        serve = "import sys; sys.path.append(sys.argv[1]); import _core; _core.serve_candidates()"
        folder = os.path.dirname(os.path.abspath(_core.__file__))
        _core.set_server_command([os.fsencode(word) for word in (sys.executable, "-I", "-S", "-c", serve, folder)])


def is_backend_available(name: str) -> bool:
    """Whether the back end can run here."""
    return name in _core.get_available_backends()


def get_default_backend() -> str:
    """What `backend="auto"` stands for."""
    if defaults.backend != "auto":
        return defaults.backend
    return _first_available("cpu")


def set_default_backend(name: str) -> bool:
    """Chooses what `backend="auto"` stands for. If that back end cannot run here, changes nothing and returns False."""
    usable = name == "auto" or is_backend_available(name)
    if usable:
        defaults.backend = name
    return usable


def set_gpu_device_id(device_id: int | None) -> None:
    """Chooses the GPU of searches that name none. None is the calling thread's current GPU."""
    if device_id is not None and operator.index(device_id) < 0:
        raise ValueError(f"set_gpu_device_id: GPUs are counted from 0, so there is no {device_id}")
    defaults.device = device_id


def get_backend_info(name: str) -> dict[str, Any]:
    """A back end's `name`, whether it is `available`, and in `detail` its device or what is missing."""
    statuses = {status.name: status for status in _core.backend_statuses()}
    if name not in statuses:
        return {"name": name, "available": False, "detail": f"unknown; the back ends are {', '.join(statuses)}"}
    return {"name": name, "available": statuses[name].available, "detail": statuses[name].detail}


def list_backends(verbose: bool = False) -> None:
    """Prints the back ends that can run here. `verbose` adds their devices, and why the others cannot."""
    for status in _core.backend_statuses():
        if verbose or status.available:
            print(status if verbose else status.name)
