"""Device memory from the current stream's heaps, page-locked host memory, and the count of both."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from datetime import datetime_CAPI
from sys import getrefcount
from typing import Any

from rushlight.core.devices import device
from rushlight.core.element_types import ADDRESS
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.cuda import heap, runtime
from rushlight.engine.cuda.queues import Gpu, Queue, current_queue, gpu_of
from rushlight.engine.cuda.records import code_of
from rushlight.engine.language.control import call, finish, repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import larger, select, smaller
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    NULL,
    ZERO,
    Builtin,
    Slots,
    as_integer,
    new_integer,
    release,
)

OWNER = type(datetime_CAPI)  # the class of capsules, which has a name only from Python 3.13
_MOST_BYTES = 1 << 60  # no device has so many, and rounding them does not overflow


def new_storage(slots: Slots) -> None:
    """From a number of bytes to a Storage, whose owner is a capsule that holds a block."""
    builtin = Builtin(slots, is_watched=False)
    gpu, on_death = Gpu.at(builtin.words[COMMON_WORDS]), builtin.objects[COMMON_WORDS + 1]
    builtin.expect(builtin.count == 1)
    nbytes = smaller(as_integer(builtin.arguments[0]), _MOST_BYTES)
    builtin.expect(nbytes >= 0)
    size = heap.rounded(larger(nbytes + heap.Usage.at(gpu.usage).gap, 1))
    queue, found = Queue.at(builtin.checked(current_queue(gpu))), Variable(0)
    own = heap.Heap.at(select(size < heap.SMALL, queue.small, queue.large))
    places = heap.Places.at(builtin.words[COMMON_WORDS + 2])
    with when(places.address != 0):
        found.value = heap.idle_among(places, own)
    with when(found.value == 0):
        with repeat() as leave_if:
            found.value = heap.tightest(own, size)
            leave_if(found.value != 0)
            wanted = builtin.checked(new_integer(size))
            grown = call("PyObject_CallOneArg", ADDRESS, own.grow.to(ADDRESS), wanted)
            release(wanted)
            release(builtin.checked(grown))
        heap.take(heap.Block.at(found.value), size)
        with when(places.address != 0):
            heap.keep(places, found.value)
    block = heap.Block.at(found.value)
    heap.use(block, nbytes)
    owner = call("PyCapsule_New", ADDRESS, block.address.to(ADDRESS), NULL, on_death)
    with when(owner == 0):
        heap.give_back(block)
        finish(NULL)
    finish(builtin.new_storage(owner, block.start, builtin.arguments[0], builtin.objects[ZERO]))


def _allocator(where: device, places: heap.Places | None) -> Launch:
    words = gpu_of(where).address, code_of(heap.on_death), places.address if places else 0
    return native.builtin(native.table(words, places), new_storage)


@runtime.remembered
def allocator(where: device) -> Launch:
    """`allocate` for one device, as a builtin."""
    return _allocator(where, None)


def steady_allocator(where: device) -> Launch:
    """For one size. Its addresses repeat however other tensors come and go, as it keeps two blocks."""
    return _allocator(where, heap.Places(where))


def allocate(where: device, nbytes: int) -> Storage:
    """Uninitialised, and aligned to 256 bytes. Once it is dropped, later work on this stream reuses it."""
    runtime.use(where)
    storage: Storage = allocator(where)(nbytes)
    return storage


class Arena:
    """A program's claim to the block that all replays on a stream share, and whose address stays."""

    def __init__(self, where: device, nbytes: int) -> None:
        self._gpu, self._nbytes, self._blocks = gpu_of(where), nbytes, heap.usage_of(where).arenas

    def lease(self, nbytes: int) -> Storage:
        """For as long as the caller holds it. Meanwhile other threads get blocks of their own."""
        queue = self._gpu.queue().address
        block: Storage | None = self._blocks.get(queue)
        if block is not None and block.nbytes < nbytes:
            block = None
            self._blocks.pop(queue, None)
        if block is None:
            block = self._blocks[queue] = allocate(self._gpu.where, nbytes)
        lease = block.current_memory()
        if getrefcount(lease.owner) > 3:  # more than the block, this lease and the argument
            return allocate(self._gpu.where, nbytes)
        return lease

    def __del__(self) -> None:
        for queue, block in [*self._blocks.items()]:
            if block.nbytes == self._nbytes:
                self._blocks.pop(queue, None)


def with_room(where: device, function: Callable[[Any], Any]) -> Any:
    """`function(cupy)`, which allocates from CuPy's pool, and so can't use the heaps' idle memory."""
    try:
        with runtime.calling_cupy(where) as cupy:
            return function(cupy)
    except runtime.OutOfMemoryError:
        if not heap.usage_of(where).release_idle():
            raise
    return with_room(where, function)


class _Block:
    """Stands for another owner, to count its memory or to hold it for other streams."""

    __slots__ = ("memory", "size", "streams", "usage")

    def __init__(self, memory: Any, size: int, counted: heap.Usage) -> None:
        self.memory, self.size, self.usage = memory, size, counted
        self.streams: tuple[Any, ...] = ()  # others that use it
        counted.allocated += size
        counted.peak = max(counted.peak, counted.allocated)

    def __del__(self) -> None:
        self.usage.allocated -= self.size
        for stream in self.streams:
            stream.synchronize()


def share_with_stream(tensor: Tensor, stream: Any) -> None:
    """Freeing the tensor's memory will wait for the stream."""
    owner = tensor._storage.owner
    if not isinstance(owner, _Block):
        owner = tensor._storage.origin.owner = _Block(owner, 0, heap.Usage())
    if stream not in owner.streams:
        owner.streams += (stream,)


def counted(memory: Any, where: device, nbytes: int) -> _Block:
    """An owner for the memory, which is in the device's usage for as long as it lives."""
    return _Block(memory, -(-nbytes // heap.GRAIN) * heap.GRAIN, heap.usage_of(where))


def new_tensor(spec: Spec) -> Tensor:
    return make(spec, allocate(spec.device, spec.nbytes), -spec.first)


class _Pinned:
    page_locked = True

    def __init__(self, memory: Any) -> None:
        self.memory = memory


def pinned(spec: Spec) -> Tensor:
    """An uninitialised CPU tensor, which a GPU can read and write while the host does other work."""
    memory = runtime.cupy().cuda.alloc_pinned_memory(max(spec.nbytes, 1))
    return make(spec, Storage(_Pinned(memory), memory.ptr, spec.nbytes), -spec.first)


_held: deque[tuple[Any, Any]] = deque()


def hold_until_done(owner: Any, stream: Any) -> None:
    """Keep memory from being reused before the work that is now on a stream has run."""
    release_finished()
    _held.append((stream.record(), owner))


def is_in_transit() -> bool:
    """Whether a GPU may still be copying from or to pinned memory."""
    release_finished()
    return bool(_held)


def release_finished() -> None:
    for _ in range(len(_held)):
        try:
            entry = _held.popleft()
        except IndexError:  # another thread took it
            return
        if not entry[0].done:
            _held.appendleft(entry)
            return
