"""Finds CuPy and the GPUs. Nothing imports CuPy before a GPU is asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar

from rushlight.core.devices import device
from rushlight.core.forking import new_lock

_ADVICE = "install rushlight[cuda12] or rushlight[cuda13], and check cuda.is_available() first"
_Made = TypeVar("_Made")
made: dict[Any, Any] = {}  # what this process has from the driver


def remembered(function: Callable[..., _Made]) -> Callable[..., _Made]:
    """As `cache`, but threads that race get the same result."""

    @wraps(function)
    def find(*arguments: Any) -> Any:
        if (found := made.get(key := (function, *arguments))) is None:
            found = made.setdefault(key, function(*arguments))
        return found

    return find


class Unavailable(RuntimeError, AssertionError):
    """No GPU can be used. PyTorch raises one or the other, depending on its build."""


class OutOfMemoryError(RuntimeError):
    """A device has too little memory left."""


@cache
def _survey() -> tuple[Any, int, str]:
    """CuPy, the number of GPUs, and why there is none."""
    try:
        module = import_module("cupy")
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return None, 0, "CuPy is not installed" if missing else f"CuPy does not load ({error})"
    try:
        return module, module.cuda.runtime.getDeviceCount(), "the driver finds no GPU"
    except RuntimeError as error:
        return None, 0, f"the driver finds no GPU ({error})"


def device_count() -> int:
    """The number of CUDA devices that rushlight can use."""
    return _survey()[1]


used: set[int] = set()
_is_forked = False  # from a process that had found a GPU


def _after_fork() -> None:
    global _is_forked
    _is_forked = bool(_survey.cache_info().currsize and device_count())
    used.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    """The driver fails every call there, and its page-locked memory is not even mapped."""
    if _is_forked:
        raise RuntimeError(
            "CUDA can't be used in a forked subprocess, since its parent had started it; use the "
            "'spawn' start method, as by DataLoader(multiprocessing_context='spawn')"
        )


def cupy() -> Any:
    refuse_if_forked()
    module, count, reason = _survey()
    if not count:
        raise Unavailable(f"there is no CUDA device, because {reason}; {_ADVICE}")
    return module


# Held during a capture, and by whatever waits for a whole device, which would spoil the capture.
capturing = new_lock()


def use(where: device) -> Any:
    """CuPy, with `where` as this thread's device. That stays so: every call here names its own."""
    module, number = cupy(), where.index or 0
    if number not in used:
        if number >= device_count():
            raise RuntimeError(f"there is no device {where}; this machine has {device_count()}")
        used.add(number)
    if module.cuda.runtime.getDevice() != number:
        module.cuda.runtime.setDevice(number)
    return module


def wait_for(where: device) -> None:
    """Until the work on all its streams has run."""
    with capturing:
        use(where).cuda.runtime.deviceSynchronize()


def stream_of(where: device) -> Any:
    """The stream on which this thread's work for the device is queued."""
    return use(where).cuda.get_current_stream(where.index or 0)


def stream_number(where: device) -> int:
    """That stream as the exchange protocols name it: the default one is 1."""
    return stream_of(where).ptr or 1


def exhausted(where: device, error: Exception | str) -> OutOfMemoryError:
    return OutOfMemoryError(f"CUDA out of memory on {where}: {error}")


@contextmanager
def calling_cupy(where: device) -> Iterator[Any]:
    """For CuPy's own functions, which allocate."""
    module = use(where)
    try:
        yield module
    except module.cuda.memory.OutOfMemoryError as error:
        raise exhausted(where, error) from None
