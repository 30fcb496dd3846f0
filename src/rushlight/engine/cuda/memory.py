"""Device memory from CuPy's pool, page-locked host memory, and the count of what is in use."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from rushlight.core.devices import device
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.cuda import runtime

_GRAIN = 512  # the pool rounds sizes up to this


class Usage:
    """Bytes on one device."""

    allocated = peak = peak_reserved = 0


usage: defaultdict[device, Usage] = defaultdict(Usage)


class _Block:
    __slots__ = ("memory", "size", "streams", "usage")

    def __init__(self, memory: Any, size: int, counted: Usage) -> None:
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
        owner = tensor._storage.origin.owner = _Block(owner, 0, Usage())
    if stream not in owner.streams:
        owner.streams += (stream,)


def allocate(where: device, nbytes: int) -> Storage:
    """Uninitialised, and aligned to 256 bytes."""
    cuda = runtime.use(where).cuda
    try:
        memory = cuda.alloc(max(nbytes, 1))
    except cuda.memory.OutOfMemoryError as error:
        raise runtime.exhausted(where, error) from None
    return Storage(counted(memory, where, nbytes), memory.ptr, nbytes)


def counted(memory: Any, where: device, nbytes: int) -> _Block:
    """An owner for the memory, which is in the device's usage for as long as it lives."""
    return _Block(memory, -(-nbytes // _GRAIN) * _GRAIN, usage[where])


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


def release_finished() -> None:
    for _ in range(len(_held)):
        try:
            entry = _held.popleft()
        except IndexError:  # another thread took it
            return
        if not entry[0].done:
            _held.appendleft(entry)
            return
