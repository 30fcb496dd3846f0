"""The socket between a loader and one worker, and the shared memory that batches travel in.

Large buffers lie in slabs, which the worker makes and both sides map once. The worker lends a slab
with a batch; the loader returns it, along with a later task, once nothing refers to it. So in a
steady state no memory is mapped and no page is faulted in, and neither side holds a descriptor.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import struct
import sys
from collections import deque
from itertools import count
from multiprocessing.reduction import ForkingPickler
from threading import RLock
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED, READ_ONLY
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine import backend
from rushlight.engine.backend.arrays import from_array, to_array
from rushlight.engine.cpu.shared_memory import Mapped, close_handle, new_handle
from rushlight.engine.ops.tensor import _shared_memory

_LARGE = 1 << 15  # bytes; anything smaller goes through the socket
_IDLE_BATCHES = 8  # a slab that this many batches had no use for is given up
_HEADER = struct.Struct("Q")  # the length of a message
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

# Each side learns of the other's death when the socket closes, so no forked child may hold it.
_private: WeakSet[socket.socket] = WeakSet()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _close_private() -> None:
    for end in list(_private):
        end.close()


if sys.platform != "win32":
    os.register_at_fork(before=_count_fork, after_in_child=_close_private)


class _Slab(NamedTuple):
    """The message that a new slab's handle comes with."""

    number: int
    nbytes: int


class _Lease:
    """Keeps a slab in use for as long as an array or tensor over it lives."""

    def __init__(self, number: int, slab: Mapped, nbytes: int, ended: deque[Any]) -> None:
        self.number, self.slab, self.ended, self.forks = number, slab, ended, _forks
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (slab.address, False),
        }

    def __del__(self) -> None:
        self.ended.append((self.number, self.forks == _forks))  # a forked child may still read it


class _End:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.slabs: dict[int, Mapped] = {}
        self.ended: deque[tuple[int, bool]] = deque()
        end.setblocking(True)
        if sys.platform == "win32":  # a pair of sockets is TCP there, which holds short writes back
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _private.add(end)

    def _ended_leases(self) -> list[tuple[int, bool]]:
        return [self.ended.popleft() for _ in range(len(self.ended))]

    def _write(self, message: Any, handle: int | None = None) -> None:
        """The other side gets a copy of the handle."""
        ticket = None
        if sys.platform == "win32" and handle is not None:
            ticket, handle = _shared_memory.ticket_for(handle), None
        data = pickle.dumps((message, ticket), 5)
        data = _HEADER.pack(len(data)) + data
        if handle is not None:
            data = data[socket.send_fds(self.socket, [data], [handle]) :]
        if data:
            self.socket.sendall(data, _NO_SIGPIPE)

    def _message(self) -> tuple[Any, list[int]]:
        """What `_write` sent. The caller must close the handle, if there is one."""
        start, handles = b"", list[int]()
        if sys.platform != "win32":
            start, handles, _, _ = socket.recv_fds(self.socket, _HEADER.size, 1)
        (length,) = _HEADER.unpack(start + self._read(_HEADER.size - len(start)))
        message, ticket = pickle.loads(self._read(length))
        return message, handles if ticket is None else [ticket.detach()]

    def _read(self, nbytes: int) -> bytearray:
        data = bytearray(nbytes)
        missing = memoryview(data)
        while missing:
            if not (arrived := self.socket.recv_into(missing)):
                raise EOFError
            missing = missing[arrived:]
        return data


