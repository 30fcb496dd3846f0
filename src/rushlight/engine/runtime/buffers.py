"""Large blocks of memory, reused so that a result does not pay for fresh pages."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from rushlight.core.natives import return_free_pages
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

    __slots__ = ("arenas", "grown", "nbytes", "shelves")

    def __init__(self) -> None:
        self.nbytes = 0
        self.shelves: dict[int, list[_Block]] = {}  # by capacity; each has its oldest block first
        self.arenas: list[_Block] = []  # at most one, which all replays share, outside the limit
        self.grown = 0  # bytes of new blocks since it was last used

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


class _ArenaLease(_Lease):
    __slots__ = ()

    def __del__(self, idle: _Idle = idle) -> None:  # type: ignore[override]
        idle.arenas[:], idle.grown = [self.block], 0


def _new_block(capacity: int) -> _Block:
    # Idle blocks of other sizes make way, so that they add little to the peak.
    idle.trim(max(idle.nbytes - capacity, 0))
    idle.shelves.setdefault(capacity, [])
    idle.grown += capacity
    if any(idle.grown > each.capacity for each in idle.arenas[:]):
        idle.arenas.clear()
    try:
        return _Block(np.empty(capacity + _ALIGNMENT, np.uint8), capacity)
    except (MemoryError, ValueError):
        idle.trim(0)
        idle.arenas.clear()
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


def owners_class(nbytes: int) -> type:
    """Of what owns a launch's result of that size."""
    return _Lease if nbytes >= LARGE else bytes


def lease_arena(nbytes: int) -> Storage:
    """For a replay's temporaries, of `LARGE` bytes or more. Any block that is big enough will do."""
    try:
        block = idle.arenas.pop()
    except IndexError:
        block = None
    if block is None or block.capacity < nbytes:
        del block
        block = _new_block(nbytes)
        if nbytes >= 4 * LARGE:
            return_free_pages()  # what the eager calls have freed is too scattered for an arena
    lease = _new(_ArenaLease)
    lease.block = block
    return Storage(lease, block.address, nbytes)


def release() -> None:
    """Give the system back the memory that nothing uses."""
    idle.trim(0)
    return_free_pages()


# Once glibc has seen a block this big freed, it stops handing smaller ones back to the system,
# which would cost page faults on every result below LARGE. The block is never touched.
bytes(16 * LARGE)
