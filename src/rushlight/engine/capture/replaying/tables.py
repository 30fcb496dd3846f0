"""Writes the table from which `machine.py` replays a program on the CPU."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Hashable, Iterable, Sequence
from operator import index
from typing import Any

from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED, Storage
from rushlight.core.tensor import key_of, make, span_of
from rushlight.engine.capture.replaying import arena, machine
from rushlight.engine.capture.replaying.lowering import (
    Differs,
    Lowered,
    Memory,
    Number,
    Part,
    Several,
    Work,
    parts_in,
)
from rushlight.engine.capture.replaying.machine import FIRST_CELL, OWN_CELL, ZERO_CELL, Head
from rushlight.engine.capture.replaying.undoing import generators_of, is_interruption, undoing
from rushlight.engine.cpu import launch, threads
from rushlight.engine.formulas import random_state
from rushlight.engine.ops.random.generators import lock
from rushlight.engine.runtime import buffers, native
from rushlight.engine.runtime.program import Program, Terms

Word = tuple[int, int]  # a cell, and what is added to it
_STATE_BYTES = 4 * random_state.LENGTH
_WORTH_INHERITING = 1 << 14  # bytes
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


def _low(spec: Spec) -> int:
    return spec.first * spec.dtype.itemsize


def _unknowns(values: Iterable[Any]) -> list[Any]:
    """The Parts and Numbers among them."""
    found = []
    for value in values:
        if type(value) is Several:
            found += _unknowns(value.items)
        elif type(value) in (Part, Number):
            found.append(value)
    return found


class _InPython:
    """Runs a library's step on tensors over the addresses in a frame, and copies its results there."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.frame = ctypes.c_int64 * len(_unknowns([*work.operands, *work.results]))

    def _operand(self, value: Any, words: Any) -> Any:
        if type(value) is Several:
            return tuple([self._operand(each, words) for each in value.items])
        if type(value) is Number:
            word = next(words)
            return _DOUBLE.unpack(_INTEGER.pack(word))[0] if value.kind is float else word
        if type(value) is not Part:
            return value
        spec = value.spec
        return make(
            spec, Storage(self, next(words) + _low(spec), spec.nbytes, BORROWED), -spec.first
        )

    def __call__(self, address: int) -> None:
        action, operands, results = self.work
        words = iter(self.frame.from_address(address)[:])
        made = action.run(*[self._operand(each, words) for each in operands])
        for result, value in zip(results, made if type(made) is tuple else [made], strict=False):
            if type(result) is Number:
                word = ctypes.c_double if result.kind is float else ctypes.c_int64
                word.from_address(next(words)).value = value
            elif key_of(value) is not result.spec:
                raise Differs
            else:
                span = span_of(value)
                ctypes.memmove(next(words) + _low(value._spec), span.start, len(span))


