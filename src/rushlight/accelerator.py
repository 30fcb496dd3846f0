"""The machine's accelerator, whatever its kind. For rushlight that can only be CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import cuda
from rushlight.core.devices import device


def is_available() -> bool:
    """Whether there is an accelerator."""
    return cuda.is_available()


def device_count() -> int:
    """The number of accelerators."""
    return cuda.device_count()


def current_accelerator(check_available: bool = False) -> device | None:
    """The kind of accelerator, or None."""
    return device("cuda") if is_available() else None


def _forwarded(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_available():
            raise RuntimeError(f"{name} needs an accelerator, and there is none")
        return getattr(cuda, name)(*args, **kwargs)

    return call


current_device_index = current_device_idx = _forwarded("current_device")
set_device_index = set_device_idx = _forwarded("set_device")
current_stream, set_stream = _forwarded("current_stream"), _forwarded("set_stream")
synchronize, empty_cache = _forwarded("synchronize"), _forwarded("empty_cache")
memory_allocated = _forwarded("memory_allocated")
max_memory_allocated = _forwarded("max_memory_allocated")
memory_reserved = _forwarded("memory_reserved")
max_memory_reserved = _forwarded("max_memory_reserved")
memory_stats = _forwarded("memory_stats")
reset_peak_memory_stats = _forwarded("reset_peak_memory_stats")
