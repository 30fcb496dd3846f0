"""Finds `nvidia-cudnn-frontend` and the cuDNN behind it, and keeps a handle for each GPU."""

from __future__ import annotations

import sys
import warnings
from functools import cache
from importlib import import_module
from threading import RLock, get_ident
from typing import Any

from rushlight.core.devices import device
from rushlight.engine.cuda import runtime
from rushlight.engine.cuda.queues import gpu_of

# For each release of the frontend, the oldest cuDNN with which it can build every graph here.
# Later releases hand graphs to engines written in Python, and those may import PyTorch.
_OLDEST_CUDNN = {"1.22": 9_19_00} | dict.fromkeys(("1.23", "1.24", "1.25", "1.26"), 9_22_00)
_ADVICE = (
    "install rushlight[cuda12] or rushlight[cuda13] again, and nvidia-cudnn-frontend==1.22.* "
    "if another package needs a cuDNN before 9.22"
)


class _WithoutTorch:
    """A finder that hides PyTorch from one thread. The frontend would load it just to have it."""

    def __init__(self) -> None:
        self._thread = get_ident()

    def find_spec(self, name: str, *others: Any) -> None:
        if name == "torch" and get_ident() == self._thread:
            raise ModuleNotFoundError("cuDNN is being loaded without PyTorch", name=name)


def _imported() -> Any:
    finder: Any = _WithoutTorch()
    sys.meta_path = [finder, *sys.meta_path]  # a new list, as other threads may be reading this one
    try:
        return import_module("cudnn")
    finally:
        sys.meta_path = [each for each in sys.meta_path if each is not finder]


def _unusable(reason: str) -> None:
    warnings.warn(f"cuDNN is not used, because {reason}; {_ADVICE}", stacklevel=1)


@cache
def frontend() -> Any:
    """The module `cudnn`, or None. One that is there but can't serve gives a warning."""
    try:
        module = _imported()
    except (ImportError, OSError) as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "cudnn"):
            _unusable(f"its frontend does not load ({error})")
        return None
    if not hasattr(module, "pygraph"):  # a folder or a file of the program's has that name
        return None
    if (oldest := _OLDEST_CUDNN.get(module.__version__.rpartition(".")[0])) is None:
        _unusable(f"rushlight can't call nvidia-cudnn-frontend {module.__version__}")
        return None
    try:
        version = module.backend_version()
    except RuntimeError as error:
        _unusable(f"the library behind its frontend is missing ({error})")
        return None
    if version < oldest:
        _unusable(f"version {version} is older than frontend {module.__version__} needs")
        return None
    return module


def load_dependencies() -> None:
    """The frontend and cuDNN open these by their bare names, which may not find a wheel's."""
    for name in ("cudart", "cublasLt", "nvrtc"):
        import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)


class _Handle:
    """Threads may share a handle, but not at one time. `with` gives it, with its GPU current."""

    def __init__(self, where: device) -> None:
        load_dependencies()
        self._gpu, self._lock = gpu_of(where), RLock()
        self._gpu.enter()
        self._address: int = frontend().create_handle()

    def __enter__(self) -> int:
        self._gpu.enter()
        self._lock.acquire()
        return self._address

    def __exit__(self, *error: Any) -> None:
        self._lock.release()


handle_of = runtime.remembered(_Handle)
