"""Copies between devices."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU, device
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cuda import memory, refusals, runtime, staging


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


def _wait_for(stream: Any) -> None:
    """After any wait the host may read results, if only those of an earlier `non_blocking` copy."""
    stream.synchronize()
    refusals.raise_if_any()


def read(where: device, target: int, source: int, nbytes: int) -> None:
    """Copy to the host, and wait for that."""
    _wait_for(queue(where, target, source, nbytes))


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
    to, start, nbytes = target._spec.device, source._spec.device, target._spec.nbytes
    if CPU not in (to, start):
        if runtime.stream_of(start).ptr:  # if that is idle, it has not waited for the default one
            staging.finish(start)
        runtime.stream_of(start).synchronize()
        calls, stream = runtime.cupy().cuda.runtime, runtime.stream_of(to)
        ends = address_of(target), to.index, address_of(source), start.index
        calls.memcpyPeerAsync(*ends, nbytes, stream.ptr)
        return _wait_for(stream)
    on_host = (source if start is CPU else target)._storage.owner
    is_pinned = getattr(on_host, "page_locked", False)
    if start is CPU and not is_pinned and _wait_would_go_unnoticed(target):
        staging.send(to, address_of(target), address_of(source), nbytes)
        return refusals.raise_if_any()  # a `non_blocking` copy may have ended by itself
    stream = queue(start if to is CPU else to, address_of(target), address_of(source), nbytes)
    if is_pinned and not _patience.waits:
        return memory.hold_until_done(on_host, stream)
    _wait_for(stream)


def _wait_would_go_unnoticed(target: Tensor) -> bool:
    """In PyTorch a copy to a GPU waits, and programs may lean on that without knowing."""
    spec, storage = target._spec, target._storage
    if spec.nbytes > staging.MOST_BYTES or runtime.stream_of(spec.device).ptr:
        return False
    is_shared = storage.origin.access != OWNED or getattr(storage.origin, "is_exposed", False)
    return not (is_shared or (_patience.waits and memory.is_in_transit()))
