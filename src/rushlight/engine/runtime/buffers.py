"""Large blocks of memory, reused so that a result does not pay for fresh pages."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from rushlight.core.storage import Storage, clock
from rushlight.lazy import np

LARGE = 1 << 20
IDLE_LIMIT = 512 << 20
_ALIGNMENT = 64
_new = object.__new__


class _Block:
    __slots__ = ("address", "capacity", "idle_since", "memory")

    def __init__(self, memory: Any, capacity: int) -> None:
        self.memory, self.capacity, self.idle_since = memory, capacity, 0
        self.address = -(-memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT


class _Idle:
    """Finalizers add blocks at any moment, so a shelf is only ever changed by a single call."""

    __slots__ = ("nbytes", "shelves")

    def __init__(self) -> None:
        self.nbytes = 0
        self.shelves: dict[int, list[_Block]] = {}  # by capacity; each has its oldest block first

    def trim(self, limit: int) -> None:
        """Free the blocks that have been idle longest."""
        while self.nbytes > limit:
            firsts = [block for shelf in [*self.shelves.values()] for block in shelf[:1]]
            if not firsts:
                return
            oldest = min(firsts, key=lambda block: block.idle_since)
            with suppress(ValueError):  # another thread took it
                self.shelves[oldest.capacity].remove(oldest)
                self.nbytes -= oldest.capacity


idle = _Idle()


class _Lease:
    """Owns a block for as long as any storage, NumPy array or DLPack capsule refers to it."""

    __slots__ = ("block",)

    block: _Block

    # The defaults outlive this module's names at shutdown.
    def __del__(self, idle: _Idle = idle, limit: int = IDLE_LIMIT, clock: Any = clock) -> None:
        block = self.block
        if block.capacity <= limit:
            block.idle_since = next(clock)
            idle.nbytes += block.capacity
            idle.shelves[block.capacity].append(block)
            if idle.nbytes > limit:
                idle.trim(limit)


def _new_block(capacity: int) -> _Block:
    # Idle blocks of other sizes make way, so that they add little to the peak.
    idle.trim(max(idle.nbytes - capacity, 0))
    idle.shelves.setdefault(capacity, [])
    try:
        return _Block(np.empty(capacity + _ALIGNMENT, np.uint8), capacity)
    except (MemoryError, ValueError):
        idle.trim(0)
        raise RuntimeError(f"not enough memory to allocate {capacity} bytes") from None


def allocate(nbytes: int) -> Storage:
    """For `LARGE` bytes or more."""
    grain = 1 << (nbytes.bit_length() - 5)  # sizes within a sixteenth share their blocks
    capacity = -(-nbytes // grain) * grain
    try:
        block = idle.shelves[capacity].pop()
        idle.nbytes -= capacity
    except LookupError:
        block = None
    block = block or _new_block(capacity)
    lease = _new(_Lease)
    lease.block = block
    return Storage(lease, block.address, nbytes)


# Once glibc has seen a block this big freed, it stops handing smaller ones back to the system,
# which would cost page faults on every result below LARGE. The block is never touched.
bytes(16 * LARGE)
