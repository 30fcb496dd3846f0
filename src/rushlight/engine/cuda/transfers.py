"""Copies between devices."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from rushlight.core.devices import CPU, device
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.backend import empty, plan
from rushlight.engine.cuda import memory, runtime
from rushlight.engine.runtime.program import Call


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


def read_word(where: device, address: int) -> int:
    word = ctypes.c_int64()
    queue(where, ctypes.addressof(word), address, 8).synchronize()
    return word.value


def uploaded(tensor: Tensor, where: device) -> Tensor:
    """A contiguous CPU tensor's copy on a GPU."""
    spec = tensor._spec
    result = memory.new_tensor(Spec(spec.dtype, spec.shape, None, where))
    _move(result, tensor)
    return result


def _move(target: Tensor, source: Tensor) -> None:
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
    else:
        memory.hold_until_done(on_host, stream)


def copy(target: Spec, source: Spec) -> Launch:
    """As `map.copy` in place, for tensors on two devices. The source's device converts."""
    arrival = target if target.is_dense and not target.first else target.fresh()
    departure = Spec(arrival.dtype, arrival.shape, arrival.strides, source.device)
    lies_so = source.dtype is arrival.dtype and source.shape == arrival.shape and not source.first
    lies_so = lies_so and source.follows(arrival.memory_order())
    pack = None if lies_so else plan("map.copy", Call("copy_", [departure], [source]))
    unpack = arrival is not target and plan("map.copy", Call("copy_", [target], [arrival], True))

    def launch(into: Tensor, tensor: Tensor) -> Tensor:
        if into._spec is not target or tensor._spec is not source:
            raise RuntimeError(f"copy_: planned for {[target, source]}, but launched with others")
        landing = empty(arrival) if unpack else into
        landing._storage.note_write()
        if target.numel:
            _move(landing, pack(tensor) if pack else tensor)
        return unpack(into, landing) if unpack else into

    return launch