def _tensor_over(buffer: Any, dtype: Any, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    spec = Spec(dtype, shape, strides)
    storage = from_array(np.frombuffer(buffer, np.uint8), OWNED)._storage
    return make(spec, storage, -spec.first).requires_grad_(requires_grad)


class _Pickler(pickle.Pickler):
    """Offers the memory of large tensors as buffers, the way that NumPy's arrays do."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:  # it should arrive writable
            return value.copy().__reduce_ex__(5)
        if not isinstance(value, Tensor):
            return NotImplemented
        _shared_memory.check_sendable(value)
        spec = value._spec
        plain = type(value) is Tensor and spec.device is CPU and spec.layout is strided
        if not plain or min(spec.nbytes, value.nbytes) < _LARGE:
            return value.__reduce_ex__(5)
        kept = alias(value)
        if spec.nbytes > value.nbytes or value._storage.access == READ_ONLY:
            kept = kept.clone()
        spec = kept._spec
        start = (kept._offset + spec.first) * spec.dtype.itemsize
        span = to_array(make(Spec(dtypes.uint8, [spec.nbytes]), kept._storage, start))
        layout = spec.dtype, spec.shape, spec.strides, value.requires_grad
        return _tensor_over, (pickle.PickleBuffer(span), *layout), value.__getstate__()


class WorkerEnd(_End):
    def __init__(self, end: socket.socket) -> None:
        super().__init__(end)
        self._numbers, self._batches = count(), 0
        self._lock = RLock()  # a dataset may collate on threads of its own
        self._pid = os.getpid()
        self._idle: dict[int, int] = {}  # each slab's number, and the batch since which it is idle
        self._unsent: WeakValueDictionary[int, _Lease] = WeakValueDictionary()  # by address
        self._lent: dict[int, _Lease] = {}
        self._given_up: list[int] = []

    def receive(self) -> tuple[Any, list[tuple[int, bool]]]:
        """The next order, and the slabs for `take_back`."""
        return self._message()[0]

    def take_back(self, returned: list[tuple[int, bool]]) -> None:
        for number, reusable in returned:
            if not reusable:
                self._lent[number].forks = -1
            del self._lent[number]

    def _give_up(self, number: int) -> None:
        del self.slabs[number]
        self._given_up.append(number)

    def _new_slab(self, nbytes: int) -> int:
        grain = 1 << (nbytes.bit_length() - 5)  # sizes within a sixteenth share their slabs
        number, size = next(self._numbers), -(-nbytes // grain) * grain
        handle = new_handle(size)
        try:
            self.slabs[number] = Mapped(handle, size, prefault=True)
            self._write(_Slab(number, size), handle)
        finally:
            close_handle(handle)
        return number

    def _sort_ended(self) -> None:
        for number, reusable in self._ended_leases():
            if reusable:
                self._idle[number] = self._batches
            else:
                self._give_up(number)

    def _lease(self, nbytes: int) -> _Lease:
        self._sort_ended()
        for number in reversed(self._idle):
            if nbytes <= self.slabs[number].nbytes <= 2 * nbytes:
                del self._idle[number]
                break
        else:
            number = self._new_slab(nbytes)
        return _Lease(number, self.slabs[number], nbytes, self.ended)

    def empty(self, spec: Spec) -> Tensor:
        """A new tensor that can be sent without being copied."""
        if spec.nbytes < _LARGE or os.getpid() != self._pid:
            return backend.empty(spec)
        with self._lock:
            lease = self._lease(spec.nbytes)
            self._unsent[lease.slab.address] = lease
        return make(spec, from_array(np.asarray(lease), OWNED)._storage)

    def _leased(self, buffer: memoryview) -> _Lease:
        source = np.frombuffer(buffer, np.uint8)
        lease = self._unsent.pop(source.ctypes.data, None)
        if lease is None:
            lease = self._lease(len(source))
            np.asarray(lease)[:] = source
        return lease

    def send(self, task: int, outcome: Any) -> None:
        """If the outcome can't be pickled, this raises and nothing is sent."""
        large: list[pickle.PickleBuffer] = []

        def stays_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE:
                return True
            large.append(buffer)
            return False

        file = io.BytesIO()
        pickler = _Pickler(file, 5, buffer_callback=stays_inline)
        pickler.dispatch_table = ForkingPickler(file).dispatch_table
        pickler.dump(outcome)
        # A long pickle goes in a slab too, so that a full socket never holds the worker up.
        inline = (
            None if not stays_inline(pickle.PickleBuffer(file.getbuffer())) else file.getvalue()
        )
        with self._lock:
            leases = [self._leased(buffer.raw()) for buffer in large]
            self._lent.update({lease.number: lease for lease in leases})
            self._batches += 1
            self._sort_ended()
            for number, since in list(self._idle.items()):
                if self._batches - since > _IDLE_BATCHES:
                    del self._idle[number]
                    self._give_up(number)
            spans = [(a.number, b.raw().nbytes) for a, b in zip(leases, large, strict=True)]
            self._write((task, inline, spans, self._given_up))
            self._given_up = []


class Parcel:
    """A worker's answer, not yet unpickled."""

    def __init__(self, task: int, inline: bytes | None, buffers: list[Any]) -> None:
        self.task, self._buffers = task, buffers
        self._pickled = buffers.pop() if inline is None else inline

    def open(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)


class LoaderEnd(_End):
    def send(self, order: Any) -> None:
        self._write((order, self._ended_leases()))

    def receive(self) -> Parcel | None:
        """Read one message. It gives None if it only announced a slab."""
        message, handles = self._message()
        if type(message) is _Slab:
            if not handles:
                raise RuntimeError("DataLoader: too many files are open to receive a batch")
            try:
                self.slabs[message.number] = Mapped(handles[0], message.nbytes)
            finally:
                close_handle(handles[0])
            return None
        task, inline, spans, given_up = message
        for number in given_up:
            del self.slabs[number]
        leases = [_Lease(number, self.slabs[number], size, self.ended) for number, size in spans]
        return Parcel(task, inline, [np.asarray(lease) for lease in leases])

    def close(self) -> None:
        self.socket.close()
        self.slabs.clear()
