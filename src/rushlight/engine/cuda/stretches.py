"""A stretch is a run of a replay's steps that only queue work on one GPU. It becomes a CUDA graph.

Each word of a step's frame is a cell plus a constant, and the cells change from call to call. In a
graph, a kernel of ours is given its new words. A library's nodes are closed to us, so their cells are
the graph's key. A stretch whose keys never repeat takes the steps that are to blame out of its graphs.
"""

from __future__ import annotations

import ctypes
import warnings
from array import array
from collections.abc import Callable, Sequence
from operator import attrgetter
from threading import Lock
from typing import Any, NamedTuple

from rushlight.core.devices import device
from rushlight.core.element_types import ADDRESS, I64
from rushlight.engine.cuda import enqueuing, graphs, matmul_settings, refusals
from rushlight.engine.cuda.launch import Table
from rushlight.engine.cuda.queues import Queue, Target, gpu_of
from rushlight.engine.cuda.records import code_of, in_python
from rushlight.engine.language.control import call, define, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import index

FEWEST_STEPS = 4  # fewer are launched as quickly one by one
MOST_GRAPHS = 4  # of a stretch; results that replace the last call's mostly take two places in turn
MOST_MISSES, _HITS_THAT_FORGIVE = 16, 32
_STATUS_BITS = 32
_settings = attrgetter(*[name for name in vars(matmul_settings) if not name.startswith("_")])

Word = tuple[int, int]  # a cell, and what is added to it


class Step(NamedTuple):
    """A bound kernel or product, or else a Python function of its frame's address."""

    frame: Sequence[Word]
    source: Table | Callable[[int], None]
    job: Sequence[int] = ()  # a table's code, sizes and items

    @property
    def is_ours(self) -> bool:
        return isinstance(self.source, Table) and not self.source.is_product


class _Head(NamedTuple):
    code: Any
    sizes: Any
    items: Any
    words: Any  # their number
    start: Any  # where their cells and constants lie among all the steps'


def _walk() -> None:
    """Queues some steps. Given the cells as they were `before`, it mends the `nodes` that they change.

    It returns 0, or a step's position above its status.
    """
    *addresses, target, first, last = define(I64, *[I64] * 8)
    table, cells, before, nodes, pairs = (Pointer(I64, each.to(ADDRESS)) for each in addresses)
    frame, is_mending = stack(I64, table[0]), before.address != 0
    for at in loop(first, last):
        fields = table + (1 + at * len(_Head._fields))
        head = _Head._make([fields[each] for each in range(len(_Head._fields))])
        own, changes = pairs + head.start, Variable((~is_mending).to(I64))
        for word in loop(head.words):
            cell = own[2 * word]
            frame[word] = cells[cell] + own[2 * word + 1]
            with when(is_mending):
                changes.value |= cells[cell] ^ before[cell]
        with when(changes.value != 0):
            with when(is_mending):
                Target.at(target).node = nodes[at]
            code, sizes = head.code.to(ADDRESS), head.sizes.to(ADDRESS)
            status = call(code, I64, frame.address, sizes, target, head.items)
            with when(status != 0):
                finish(at << _STATUS_BITS | status)
    finish(index(0))


class _Instance:
    """A graph, and the cells that its nodes hold."""

    def __init__(self, graph: graphs.Graph, nodes: Sequence[int], cells: bytes) -> None:
        self.graph, self.nodes, self.cells = graph, array("q", nodes), array("q", cells)


