"""Large blocks of memory, reused so that a result does not pay for fresh pages."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from rushlight.core.storage import Storage
from rushlight.lazy import np

LARGE = 1 << 20
IDLE_LIMIT = 512 << 20
_ALIGNMENT = 64
_CAPACITY = itemgetter(0)


class _Block(NamedTuple):
    capacity: int
    address: int  # distinct for each block, so comparing two never reaches the memory
    memory: Any


# Oldest first. Finalizers append at any moment, so every step on it is a single call.
_idle: deque[_Block] = deque()


class _Lease:
    """Owns a block for as long as any storage, NumPy array or DLPack capsule refers to it."""

    __slots__ = ("block",)

    def __init__(self, block: _Block) -> None:
        self.block = block

    def __del__(self, idle: deque[_Block] = _idle, limit: int = IDLE_LIMIT) -> None:
        if self.block.capacity <= limit:
            idle.append(self.block)
            if sum(map(_CAPACITY, idle.copy())) > limit:
                _trim(limit)


def idle_bytes() -> int:
    return sum(map(_CAPACITY, _idle.copy()))


def _trim(limit: int) -> None:
    with suppress(IndexError):  # another thread emptied it
        while idle_bytes() > limit:
            _idle.popleft()


def _new_block(capacity: int) -> _Block:
    # Idle blocks of other sizes make way, so that they add little to the peak.
    _trim(max(idle_bytes() - capacity, 0))
    try:
        memory = np.empty(capacity + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        _idle.clear()
        raise RuntimeError(f"not enough memory to allocate {capacity} bytes") from None
    return _Block(capacity, -(-memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT, memory)


def allocate(nbytes: int) -> Storage:
    grain = 1 << max(nbytes.bit_length() - 5, 0)  # sizes within a sixteenth share their blocks
    capacity = -(-nbytes // grain) * grain
    for block in reversed(_idle.copy()):
        if block.capacity == capacity:
            try:
                _idle.remove(block)
                break
            except ValueError:  # another thread took it
                continue
    else:
        block = _new_block(capacity)
    return Storage(_Lease(block), block.address, nbytes)


# Once glibc has seen a block this big freed, it stops handing smaller ones back to the system,
# which would cost page faults on every result below LARGE. The block is never touched.
bytes(16 * LARGE)
