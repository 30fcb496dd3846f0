"""Small copies to a GPU, which don't wait for it: their bytes pass through a ring of pinned memory.

They go only to the default stream, which all of rushlight's other streams wait for. Code that has a
tensor's address may use any stream, so it is given one only after `finish`.
"""

from __future__ import annotations

import ctypes

from rushlight.core.devices import device
from rushlight.core.forking import new_lock
from rushlight.engine.cuda import runtime

MOST_BYTES, RING_BYTES = 64 << 10, 1 << 20
_GRAIN = 64


class _Ring:
    def __init__(self, where: device) -> None:
        self._where, self._lock = where, new_lock()
        self._memory = runtime.use(where).cuda.alloc_pinned_memory(RING_BYTES)
        self._used = 0  # the GPU may not have read these bytes yet

    def send(self, target: int, source: int, nbytes: int) -> None:
        calls = runtime.use(self._where).cuda.runtime
        with self._lock:
            if self._used + nbytes > RING_BYTES:
                self._drain()
            staged = self._memory.ptr + self._used
            self._used += -(-nbytes // _GRAIN) * _GRAIN
            ctypes.memmove(staged, source, nbytes)
            calls.memcpyAsync(target, staged, nbytes, calls.memcpyDefault, 0)

    def _drain(self) -> None:
        runtime.use(self._where).cuda.Stream.null.synchronize()
        self._used = 0

    def finish(self) -> None:
        with self._lock:
            if self._used:
                self._drain()


@runtime.remembered
def _rings() -> dict[device, _Ring]:
    return {}


def send(where: device, target: int, source: int, nbytes: int) -> None:
    """The source may change as soon as this returns."""
    rings = _rings()
    (rings.get(where) or rings.setdefault(where, _Ring(where))).send(target, source, nbytes)


def finish(where: device) -> None:
    """Wait until all that was sent has arrived."""
    if ring := _rings().get(where):
        ring.finish()