class Stretch:
    """It is called with the address of the values of its `cells`."""

    def __init__(self, where: device, steps: Sequence[Step]) -> None:
        self._gpu, self._lock = gpu_of(where), Lock()
        closed = {cell: 0 for step in steps if not step.is_ours for cell, _ in step.frame}
        self.cells = [*closed | {cell: 0 for step in steps for cell, _ in step.frame}]
        self._key_bytes = 8 * len(closed)
        self._instances: dict[Any, _Instance] = {}  # the last to be used comes last
        self._misses: list[Any] = []
        self._hits = 0
        self._adopt(steps)
        self._may_capture = len(steps) >= FEWEST_STEPS

    def as_step(self) -> Step:
        return Step([(cell, 0) for cell in self.cells], self)

    def _adopt(self, steps: Sequence[Step]) -> None:
        positions, pairs = {cell: at for at, cell in enumerate(self.cells)}, array("q")
        table = array("q", [max(len(step.frame) for step in steps) + 1])
        for frame, source, job in steps:
            job = job or (code_of(enqueuing.function), id(source), 1)
            table.extend(_Head._make((*job, len(frame), len(pairs))))
            pairs.extend(word for cell, shift in frame for word in (positions[cell], shift))
        self._plan = steps, table, pairs

    def _walk(self, cells: int, queue: Queue, span: range | None = None, into: Any = None) -> None:
        """Queue those steps, or else bring an instance up to date."""
        steps, table, pairs = self._plan  # which another thread may replace
        first, last = (span.start, span.stop) if span else (0, len(steps))
        target, mending = queue, (0, 0)
        if into:
            target, mending = into.graph.target, (_start(into.cells), _start(into.nodes))
        common = _start(table), cells, *mending, _start(pairs), target.address
        while failure := in_python(_walk, 8)(*common, first, last):
            first, status = divmod(failure, 1 << _STATUS_BITS)
            source = steps[first].source
            assert isinstance(source, Table), "a function raises its own errors"
            source.mend(status, queue)

    def __call__(self, cells: int) -> None:
        queue = self._gpu.queue()
        if not (self._may_capture and self._lock.acquire(blocking=False)):
            return self._walk(cells, queue)
        try:
            values = ctypes.string_at(cells, 8 * len(self.cells))
            key = values[: self._key_bytes], queue.address, _settings(matmul_settings)
            # An instance is out of the table while it may be only half up to date.
            if (instance := self._instances.pop(key, None)) is None:
                self._walk(cells, queue)
                return self._missed(key, cells, values, queue)
            if values != instance.cells.tobytes():
                self._walk(cells, queue, into=instance)
                instance.cells = array("q", values)
            self._instances[key] = instance
            instance.graph.launch(queue)
            refusals.expect_checks(self._gpu.where)
            self._hits += 1
        finally:
            self._lock.release()

    def _missed(self, key: Any, cells: int, values: bytes, queue: Queue) -> None:
        """The steps have just run, so all that they need has been loaded."""
        if self._hits >= _HITS_THAT_FORGIVE:
            self._misses, self._hits = [], 0
        is_known = key in self._misses
        self._misses.append(key)
        if len(self._misses) > MOST_MISSES:
            return self._split()
        if not is_known:
            return
        try:
            self._instances[key] = _Instance(*self._captured(cells, queue), values)
        except Exception as error:
            self._may_capture = False
            message = (
                f"a compiled call's kernels are launched one by one, as no graph was made: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        if len(self._instances) > MOST_GRAPHS:
            del self._instances[next(iter(self._instances))]

    def _captured(self, cells: int, queue: Queue) -> tuple[graphs.Graph, list[int]]:
        steps, nodes = self._plan[0], []
        multiplies = any(isinstance(x.source, Table) and x.source.is_product for x in steps)
        with graphs.Capture(queue, multiplies) as capture:
            for at, step in enumerate(steps):
                with capture.as_current(not isinstance(step.source, Table)):
                    self._walk(cells, capture.queue, range(at, at + 1))
                nodes.append(capture.newest_node(step.is_ours))
        return capture.graph, nodes

    def _split(self) -> None:
        """From now on it runs the steps whose cells keep moving, and shorter stretches between them."""
        self._may_capture = False
        self._instances.clear()
        columns = zip(*[array("q", key[0]) for key in self._misses], strict=True)
        counts = dict(zip(self.cells, [len({*each}) for each in columns], strict=False))
        most = MOST_GRAPHS if max(counts.values(), default=0) > MOST_GRAPHS else 1
        moving = {cell for cell, count in counts.items() if count > most}
        parts: list[Step] = []
        run: list[Step] = []
        for step in (*self._plan[0], None) if moving else ():
            if step and (step.is_ours or moving.isdisjoint(cell for cell, _ in step.frame)):
                run.append(step)
                continue
            parts += [Stretch(self._gpu.where, run).as_step()] if len(run) >= FEWEST_STEPS else run
            parts += [step] if step else []
            run = []
        if parts:
            self._adopt(parts)


def _start(words: array[int]) -> int:
    return words.buffer_info()[0]
