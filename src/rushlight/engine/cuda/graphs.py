"""CUDA graphs, captured from a stream of their own, since the default one can't be captured."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_int, c_size_t, c_ulonglong, c_void_p
from typing import Any

from rushlight.engine.cuda import libraries, runtime
from rushlight.engine.cuda.queues import Queue, Target

WORKSPACE, HOPPERS_WORKSPACE = 4 << 20, 32 << 20  # the sizes that cuBLAS recommends
_RELAXED, _ACTIVE = 2, 1  # a mode of capture that forbids other threads nothing, and a status


class Graph:
    """The executable graph's nodes are named by the original's, so that is kept too."""

    def __init__(self, original: int) -> None:
        self._own("cuGraphDestroy", original)
        self._handle = libraries.made("cuGraphInstantiateWithFlags", original, c_ulonglong(0))
        self._own("cuGraphExecDestroy", self._handle)  # one that is running is freed afterwards
        set_node = libraries.address("cuGraphExecKernelNodeSetParams_v2")
        self.target = Target(graph=self._handle, set_node=set_node)

    def _own(self, destructor: str, handle: int) -> None:
        weakref.finalize(self, libraries.function(destructor), c_void_p(handle)).atexit = False

    def launch(self, queue: Queue) -> None:
        queue.gpu.enter()
        libraries.call("cuGraphLaunch", self._handle, queue.stream)


def _recorder_for(queue: Queue, multiplies: bool) -> Queue:
    """Its graphs all run on that queue, one after another, so they may share a workspace."""
    gpu, cuda = queue.gpu, runtime.use(queue.gpu.where).cuda
    if queue.recorder is None:
        # While a blocking stream is captured, no thread could use the default one.
        queue.recorder = gpu.queue(cuda.Stream(non_blocking=True))
        for heap in queue.recorder.heaps:
            heap.is_permanent = True  # a graph goes on using what was freed during its capture
    recorder = queue.recorder
    if multiplies and recorder.workspace is None:
        # Without one, cuBLAS would have each graph allocate memory of its own.
        is_hopper = int(cuda.Device(gpu.where.index).compute_capability) >= 90
        size = HOPPERS_WORKSPACE if is_hopper else WORKSPACE
        workspace = cuda.alloc(size)
        recorder.start_blas()
        libraries.call("cublasSetWorkspace_v2", recorder.blas, workspace.ptr, size)
        recorder.workspace = workspace
    return recorder


class Capture:
    """Meanwhile the work that goes to its `queue` is not run, but becomes its `graph`."""

    graph: Graph

    def __init__(self, runs_on: Queue, multiplies: bool) -> None:
        self._runs_on, self._multiplies = runs_on, multiplies
        self._newest: list[int] = []

    def __enter__(self) -> Capture:
        with ExitStack() as stack:
            stack.enter_context(runtime.capturing)
            self.queue = _recorder_for(self._runs_on, self._multiplies)
            if gc.isenabled():  # a finalizer might queue work of its own
                gc.disable()
                stack.callback(gc.enable)
            self.queue.gpu.enter()
            libraries.call("cuStreamBeginCapture_v2", self.queue.stream, c_int(_RELAXED))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, *details: object) -> None:
        with self._stack:
            original, name = c_void_p(), "cuStreamEndCapture"
            status = libraries.function(name)(c_void_p(self.queue.stream), byref(original))
        if kind is not None:
            if original:
                libraries.function("cuGraphDestroy")(original)
        elif status:
            raise libraries.error(name, status)
        else:
            self.graph = Graph(original.value or 0)

    @contextmanager
    def as_current(self, is_needed: bool) -> Iterator[None]:
        """For Python code, which uses the current stream."""
        if not is_needed:
            yield
            return
        before = runtime.stream_of(self.queue.gpu.where)
        try:
            self.queue.cupy_stream.use()
            yield
        finally:
            before.use()

    def newest_node(self, is_alone: bool) -> int:
        """To be called after each step. One that adds no node has put its work on another stream."""
        status, nodes, count = c_int(), POINTER(c_void_p)(), c_size_t()
        found = byref(status), 0, 0, byref(nodes), byref(count)
        libraries.call("cuStreamGetCaptureInfo_v2", self.queue.stream, *found)
        before, self._newest = self._newest, nodes[: count.value] if status.value == _ACTIVE else []
        if self._newest in ([], before) or (is_alone and len(self._newest) > 1):
            raise RuntimeError("a step was not captured")
        return self._newest[0]
