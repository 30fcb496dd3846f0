"""Writes the table from which `machine.py` replays a program. `queued.py` adds what a GPU needs."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from rushlight.core.devices import device
from rushlight.core.plans import Launch
from rushlight.core.storage import BORROWED, Storage
from rushlight.core.tensor import Tensor, key_of, make, span_of
from rushlight.engine.capture.replaying import machine, words
from rushlight.engine.capture.replaying.layout import (
    STATE_BYTES,
    Backup,
    Layout,
    OperandCopy,
    Word,
    low_of,
    overlapped,
)
from rushlight.engine.capture.replaying.lowering import (
    Differs,
    Lowered,
    Number,
    Part,
    Several,
    Work,
)
from rushlight.engine.capture.replaying.undoing import (
    Undoing,
    generators_of,
    is_interruption,
    undoing,
)
from rushlight.engine.capture.replaying.words import OWN_CELL, ZERO_CELL, Head
from rushlight.engine.cpu import launch, threads
from rushlight.engine.ops.random.generators import lock
from rushlight.engine.runtime import buffers, native
from rushlight.engine.runtime.program import Program, Terms

_STOPPED = "a kernel met a value that is out of range, or had no memory for its work space"
_DOUBLE, _INTEGER = struct.Struct("d"), struct.Struct("q")


class _Table(native.Table):
    # What a recording takes this launch for: it declines, so that the ops themselves are recorded.
    program = Program((), {0: None}, (), 0)


class _Claim:
    """The shared arena goes when the program that it was made for does."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.arenas = nbytes, buffers.idle.arenas

    def __del__(self) -> None:
        self.arenas[:] = [each for each in self.arenas if each.capacity != self.nbytes]


def unknowns(values: Iterable[Any]) -> list[Any]:
    """The Parts and Numbers among them."""
    found = []
    for value in values:
        if type(value) is Several:
            found += unknowns(value.items)
        elif type(value) in (Part, Number):
            found.append(value)
    return found


