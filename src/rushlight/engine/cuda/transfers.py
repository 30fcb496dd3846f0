"""Copies between devices."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU, device
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cuda import memory, refusals, runtime


class _Patience(threading.local):
    waits = True


_patience = _Patience()


def without_waiting(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, whose copies from and to pinned memory may still run when it returns."""
    before, _patience.waits = _patience.waits, False
    try:
        return function(*arguments)
    finally:
        _patience.waits = before


def queue(where: device, target: int, source: int, nbytes: int) -> Any:
    """Queue a copy of bytes, each end on that GPU or on the host, and return the stream."""
    calls, stream = runtime.cupy().cuda.runtime, runtime.stream_of(where)
    if nbytes:
        calls.memcpyAsync(target, source, nbytes, calls.memcpyDefault, stream.ptr)
    return stream


def read(where: device, target: int, source: int, nbytes: int) -> None:
    """Copy to the host, and wait for that."""
    queue(where, target, source, nbytes).synchronize()
    refusals.raise_if_any()


def read_word(where: device, address: int) -> int:
    word = ctypes.c_int64()
    read(where, ctypes.addressof(word), address, 8)
    return word.value


def from_host(array: Any, where: device) -> Tensor:
    """A contiguous NumPy array's copy on a GPU."""
    result = memory.new_tensor(Spec(dtypes.from_numpy(array.dtype), array.shape, None, where))
    queue(where, address_of(result), array.ctypes.data, array.nbytes).synchronize()
    return result


def move(target: Tensor, source: Tensor) -> None:
    """Between dense tensors that lie alike."""
    to, start = target._spec.device, source._spec.device
    owners, nbytes = (target._storage.owner, source._storage.owner), target._spec.nbytes
    if CPU not in (to, start):
        runtime.stream_of(start).synchronize()
        calls, stream = runtime.cupy().cuda.runtime, runtime.stream_of(to)
        ends = address_of(target), to.index, address_of(source), start.index
        calls.memcpyPeerAsync(*ends, nbytes, stream.ptr)
        stream.synchronize()
        return
    stream = queue(start if to is CPU else to, address_of(target), address_of(source), nbytes)
    on_host = owners[start is CPU]
    if _patience.waits or not getattr(on_host, "page_locked", False):
        stream.synchronize()
        if to is CPU:
            refusals.raise_if_any()
    else:
        memory.hold_until_done(on_host, stream)
