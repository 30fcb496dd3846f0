"""The replay of a program that uses a GPU.

It is the CPU's, but for two things. Each run of steps that only queue work is one step, a `Stretch`.
And what a failed replay must put back is saved in Python, since few programs need that.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from ctypes import c_int64
from functools import partial
from itertools import groupby
from threading import local
from typing import Any

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import device
from rushlight.core.dtypes import uint8
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import READ_ONLY, Storage
from rushlight.core.tensor import Tensor, key_of, make, span_of
from rushlight.engine import backend
from rushlight.engine.capture.recording.places import snapshot, write_back
from rushlight.engine.capture.replaying import machine, tables, words
from rushlight.engine.capture.replaying.layout import Word
from rushlight.engine.capture.replaying.lowering import Lowered, Work, parts_in
from rushlight.engine.capture.replaying.undoing import Undoing, undoing
from rushlight.engine.cuda import memory, transfers
from rushlight.engine.cuda.stretches import Step, Stretch
from rushlight.engine.ops.random.generators import lock
from rushlight.engine.planning import counters, launches
from rushlight.engine.runtime import native, tracing
from rushlight.engine.runtime.program import Terms

# Of a program's results. A call that writes more takes far longer to run than to launch.
_STEADY_BYTES = 512 << 20


def _is_gpu(where: device) -> bool:
    return not backend.traits(where).is_synchronous


def _gpus_of(work: Work) -> set[device]:
    return {*filter(_is_gpu, [x.spec.device for x in parts_in((*work.operands, *work.results))])}


def _queued_on(work: Work) -> device | None:
    """The GPU of a step that the host need not wait for."""
    is_queued = work.action.kind == "kernel" or work.action.only_queues
    return next(iter(_gpus_of(work)), None) if is_queued else None


def _hosts_ahead(works: Sequence[Work]) -> list[Work]:
    """Between two waits the host's steps go first, as none of them can depend on the GPU's."""
    ordered: list[Work] = []
    for _, run in groupby(works, lambda work: bool(_gpus_of(work)) and not _queued_on(work)):
        ordered += sorted(run, key=lambda work: bool(_queued_on(work)))
    return ordered


def _on_host(nbytes: int) -> Storage:
    return backend.empty(Spec(uint8, [nbytes]))._storage


def _copy(where: device, nbytes: int, frame: int) -> None:
    target, source = (c_int64 * 2).from_address(frame)
    transfers.queue(where, target, source, nbytes)


class _InPython(tables.InPython):
    def deliver(self, address: int, result: Tensor) -> None:
        if not _is_gpu(where := result._spec.device):
            return super().deliver(address, result)
        span = span_of(result)
        transfers.queue(where, address, span.start, len(span))


class _Writer(tables.Writer):
    first_words, in_python = launches.first_words(_on_host, 0), _InPython  # no block is small

    def __init__(self, lowered: Lowered, terms: Terms, steps: int, passed: Any) -> None:
        super().__init__(lowered, terms, Undoing(steps, {}, []))
        self._passed = passed  # is called, if given, after the last step that can be undone
        self._room = _STEADY_BYTES
        self._stretch: list[Step] = []
        self._work: Work | None = None  # while its steps go to the stretch

    def _source(self, where: device, nbytes: int) -> tuple[Launch, type]:
        if not _is_gpu(where):
            return _on_host, type(None)
        if nbytes > self._room:
            return memory.allocator(where), memory.OWNER
        self._room -= nbytes
        return memory.steady_allocator(where), memory.OWNER

    def _lessor(self, where: device, nbytes: int) -> Launch:
        return memory.Arena(where, nbytes).lease if _is_gpu(where) else _on_host

    def _add_work(self, at: int, work: Work) -> None:
        where, following = _queued_on(work), self.layout.works[at + 1 : at + 2]
        self._work = work if where else None
        if where and work.action.kind == "library":
            frame = [*map(self._operand, tables.unknowns(work.operands))]
            self._stretch.append(Step(frame, _InPython(work)))
        else:
            super()._add_work(at, work)
        self._work = None
        if where and [*map(_queued_on, following)] != [where]:
            stretch, self._stretch = Stretch(where, self._stretch).as_step(), []
            self._add(words.PYTHON, stretch.frame, self._keep(stretch.source))
        if self._passed and at + 1 == self.layout.undoable:
            self._add(words.PYTHON, [], self._keep(self._passed))

    def _add(self, kind: int, frame: Sequence[Word], *fields: int) -> None:
        if self._work is None:
            super()._add(kind, frame, *fields)
        elif kind == words.COPY:
            (where,) = _gpus_of(self._work)
            self._stretch.append(Step(frame, partial(_copy, where, fields[2])))
        else:
            table = self._work.action.run.__self__  # type: ignore[attr-defined]
            self._stretch.append(Step(frame, table, fields[:3]))


class _Progress(local):
    can_undo = False

    def note_passed(self, frame: int) -> None:
        self.can_undo = False


class _Undoable:
    """Saves what the first steps write and draw from, and puts it back if one of them fails."""

    def __init__(self, launch: Launch, undo: Undoing, progress: _Progress) -> None:
        self._launch, self._undo, self._progress = launch, undo, progress

    def __call__(self, *inputs: Any) -> Any:
        written = []
        for each in self._undo.spans:
            tensor = inputs[each.argument] if each.constant is None else each.constant
            if key_of(tensor) is not each.spec or not _is_writable(tensor._storage):
                return None
            written.append(
                make(each.spec, tensor._storage.twin(), tensor._offset)
            )  # counts no write
        if tracing.thread.listener:
            return None
        with lock if self._undo.generators else nullcontext():
            restores: list[Any] = [partial(write_back, each, snapshot(each)) for each in written]
            restores += map(counters.kept, self._undo.generators)
            self._progress.can_undo, outputs = True, None
            try:
                outputs = self._launch(*inputs)
            finally:
                for restore in restores if outputs is None and self._progress.can_undo else ():
                    restore()
        return outputs


def _is_writable(storage: Storage) -> bool:
    return type(storage) is not Conjugated and storage.access != READ_ONLY


def bind(lowered: Lowered, terms: Terms) -> Launch:
    lowered.works = _hosts_ahead(lowered.works)
    undo = undoing(lowered)
    progress = _Progress() if undo.spans or undo.generators else None
    writer = _Writer(lowered, terms, undo.steps, progress and progress.note_passed)
    launch = native.builtin(writer.table(), machine.replay)
    return _Undoable(launch, undo, progress) if progress else launch
