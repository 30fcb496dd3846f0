"""The native code that replays a program, from the table that `words.py` describes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from rushlight.core.element_types import ADDRESS, F64, I32, I64
from rushlight.engine.capture.replaying import words
from rushlight.engine.capture.replaying.words import FIRST_CELL
from rushlight.engine.language.control import call, cases, finish, loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index, larger, select
from rushlight.engine.runtime import launcher
from rushlight.engine.runtime.objects import (
    NONE,
    NULL,
    STORAGE,
    ZERO,
    Builtin,
    Slots,
    as_integer,
    field,
    has_references,
    new_integer,
    release,
    retain,
)

_Record = TypeVar("_Record", bound=NamedTuple)


def _object(word: Value) -> Value:
    return word.to(ADDRESS)


class _List:
    def __init__(self, start: Pointer, record: type[Any]) -> None:
        self.count, self.start, self.record = start[0], start + 1, record
        self.end = self.start + self.count * len(record._fields)

    def __getitem__(self, at: Value) -> Any:
        return _read(self.start + at * len(self.record._fields), self.record)

    def __iter__(self) -> Iterator[tuple[Value, Any]]:
        return ((at, self[at]) for at in loop(self.count))


def _read(start: Pointer, record: type[_Record]) -> _Record:
    return record._make([start[at] for at in range(len(record._fields))])


class _Replay(Builtin):
    def __init__(self, slots: Slots) -> None:
        super().__init__(slots)
        self.header = header = _read(self.words + launcher.PIECES, words.Header)
        self.outers = _List(self.words + launcher.PIECES + len(header), words.Outer)
        self.blocks = _List(self.outers.end, words.Block)
        self.ties = _List(self.blocks.end, words.Tie)
        self.givens = _List(self.ties.end, words.Given)
        self.saved = _List(self.givens.end, words.Saved)
        self.outputs = _List(self.saved.end, words.Output)
        self.cells, self.frame = stack(I64, header.cells), stack(I64, header.frame + 1)
        self.addresses = self.cells + FIRST_CELL
        self.storages = stack(ADDRESS, header.cells)  # by cell; borrowed
        self.boxed = stack(ADDRESS, header.frame + 2)
        self.thread = Variable(NULL)  # while the GIL is released
        self.cells[words.ZERO_CELL], self.cells[words.OWN_CELL] = 0, self.cells.address.to(I64)
        self.expect(self.count == header.arguments)
        # It owns all that must outlast the steps, whatever other threads do meanwhile.
        self.held = self.checked(
            call("PyTuple_New", ADDRESS, 2 * self.outers.count + self.blocks.count)
        )

    def hold(self, at: Value, thing: Value) -> None:
        call("PyTuple_SetItem", I32, self.held, at, thing)

    def decline_if(self, condition: Value) -> None:
        with when(condition):
            release(self.held)
            finish(retain(self.objects[NONE]))

    def read_numbers(self) -> None:
        for _, given in self.givens:
            number = call("PyFloat_AsDouble", F64, self.arguments[given.argument])
            self.cells.cast(F64)[given.cell] = number
            with when(number == -1), when(call("PyErr_Occurred", ADDRESS) != 0):
                self.checked(NULL, self.held)

    def inherit(self, block: words.Block, cell: Value) -> None:
        """Take the donor's memory, if it would be freed as soon as the caller dropped the donor."""
        slots, tensor = self.slots, self.arguments[block.donor]
        with when(self.is_tensor(tensor) & has_references(tensor, 2)):
            storage = self.read(tensor, slots.storage)
            with when(storage != 0), when(self.read(storage, slots.cls) == self.objects[STORAGE]):
                owner = self.read(storage, slots.owner)
                address = as_integer(self.read(storage, slots.address))
                is_alone = has_references(storage, 1) & has_references(owner, 1)
                is_usual = self.read(owner, slots.cls) == _object(block.owners_class)
                is_usual &= self.read(storage, slots.access) == self.objects[ZERO]
                fits = as_integer(self.read(storage, slots.nbytes)) == block.nbytes
                with when(is_alone & is_usual & fits & (address & 63 == 0)):
                    self.cells[cell] = address
                    self.storages[cell] = self.new_storage(
                        retain(owner),
                        address,
                        _object(block.counted),
                        self.objects[ZERO],
                        self.held,
                    )

    def allocate(self) -> None:
        for at, block in self.blocks:
            cell = FIRST_CELL + self.outers.count + at
            self.storages[cell] = NULL
            with when(block.donor >= 0):
                self.inherit(block, cell)
            with when(self.storages[cell] == 0):
                size = block.nbytes, _object(block.counted)
                self.storages[cell] = launcher.new_memory(
                    self, _object(block.allocate), *size, self.cells + cell, self.held
                )
            storage = self.storages[cell]
            self.hold(2 * self.outers.count + at, storage)
            with when(block.version != 0):
                _replace(field(storage, self.slots.version), retain(_object(block.version)))

    def read_tensors(self) -> None:
        slots = self.slots
        for at, outer in self.outers:
            found = Variable(_object(outer.constant))
            with when(outer.argument >= 0):
                found.value = self.arguments[outer.argument]
            tensor = found.value
            self.decline_if(~self.is_tensor(tensor))
            self.decline_if(self.read(tensor, slots.spec) != _object(outer.spec))
            self.decline_if(self.read(tensor, slots.storage) == 0)
            self.decline_if(self.is_conjugated(tensor))
            with when((outer.use == words.WRITTEN) | (outer.writes != 0)):
                access = self.memory(tensor, slots.access)
                self.decline_if(access == self.objects[launcher.READ_ONLY])
                self.break_seal(tensor)
            with when(outer.offset_bits != 0):
                offset = as_integer(self.read(tensor, slots.offset))
                self.decline_if((offset ^ outer.offset) & outer.offset_bits != 0)
            self.addresses[at] = self.first_element(tensor, outer.itemsize)
            storage = self.storages[FIRST_CELL + at] = self.read(tensor, slots.storage)
            self.hold(2 * at, retain(storage))
            self.hold(2 * at + 1, retain(self.memory(tensor, slots.owner)))
        for _, tie in self.ties:
            self.decline_if(self.cells[tie.second] - self.cells[tie.first] != tie.distance)

    def check_overlaps(self) -> None:
        """The order is nearly that of the last call, so sorting by insertion takes one pass."""
        order, count = Pointer(I64, _object(self.header.order)), self.header.ordered

        def low(number: Value) -> Value:
            found: Value = self.addresses[number] + self.outers[number].low
            return found

        for at in loop(1, count):
            number, hole = order[at], Variable(at)
            with repeat() as leave_if:
                leave_if(hole.value == 0)
                leave_if(low(order[hole.value - 1]) <= low(number))
                order[hole.value] = order[hole.value - 1]
                hole.value -= 1
            order[hole.value] = number
        reached, written = Variable(0), Variable(0)
        for at in loop(count):
            outer = self.outers[order[at]]
            writes, high = outer.use == words.WRITTEN, self.addresses[order[at]] + outer.high
            self.decline_if(low(order[at]) < select(writes, reached.value, written.value))
            reached.value = larger(reached.value, high)
            written.value = select(writes, high, written.value)

    def call_method(self, method: Value) -> Value:
        """Says whether it failed."""
        failed = Variable(0)
        with when(method != 0):
            answer = call("PyObject_CallNoArgs", ADDRESS, _object(method))
            failed.value = (answer == 0).to(I64)
            release(answer)
        return failed.value != 0

    def copy_saved(self, back: bool) -> None:
        for _, each in self.saved:
            own = self.cells[each.cell] + each.start
            copy = self.cells[each.copy_cell] + each.copy_start
            ends = (own, copy) if back else (copy, own)
            call("memcpy", ADDRESS, *map(_object, ends), each.nbytes)

    def take_gil(self) -> None:
        with when(self.thread.value != 0):
            call("PyEval_RestoreThread", None, self.thread.value)
            self.thread.value = NULL

    def ask_host(self, head: words.Head) -> Value:
        """Its frame has the addresses of its results, and then its operands."""
        frame, boxed, count = self.frame + head.sizes, self.boxed, head.count - head.sizes
        for at in loop(count):
            for is_object in cases((at < 62) & (head.items >> (at & 63) & 1 != 0)):
                if is_object:
                    boxed[at] = retain(_object(frame[at]))
                else:
                    boxed[at] = call("PyFloat_FromDouble", ADDRESS, frame.cast(F64)[at])
        numbers = Variable(NULL)
        with when(call("PyErr_Occurred", ADDRESS) == 0):
            function = _object(head.code)
            numbers.value = call(
                "PyObject_Vectorcall", ADDRESS, function, boxed.address, count, NULL
            )
        for at in loop(count):
            release(boxed[at])
        with when(numbers.value != 0):
            for at in loop(head.sizes):
                number = call("PyTuple_GetItem", ADDRESS, numbers.value, at)
                with when(number != 0):
                    place = Pointer(F64, _object(self.frame[at]))
                    place.store(call("PyFloat_AsDouble", F64, number))
            release(numbers.value)
        return (call("PyErr_Occurred", ADDRESS) != 0).to(I64)

    def ask_python(self, head: words.Head) -> Value:
        """The function is given the frame's address."""
        address, answer = new_integer(self.frame.address), Variable(NULL)
        with when(address != 0):
            answer.value = call("PyObject_CallOneArg", ADDRESS, _object(head.code), address)
        release(address)
        release(answer.value)
        return (answer.value == 0).to(I64)

    def run_step(self, head: words.Head, status: Variable) -> None:
        frame, code, sizes = self.frame, _object(head.code), _object(head.sizes)
        for is_plain in cases(head.kind == words.KERNEL):
            if is_plain:
                status.value = call(code, I64, frame.address, sizes, index(0), head.items)
                continue
            with when(head.kind == words.SHARED_KERNEL):
                with when(self.thread.value == 0):
                    self.thread.value = call("PyEval_SaveThread", ADDRESS)
                job = (code, frame.address, sizes, head.items, head.pieces)
                status.value = call(
                    self.objects[launcher.SHARE], I64, self.objects[launcher.POOL], *job
                )
            with when(head.kind == words.COPY):
                call("memcpy", ADDRESS, _object(frame[0]), _object(frame[1]), head.items)
            with when(head.kind == words.CHECK):
                status.value = ((frame[0] != 0).to(I64) != head.items).to(I64)
            with when(head.kind >= words.HOST):
                self.take_gil()
                for is_host in cases(head.kind == words.HOST):
                    status.value = self.ask_host(head) if is_host else self.ask_python(head)

    def run_steps(self) -> tuple[Value, Value]:
        """Returns how many steps were begun, and the last one's status."""
        count, cursor = self.outputs.end[0], Variable((self.outputs.end + 1).address)
        begun, status = Variable(0), Variable(0)
        with repeat() as leave_if:
            leave_if((begun.value == count) | (status.value != 0))
            start = Pointer(I64, cursor.value)
            head, pairs = _read(start, words.Head), start + len(words.Head._fields)
            for at in loop(head.count):
                self.frame[at] = self.cells[pairs[2 * at]] + pairs[2 * at + 1]
            self.frame[head.count] = 0
            self.run_step(head, status)
            cursor.value = (pairs + 2 * head.count).address
            begun.value += 1
        self.take_gil()
        return begun.value, status.value

    def give_up(self, begun: Value) -> None:
        """Undo the steps if that can be done, and leave a step's own error to the eager call."""
        can_undo, error, none = begun <= self.header.undoable, stack(ADDRESS, 3), self.objects[NONE]
        call("PyErr_Fetch", None, *[(error + at).address for at in range(3)])
        with when(can_undo):
            self.copy_saved(back=True)
        self.call_method(self.header.release)
        with when(~can_undo):
            self.note_writes()
        kind, traceback = error[0], error[2]
        self.boxed[0], self.boxed[1] = (select(x == 0, none, x) for x in (kind, traceback))
        asked = _object(self.header.is_interruption), self.boxed.address, index(2), NULL
        verdict = call("PyObject_Vectorcall", ADDRESS, *asked)
        self.checked(verdict, self.held, kind, error[1], traceback)
        release(verdict)
        release(self.held)
        call("PyErr_Restore", None, kind, error[1], traceback)
        with when(can_undo & (verdict == self.header.false.to(ADDRESS))):
            call("PyErr_Clear", None)
            finish(retain(none))
        with when(kind == 0):
            call("PyErr_SetObject", None, _object(self.header.error), _object(self.header.message))
        finish(NULL)

    def handle_signals(self) -> None:
        """Or else the finalizer of a large block would, where a KeyboardInterrupt is ignored."""
        is_long = self.words[launcher.SHARE] != 0
        with when(is_long), when(call("PyErr_CheckSignals", I32) != 0):
            self.checked(NULL, self.held)

    def note_writes(self) -> None:
        now = self.checked(call("PyIter_Next", ADDRESS, self.objects[launcher.CLOCK]), self.held)
        for at, outer in self.outers:
            with when(outer.writes != 0):
                storage = self.storages[FIRST_CELL + at]
                version = field(storage, self.slots.version)
                later = new_integer(as_integer(version.load()) + outer.writes)
                _replace(version, self.checked(later, self.held, now))
                _replace(field(storage, self.slots.written_at), retain(now))
        release(now)

    def tensor(self, output: words.Output, *held: Value) -> Value:
        storage, origin = self.storages[output.cell], Variable(self.storages[output.cell])
        start = Variable(self.cells[output.cell])
        with when(output.cell < FIRST_CELL + self.outers.count):
            with when(self.read(storage, self.slots.cls) != self.objects[STORAGE]):
                origin.value = self.read(storage, self.slots.origin)
            start.value = as_integer(self.read(origin.value, self.slots.address))
        distance = self.cells[output.cell] + output.shift - start.value
        offset = self.checked(new_integer(distance // output.itemsize), *held)
        made = self.new_tensor(_object(output.spec), retain(storage), offset, offset, *held)
        release(offset)
        return made

    def answer(self) -> None:
        answer = self.checked(call("PyTuple_New", ADDRESS, self.outputs.count), self.held)
        for at, output in self.outputs:
            made = Variable(NULL)
            with when(output.kind == words.TENSOR):
                made.value = self.tensor(output, self.held, answer)
            with when(output.kind == words.FLOAT):
                made.value = call("PyFloat_FromDouble", ADDRESS, self.cells.cast(F64)[output.cell])
            with when(output.kind == words.INTEGER):
                made.value = new_integer(self.cells[output.cell])
            with when(output.kind == words.OBJECT):
                made.value = retain(_object(output.spec))
            call("PyTuple_SetItem", I32, answer, at, self.checked(made.value, self.held, answer))
        release(self.held)
        finish(answer)


def _replace(place: Pointer, thing: Value) -> None:
    previous = place.load()
    place.store(thing)
    release(previous)


def replay(slots: Slots) -> None:
    machine = _Replay(slots)
    machine.read_numbers()
    machine.read_tensors()
    machine.check_overlaps()
    machine.allocate()
    with when(machine.call_method(machine.header.acquire)):
        machine.checked(NULL, machine.held)
    machine.copy_saved(back=False)
    begun, status = machine.run_steps()
    with when(status != 0):
        machine.give_up(begun)
    machine.call_method(machine.header.release)
    machine.note_writes()
    machine.handle_signals()
    machine.answer()
