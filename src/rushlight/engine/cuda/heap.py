"""The allocator's native half: the tightest fit among free blocks, which are split and joined again.

A heap serves one stream. Work on a stream runs in order, so a block can be handed out again as soon
as the host drops it. Blocks are cut from segments, which come from CuPy's pool.
"""

from __future__ import annotations

import ctypes
import gc
from typing import Any
from weakref import WeakValueDictionary

from rushlight.core.devices import device
from rushlight.core.element_types import ADDRESS, BOOL, I64
from rushlight.core.natives import immortal
from rushlight.engine.cuda import runtime
from rushlight.engine.cuda.records import Record, in_python, words
from rushlight.engine.language.control import call, cases, define, finish, repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, index, larger, smaller
from rushlight.engine.runtime.objects import NULL

GRAIN = 512
SMALL = 1 << 20  # smaller blocks have a heap of their own, or they would pin large segments
_PAGE, _SHARED_SEGMENT = 2 << 20, 16 << 20
_BINS, _MOST_LOOKS = 64, 32  # two bins for each power of two

# For a checker of memory accesses: the address of a C function that is told `(address, bytes,
# whether in use)`, and the bytes to leave unused after each block.
checker = 0, 0


class Usage(Record):
    """Of one device, in bytes."""

    _fields_ = words("allocated peak peak_reserved checker gap")
    heaps: list[Heap]
    places: WeakValueDictionary[int, Places]
    arenas: dict[int, Any]  # by queue: the memory that its replays share for their temporaries

    def release_idle(self) -> bool:
        """Give CuPy's pool the segments that are wholly free. Says whether there were any."""
        self.arenas.clear()
        for each in [*self.places.values()]:
            each.let_go()
        return sum(heap.release_idle() for heap in [*self.heaps] if not heap.is_permanent) > 0


@runtime.remembered
def usage_of(where: device) -> Usage:
    usage: Usage = immortal(Usage(0, 0, 0, *checker))  # tensors may die at any time
    usage.heaps, usage.arenas, usage.places = [], {}, WeakValueDictionary()
    return usage


class Block(Record):
    """`before` and `after` are its neighbours in its segment; `previous` and `next`, in its bin.

    One that `is_kept` for some `Places` stays out of the bins, and `is_idle` while nothing uses it.
    """

    _fields_ = words("heap start size counted is_free is_kept is_idle before after previous next")


class Places(Record):
    """The two blocks that one of a replay's results had last. A graph needs its addresses to repeat."""

    _fields_ = words("older newer")

    def __init__(self, where: device) -> None:
        self._let_go = in_python(_let_go_of_both, 1)
        usage_of(where).places[id(self)] = self

    def let_go(self) -> None:
        self._let_go(self.address)

    __del__ = let_go


