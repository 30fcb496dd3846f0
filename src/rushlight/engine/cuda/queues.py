"""What native code knows of a GPU, and of each stream that work has been queued on.

The current stream is CuPy's, so the two libraries always agree. Asking for it runs no Python code.
"""

from __future__ import annotations

from ctypes import c_int, c_uint
from threading import get_ident
from typing import Any

from rushlight.core.devices import device
from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.core.natives import immortal
from rushlight.engine.cuda import heap, libraries, runtime
from rushlight.engine.cuda.records import Record, words
from rushlight.engine.language.control import call, when
from rushlight.engine.language.memory import Variable, stack
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.objects import as_integer, release

_PER_THREAD = 2  # the handle that means another stream in each thread


class Target(Record):
    """Where a kernel goes: to a stream, or, given a `node`, in place of that one in a `graph`."""

    _fields_ = words("stream blas graph node set_node")


class Queue(Target):
    """A stream, its cuBLAS handle and its heaps. `seen` is the object that CuPy last gave for it."""

    _fields_ = words("seen small large")
    recorder: Queue | None = None  # on which the graphs that run here are captured
    workspace: Any = None  # cuBLAS's, if it has been given one

    def __init__(self, gpu: Gpu, cupy_stream: Any) -> None:
        self.gpu, self.cupy_stream = gpu, cupy_stream  # which keeps the handle valid
        self.heaps = heap.Heap(gpu.where, True), heap.Heap(gpu.where, False)
        self.stream, (self.small, self.large) = cupy_stream.ptr, (x.address for x in self.heaps)

    def start_blas(self) -> None:
        self.gpu.enter()
        with runtime.capturing:
            handle = libraries.made("cublasCreate_v2")
        libraries.call("cublasSetStream_v2", handle, self.stream)
        self.blas = handle


class Gpu(Record):
    """`last` is the queue that was used last. The next three are objects, and the rest functions."""

    _fields_ = words(
        "context usage last number current_stream switch get_context set_context launch"
    )

    def __init__(self, where: device) -> None:
        cuda, self.where, number = runtime.use(where).cuda, where, where.index or 0
        libraries.call("cuInit", c_uint(0))
        handle = c_int(libraries.made("cuDeviceGet", c_int(number)))
        # It is the context that the runtime, and so CuPy, uses for this device.
        self.context = libraries.made("cuDevicePrimaryCtxRetain", handle)
        self.usage = heap.usage_of(where).address
        self._kept = number, cuda.get_current_stream, self._switch
        self.number, self.current_stream, self.switch = map(id, self._kept)
        functions = "cuCtxGetCurrent", "cuCtxSetCurrent", "cuLaunchKernel"
        self.get_context, self.set_context, self.launch = map(libraries.address, functions)
        self.queues: dict[tuple[int, int], Queue] = {}
        self.last = self.queue().address

    def enter(self) -> None:
        """Make its context this thread's."""
        libraries.call("cuCtxSetCurrent", self.context)

    def queue(self, stream: Any = None) -> Queue:
        """For a stream of CuPy's, by default this thread's current one."""
        stream = stream or runtime.stream_of(self.where)
        key = stream.ptr, get_ident() if stream.ptr == _PER_THREAD else 0
        if (found := self.queues.get(key)) is None:
            found = self.queues.setdefault(key, Queue(self, stream))
        return found

    def _switch(self, stream: Any) -> int:
        queue = self.queue(stream)
        if stream.ptr != _PER_THREAD:
            before = vars(queue).get("seen_stream")  # freeing it may run code, so that comes last
            queue.seen_stream, queue.seen, self.last = stream, id(stream), queue.address
            del before
        return queue.address


@runtime.remembered
def gpu_of(where: device) -> Gpu:
    gpu: Gpu = immortal(Gpu(where))
    return gpu


def current_queue(gpu: Any) -> Value:
    """In traced code: its address, or 0 with an exception."""

    def ask(function: Value, argument: Value) -> Value:
        return call("PyObject_CallOneArg", ADDRESS, function.to(ADDRESS), argument.to(ADDRESS))

    stream, queue = ask(gpu.current_stream, gpu.number), Variable(0)
    with when(stream != 0):
        queue.value = gpu.last
        with when(Queue.at(queue.value).seen != stream.to(I64)):
            found, queue.value = ask(gpu.switch, stream), 0
            with when(found != 0):
                queue.value = as_integer(found)
                release(found)
        release(stream)
    return queue.value


def enter(gpu: Any) -> Value:
    """`Gpu.enter` in traced code. It gives the driver's status."""
    current, status = stack(I64, 1), Variable(0)
    current.store(status.value)
    call(gpu.get_context.to(ADDRESS), I32, current.address)
    with when(current.load() != gpu.context):
        status.value = call(gpu.set_context.to(ADDRESS), I32, gpu.context.to(ADDRESS)).to(I64)
    return status.value
