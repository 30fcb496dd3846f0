"""Settings of the whole process."""

from __future__ import annotations

from operator import index
from typing import Any

from rushlight.core import devices
from rushlight.engine.backend import routine
from rushlight.engine.runtime import tracing


def get_num_threads() -> int:
    """The most threads that one op uses."""
    tracing.refuse("it asks for the number of threads")
    return int(routine("cpu", "threads.count")())


def set_num_threads(num: int, /) -> None:
    """Limit the threads that one op uses. Results do not depend on it."""
    tracing.refuse("it sets the number of threads")
    if index(num) < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, not {num}")
    routine("cpu", "threads.set_count")(index(num))


def get_default_device() -> devices.device:
    """Where this thread's new tensors go, unless a call says otherwise."""
    return devices.defaults.device


def set_default_device(device: Any) -> None:
    """Choose where this thread's new tensors go. None means the CPU."""
    devices.defaults.device = devices.as_device(device, devices.CPU)