class Heap(Record):
    _fields_ = [*words("usage grow filled is_permanent"), ("bins", ctypes.c_int64 * _BINS)]

    def __init__(self, where: device, is_small: bool) -> None:
        self._where, self._is_small, self._grow = where, is_small, self._add_segment
        self._segments: dict[int, Any] = {}  # by their first blocks
        super().__init__(usage_of(where).address, id(self._grow))
        usage_of(where).heaps.append(immortal(self))

    def _add_segment(self, size: int) -> None:
        """Or else free some memory. Native code then looks for a block again."""
        cuda, usage = runtime.use(self._where).cuda, usage_of(self._where)
        is_shared = not self._is_small and 2 * size <= _SHARED_SEGMENT
        for nbytes in (_SHARED_SEGMENT if is_shared else -(-size // _PAGE) * _PAGE, size):
            try:
                memory = cuda.alloc(nbytes)
            except cuda.memory.OutOfMemoryError as error:
                failure, before = str(error), usage.allocated
                gc.collect()
                if usage.release_idle() or usage.allocated < before:
                    return
                continue
            if not (block := in_python(_add, 3)(self.address, memory.ptr, nbytes)):
                raise MemoryError
            self._segments[block] = memory
            return
        raise runtime.exhausted(self._where, failure)

    def release_idle(self) -> int:
        count = 0
        for block in [*self._segments]:
            if memory := self._segments.pop(block, None):  # so that no other thread looks at it
                if in_python(_remove, 1)(block):
                    count += 1
                else:
                    self._segments[block] = memory
        return count


def _bin_of(size: Value) -> Value:
    power = 63 - call("llvm.ctlz.i64", I64, size, constant(BOOL, False))
    return smaller(2 * (power - GRAIN.bit_length() + 1) + (size >> power - 1 & 1), _BINS - 1)


def _link(block: Any) -> None:
    heap, at = Heap.at(block.heap), _bin_of(block.size)
    block.is_free, block.previous, block.next = 1, 0, heap.bins[at]
    with when(block.next != 0):
        Block.at(block.next).previous = block.address
    heap.bins[at] = block.address
    heap.filled |= 1 << at


def _unlink(block: Any) -> None:
    heap, at = Heap.at(block.heap), _bin_of(block.size)
    block.is_free = 0
    with when(block.next != 0):
        Block.at(block.next).previous = block.previous
    for is_first in cases(block.previous == 0):
        if is_first:
            heap.bins[at] = block.next
            with when(block.next == 0):
                heap.filled &= ~(1 << at)
        else:
            Block.at(block.previous).next = block.next


def _new_block() -> Any:
    return Block.at(call("calloc", ADDRESS, index(1), index(ctypes.sizeof(Block))))


def _tell_checker(block: Any, nbytes: Value, is_used: bool) -> None:
    function = Usage.at(Heap.at(block.heap).usage).checker
    with when(function != 0):
        call(function.to(ADDRESS), None, block.start, nbytes, index(int(is_used)))


def _add() -> None:
    heap, start, size = define(I64, I64, I64, I64)
    block = _new_block()
    with when(block.address != 0):
        block.heap, block.start, block.size = heap, start, size
        _link(block)
        _tell_checker(block, size, False)
    finish(block.address)


def _remove() -> None:
    """A segment's first block, if it is free and spans the segment."""
    block = Block.at(*define(I64, I64))
    with when((block.is_free == 0) | (block.after != 0)):
        finish(index(0))
    _unlink(block)
    call("free", None, block.address.to(ADDRESS))
    finish(index(1))


def tightest(heap: Any, size: Value) -> Value:
    """The address of a free block of at least that size, or 0."""
    best, room = Variable(0), Variable((1 << 63) - 1)
    bins = Variable(heap.filled & -1 << _bin_of(size))
    with repeat() as stop_if:
        stop_if((bins.value == 0) | (best.value != 0))
        found = Variable(heap.bins[call("llvm.cttz.i64", I64, bins.value, constant(BOOL, False))])
        looks = Variable(0)
        with repeat() as leave_if:
            leave_if((found.value == 0) | (room.value == size) | (looks.value == _MOST_LOOKS))
            block = Block.at(found.value)
            with when((block.size >= size) & (block.size < room.value)):
                best.value, room.value = block.address, block.size
            found.value, looks.value = block.next, looks.value + 1
        bins.value &= bins.value - 1
    return best.value


def rounded(nbytes: Value) -> Value:
    return (nbytes + (GRAIN - 1)) & -GRAIN


def take(block: Any, size: Value) -> None:
    """Take a free block from its bin, and leave there what it has beyond that size."""
    _unlink(block)
    with when(block.size > size):
        rest = _new_block()
        with when(rest.address != 0):
            rest.heap, rest.start, rest.size = block.heap, block.start + size, block.size - size
            rest.before, rest.after = block.address, block.after
            with when(rest.after != 0):
                Block.at(rest.after).before = rest.address
            block.size, block.after = size, rest.address
            _link(rest)


def use(block: Any, nbytes: Value) -> None:
    block.is_idle = 0
    usage, block.counted = Usage.at(Heap.at(block.heap).usage), rounded(nbytes)
    usage.allocated += block.counted
    usage.peak = larger(usage.peak, usage.allocated)
    _tell_checker(block, nbytes, True)


def _absorb_following(block: Any) -> None:
    following = Block.at(block.after)
    block.size, block.after = block.size + following.size, following.after
    with when(block.after != 0):
        Block.at(block.after).before = block.address
    call("free", None, following.address.to(ADDRESS))


def give_back(block: Any) -> None:
    Usage.at(Heap.at(block.heap).usage).allocated -= block.counted
    with when(Heap.at(block.heap).is_permanent == 0):  # or else a graph goes on using it
        _tell_checker(block, block.counted, False)
    block.is_idle = 1
    with when(block.is_kept == 0):
        _free(block)


def _free(block: Any) -> None:
    whole = Variable(block.address)
    with when(block.after != 0), when(Block.at(block.after).is_free != 0):
        _unlink(Block.at(block.after))
        _absorb_following(block)
    with when(block.before != 0), when(Block.at(block.before).is_free != 0):
        whole.value = block.before
        _unlink(Block.at(whole.value))
        _absorb_following(Block.at(whole.value))
    _link(Block.at(whole.value))


def idle_among(places: Any, heap: Any) -> Value:
    """The address of a kept block that can be used again, or 0."""
    found = Variable(0)
    for block in map(Block.at, (places.newer, places.older)):
        with when(block.address != 0), when((block.is_idle != 0) & (block.heap == heap.address)):
            found.value = block.address
    return found.value


def keep(places: Any, address: Value) -> None:
    """In place of the older one. The address may be 0."""
    dropped = Block.at(places.older)
    places.older, places.newer = places.newer, address
    with when(address != 0):
        Block.at(address).is_kept = 1
    with when(dropped.address != 0):
        dropped.is_kept = 0
        with when(dropped.is_idle != 0):
            _free(dropped)


def _let_go_of_both() -> None:
    places = Places.at(*define(I64, I64))
    for _ in range(2):
        keep(places, index(0))
    finish(index(0))


def on_death() -> None:
    """The destructor of the capsule that owns a block."""
    (capsule,) = define(None, ADDRESS)
    give_back(Block.at(call("PyCapsule_GetPointer", ADDRESS, capsule, NULL)))
    finish()