class _Writer:
    def __init__(self, lowered: Lowered, terms: Terms) -> None:
        self.lowered, self.terms, self.undo = lowered, terms, undoing(lowered)
        self.works = [work for work in lowered.works if not self._is_idle(work)]
        self.kept: list[Any] = [lowered]
        self.starts: dict[Hashable, Word] = {}  # of each memory, number and copy
        self.steps: list[int] = []
        self.count = self.widest = self.undoable = 0
        self.is_shared = False
        self._find_memories()
        self._lay_out()

    @staticmethod
    def _is_idle(work: Work) -> bool:
        """Whether it only allocates."""
        return work.action.kind == "kernel" and not launch.job_of(work.action).items

    def _find_memories(self) -> None:
        lowered, terms = self.lowered, self.terms
        self.uses: dict[Memory, int] = {}
        self.lives: dict[Memory, list[int]] = {}
        for at, work in enumerate(self.works):
            for part in parts_in((*work.operands, *work.results)):
                if part.memory.is_outer:
                    self.uses.setdefault(part.memory, machine.READ)
                else:
                    self.lives.setdefault(part.memory, [at, at])[1] = at
            self.uses |= {x.memory: machine.WRITTEN for x in work.written if x.memory.is_outer}
        if machine.WRITTEN in self.uses.values():  # so they must be apart from what is written
            self.uses = dict.fromkeys(lowered.read_earlier, machine.READ) | self.uses
        named = [at for tie in terms.ties for at in tie[:2]]
        named += [at for at, _ in (*terms.offsets, *terms.versions)]
        returned = [part.memory for part in parts_in(lowered.outputs)]
        for memory in (*[lowered.inputs[at].memory for at in named], *returned):
            if memory.is_outer:
                self.uses.setdefault(memory, 0)
        self.results = [*dict.fromkeys(memory for memory in returned if not memory.is_outer)]

    def _donors(self) -> dict[Memory, int]:
        """Results that may take the memory of an input which is dropped, and that input's position.

        Or else two sets of gradients would be alive at once. A replay that declines must leave the
        old ones whole, so these are first written when no step can fail any more.
        """
        spare: dict[int, list[int]] = {}
        for at in reversed(self.terms.replaced):
            memory = self.lowered.inputs[at].memory
            is_unused = memory not in self.uses and memory not in self.lowered.read_earlier
            if is_unused and memory.spec.nbytes >= _WORTH_INHERITING:
                spare.setdefault(memory.spec.nbytes, []).append(at)
        undoable = sum(not self._is_idle(work) for work in self.lowered.works[: self.undo.steps])
        late = (x for x in self.results if x in self.lives and self.lives[x][0] >= undoable)
        return {x: spare[x.spec.nbytes].pop() for x in late if spare.get(x.spec.nbytes)}

    def _lay_out(self) -> None:
        """Give each memory its cell, or its offset in the arena."""
        for cell, memory in enumerate(self.uses, FIRST_CELL):
            self.starts[memory] = cell, 0
        self.blocks = []
        versions = {self.lowered.outputs[at].memory: each for at, each in self.terms.made_versions}
        donors = self._donors()
        for cell, memory in enumerate(self.results, FIRST_CELL + len(self.uses)):
            self.starts[memory] = cell, -_low(memory.spec)
            about = versions.get(memory, 0), donors.get(memory, -1)
            self.blocks.append(self._block(memory.spec.nbytes, buffers.allocate, *about))
        everything = [arena.Life(x, x.spec.nbytes, *life) for x, life in self.lives.items()]
        lives = [life for life in everything if life.key not in self.starts]
        results = [x for x in everything if x.key in self.starts and x.key not in donors]
        lent = arena.lent(lives, results)
        for key, (result, offset) in lent.items():
            self._place(key, self.starts[result][0], offset)
        lives = [life for life in lives if life.key not in lent]
        for at, work in enumerate(self.works):
            overlapped = self._overlapped(work)
            lives += [arena.Life((at, part), part.spec.nbytes, at, at) for part in overlapped]
        sizes: dict[Hashable, int] = {memory: len(span) for memory, span in self.undo.spans.items()}
        sizes |= dict.fromkeys(self.undo.generators, _STATE_BYTES)
        last = self.undo.steps
        lives += [arena.Life(("saved", key), size, 0, last) for key, size in sizes.items()]
        offsets, nbytes = arena.packed(lives)
        cell = FIRST_CELL + len(self.uses) + len(self.blocks)
        for key, offset in offsets.items():
            self._place(key, cell, offset)
        if nbytes:
            self.blocks.append(self._block(nbytes, buffers.lease_arena))
            self.kept.append(_Claim(nbytes))
        self.cells = cell + 1

    def _place(self, key: Hashable, cell: int, offset: int) -> None:
        self.starts[key] = cell, offset - (_low(key.spec) if type(key) is Memory else 0)

    def _block(
        self, nbytes: int, allocate: Launch, version: int = 0, donor: int = -1
    ) -> machine.Block:
        counted, writes = self._keep(nbytes), self._keep(version) if version else 0
        owner = id(buffers.owners_class(nbytes))
        return machine.Block(nbytes, counted, id(allocate), writes, donor, owner)

    def _keep(self, thing: Any) -> int:
        self.kept.append(thing)
        return id(thing)

    @staticmethod
    def _overlapped(work: Work) -> set[Part]:
        """The operands that a kernel must read from copies, as it writes over them."""
        found: set[Part] = set()
        if work.action.kind != "kernel":
            return found
        for target in (written := work.written):
            for part in work.operands[len(written) :]:
                if type(part) is not Part or part.memory is not target.memory:
                    continue
                if part == target and launch.job_of(work.action).elementwise:
                    continue
                own, theirs = part.span, target.span
                if own and own.start < theirs.stop and theirs.start < own.stop:
                    found.add(part)
        return found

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
        for part in self._overlapped(work):
            (cell, start), low = self.starts[at, part], _low(part.spec)
            source = self._operand(part._replace(shift=part.shift + low))
            self._add(machine.COPY, [(cell, start), source], 0, 0, part.spec.nbytes)
            for position in range(len(work.written), len(frame)):
                if work.operands[position] == part:
                    frame[position] = cell, start - low
        self.is_shared |= job.is_long
        kind = machine.SHARED_KERNEL if job.is_long else machine.KERNEL
        frame[:0] = map(self._result, work.results)
        self._add(kind, frame, job.code, job.sizes, job.items, job.pieces)

    def _add_host(self, work: Work) -> None:
        frame, objects = [*map(self._result, work.results)], 0
        for at, each in enumerate(work.operands):
            objects |= (type(each) is not Number) << at
            frame.append(self._operand(each) if type(each) is Number else (ZERO_CELL, id(each)))
        self._add(machine.HOST, frame, id(work.action.recipe[0]), len(work.results), objects)

    def _add_work(self, at: int, work: Work) -> None:
        action, operands, results = work
        if action.kind == "check":
            self._add(machine.CHECK, [self._operand(operands[0])], 0, 0, action.recipe[1])
        elif action.kind == "host":
            self._add_host(work)
        elif action.kind == "kernel":
            self._add_kernel(at, work)
        else:
            frame = [*map(self._operand, _unknowns(operands)), *map(self._result, results)]
            self._add(machine.PYTHON, frame, self._keep(_InPython(work)))

    def _outers(self) -> list[machine.Outer]:
        offsets, versions, found = dict(self.terms.offsets), dict(self.terms.versions), []
        for memory, use in self.uses.items():
            spec, at = memory.spec, memory.argument
            writes = versions.get(at, 0) if at >= 0 else int(use == machine.WRITTEN)
            sizes = spec.dtype.itemsize, _low(spec), _low(spec) + spec.nbytes
            source = at, id(memory.constant), id(spec)
            found.append(machine.Outer(*source, *sizes, use, offsets.get(at, -1), writes))
        return found

    def _saved(self) -> list[machine.Saved]:
        found = [
            machine.Saved(self.starts[each][0], span.start, *self.starts["saved", each], len(span))
            for each, span in self.undo.spans.items()
            if each in self.starts
        ]
        for state in self.undo.generators:
            copy = self.starts["saved", state]
            found.append(machine.Saved(ZERO_CELL, index(state), *copy, _STATE_BYTES))
        return found

    def _output(self, value: Any) -> machine.Output:
        if type(value) is Part:
            spec = value.spec
            return machine.Output(
                machine.TENSOR, *self._operand(value), id(spec), spec.dtype.itemsize
            )
        if type(value) is Number:
            kind = machine.FLOAT if value.kind is float else machine.INTEGER
            return machine.Output(kind, self._cell_of(value), 0, 0, 0)
        return machine.Output(machine.OBJECT, 0, 0, id(value), 0)

    def table(self) -> native.Table:
        lowered, inputs = self.lowered, self.lowered.inputs
        last_undoable = lowered.works[self.undo.steps - 1] if self.undo.steps else None
        at = 0
        for work in lowered.works:
            if at < len(self.works) and work is self.works[at]:
                self._add_work(at, work)
                at += 1
            if work is last_undoable:
                self.undoable = self.count
        ties = [
            machine.Tie(
                self.starts[inputs[a].memory][0], self.starts[inputs[b].memory][0], distance
            )
            for a, b, distance in self.terms.ties
        ]
        givens = [(at, self._cell_of(x)) for at, x in enumerate(inputs) if type(x) is Number]
        outputs = [*map(self._output, lowered.outputs)]
        used = [at for at, (each, use) in enumerate(self.uses.items()) if use and each.spec.numel]
        order = array("q", used if machine.WRITTEN in self.uses.values() else ())
        self.kept.append(order)
        draws = generators_of(self.works)
        methods = [self._keep(each) if draws else 0 for each in (lock.acquire, lock.release)]
        sizes = len(inputs), self.cells, self.widest
        failing = map(id, (is_interruption, False, RuntimeError, _STOPPED))
        header = *sizes, *methods, self.undoable, *order.buffer_info(), *failing
        words = [*launch.SHARED, threads.STATE, threads.share_code() if self.is_shared else 0]
        words += machine.Header._make(header)
        for records in (self._outers(), self.blocks, ties, givens, self._saved(), outputs):
            words += (len(records), *[word for record in records for word in record])
        made: native.Table = native.table([*words, self.count, *self.steps], self.kept, _Table)
        return made


def bind(lowered: Lowered, terms: Terms) -> Launch:
    return native.builtin(_Writer(lowered, terms).table(), machine.replay)