class InPython:
    """Runs a library's step on tensors over the addresses in a frame, and copies its results there."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.frame = ctypes.c_int64 * len(unknowns([*work.operands, *work.results]))

    def _operand(self, value: Any, cursor: Any) -> Any:
        if type(value) is Several:
            return tuple([self._operand(each, cursor) for each in value.items])
        if type(value) is Number:
            word = next(cursor)
            return _DOUBLE.unpack(_INTEGER.pack(word))[0] if value.kind is float else word
        if type(value) is not Part:
            return value
        spec = value.spec
        return make(
            spec, Storage(self, next(cursor) + low_of(spec), spec.nbytes, BORROWED), -spec.first
        )

    def __call__(self, address: int) -> None:
        action, operands, results = self.work
        cursor = iter(self.frame.from_address(address)[:])
        made = action.run(*[self._operand(each, cursor) for each in operands])
        for result, value in zip(results, made if type(made) is tuple else [made], strict=False):
            if type(result) is Number:
                word = ctypes.c_double if result.kind is float else ctypes.c_int64
                word.from_address(next(cursor)).value = value
            elif key_of(value) is not result.spec:
                raise Differs
            else:
                self.deliver(next(cursor) + low_of(value._spec), value)

    def deliver(self, address: int, result: Tensor) -> None:
        span = span_of(result)
        ctypes.memmove(address, span.start, len(span))


class Writer:
    first_words, in_python = launch.SHARED, InPython

    def __init__(self, lowered: Lowered, terms: Terms, undo: Undoing) -> None:
        self.lowered, self.terms = lowered, terms
        self.layout = layout = Layout(lowered, terms, undo)
        self.starts = layout.starts  # numbers get their cells as they are met
        self.cells = layout.arena_cell + len(layout.arenas)
        self.kept: list[Any] = [lowered]
        self.steps: list[int] = []
        self.count = self.widest = 0
        self.is_shared = False

    def _blocks(self) -> list[words.Block]:
        layout, blocks = self.layout, []
        versions = {self.lowered.outputs[at].memory: each for at, each in self.terms.made_versions}
        for memory in layout.results:
            about = versions.get(memory, 0), layout.donors.get(memory, -1)
            source = self._source(memory.spec.device, memory.spec.nbytes)
            blocks.append(self._block(memory.spec.nbytes, *source, *about))
        for where, nbytes in layout.arenas.items():
            blocks.append(self._block(nbytes, self._lessor(where, nbytes)))
        return blocks

    def _source(self, where: device, nbytes: int) -> tuple[Launch, type]:
        """What allocates a result, and the class of the owner that it gives."""
        return buffers.allocate, buffers.owners_class(nbytes)

    def _lessor(self, where: device, nbytes: int) -> Launch:
        self._keep(_Claim(nbytes))
        return buffers.lease_arena

    def _block(
        self, nbytes: int, allocate: Launch, owner: type = object, version: int = 0, donor: int = -1
    ) -> words.Block:
        counted, writes = self._keep(nbytes), self._keep(version) if version else 0
        return words.Block(nbytes, counted, self._keep(allocate), writes, donor, id(owner))

    def _keep(self, thing: Any) -> int:
        self.kept.append(thing)
        return id(thing)

    def _cell_of(self, number: Number) -> int:
        if number not in self.starts:
            self.starts[number] = self.cells, 0
            self.cells += 1
        return self.starts[number][0]

    def _operand(self, value: Any, kind: Any = float) -> Word:
        if type(value) is Part:
            cell, start = self.starts[value.memory]
            return cell, start + value.shift
        if type(value) is Number:
            return self._cell_of(value), 0
        if kind is float:
            return ZERO_CELL, _INTEGER.unpack(_DOUBLE.pack(value))[0]
        return ZERO_CELL, index(value)

    def _result(self, value: Part | Number) -> Word:
        if isinstance(value, Number):
            return OWN_CELL, 8 * self._cell_of(value)
        return self._operand(value)

    def _add(self, kind: int, frame: Sequence[Word], *fields: int) -> None:
        head = Head(kind, len(frame), *fields, *[0] * (4 - len(fields)))
        self.steps += (*head, *[each for word in frame for each in word])
        self.count, self.widest = self.count + 1, max(self.widest, len(frame))

    def _add_kernel(self, at: int, work: Work) -> None:
        job, kinds = launch.job_of(work.action), work.action.call.arguments
        frame = [*map(self._operand, work.operands, kinds)]
        for part in overlapped(work):
            (cell, start), low = self.starts[OperandCopy(at, part)], low_of(part.spec)
            source = self._operand(part._replace(shift=part.shift + low))
            self._add(words.COPY, [(cell, start), source], 0, 0, part.spec.nbytes)
            for position in range(len(work.written), len(frame)):
                if work.operands[position] == part:
                    frame[position] = cell, start - low
        self.is_shared |= job.is_long
        kind = words.SHARED_KERNEL if job.is_long else words.KERNEL
        frame[:0] = map(self._result, work.results)
        self._add(kind, frame, job.code, job.sizes, job.items, job.pieces)

    def _add_host(self, work: Work) -> None:
        frame, objects = [*map(self._result, work.results)], 0
        for at, each in enumerate(work.operands):
            objects |= (type(each) is not Number) << at
            frame.append(self._operand(each) if type(each) is Number else (ZERO_CELL, id(each)))
        self._add(words.HOST, frame, id(work.action.recipe[0]), len(work.results), objects)

    def _add_work(self, at: int, work: Work) -> None:
        action, operands, results = work
        if action.kind == "check":
            self._add(words.CHECK, [self._operand(operands[0])], 0, 0, action.recipe[1])
        elif action.kind == "host":
            self._add_host(work)
        elif action.kind == "kernel":
            self._add_kernel(at, work)
        else:
            frame = [*map(self._operand, unknowns(operands)), *map(self._result, results)]
            self._add(words.PYTHON, frame, self._keep(self.in_python(work)))

    def _outers(self) -> list[words.Outer]:
        offsets = {at: (offset, bits) for at, offset, bits in self.terms.offsets}
        versions, found = dict(self.terms.versions), []
        for memory, use in self.layout.outers.items():
            spec, at = memory.spec, memory.argument
            writes = versions.get(at, 0) if at >= 0 else int(use == words.WRITTEN)
            sizes = spec.dtype.itemsize, low_of(spec), low_of(spec) + spec.nbytes
            source = at, id(memory.constant), id(spec)
            found.append(words.Outer(*source, *sizes, use, *offsets.get(at, (0, 0)), writes))
        return found

    def _saved(self) -> list[words.Saved]:
        found = [
            words.Saved(self.starts[each][0], span.start, *self.starts[Backup(each)], len(span))
            for each, span in self.layout.undo.spans.items()
            if each in self.starts
        ]
        for state in self.layout.undo.generators:
            copy = self.starts[Backup(state)]
            found.append(words.Saved(ZERO_CELL, index(state), *copy, STATE_BYTES))
        return found

    def _output(self, value: Any) -> words.Output:
        if type(value) is Part:
            spec = value.spec
            return words.Output(words.TENSOR, *self._operand(value), id(spec), spec.dtype.itemsize)
        if type(value) is Number:
            kind = words.FLOAT if value.kind is float else words.INTEGER
            return words.Output(kind, self._cell_of(value), 0, 0, 0)
        return words.Output(words.OBJECT, 0, 0, id(value), 0)

    def _ties(self) -> list[words.Tie]:
        def cell(at: int) -> int:
            return self.starts[self.lowered.inputs[at].memory][0]

        return [words.Tie(cell(a), cell(b), distance) for a, b, distance in self.terms.ties]

    def _header(self, undoable: int) -> words.Header:
        uses = self.layout.outers
        used = [at for at, (memory, use) in enumerate(uses.items()) if use and memory.spec.numel]
        order = array("q", used if words.WRITTEN in uses.values() else ())
        self._keep(order)
        draws = generators_of(self.layout.works)
        return words.Header(
            arguments=len(self.lowered.inputs),
            cells=self.cells,
            frame=self.widest,
            acquire=self._keep(lock.acquire) if draws else 0,
            release=self._keep(lock.release) if draws else 0,
            undoable=undoable,
            order=order.buffer_info()[0],
            ordered=len(order),
            is_interruption=id(is_interruption),
            false=id(False),
            error=id(RuntimeError),
            message=id(_STOPPED),
        )

    def table(self) -> native.Table:
        undoable = 0
        for at, work in enumerate(self.layout.works):
            self._add_work(at, work)
            if at < self.layout.undoable:
                undoable = self.count
        numbers = [(at, x) for at, x in enumerate(self.lowered.inputs) if type(x) is Number]
        givens = [words.Given(at, self._cell_of(number)) for at, number in numbers]
        outputs = [*map(self._output, self.lowered.outputs)]
        table = [*self.first_words, threads.STATE, threads.share_code() if self.is_shared else 0]
        table += self._header(undoable)  # only now has each number its cell
        lists = self._outers(), self._blocks(), self._ties(), givens, self._saved(), outputs
        for records in lists:
            table += (len(records), *[word for record in records for word in record])
        made: native.Table = native.table([*table, self.count, *self.steps], self.kept, _Table)
        return made


def bind(lowered: Lowered, terms: Terms) -> Launch:
    return native.builtin(Writer(lowered, terms, undoing(lowered)).table(), machine.replay)
