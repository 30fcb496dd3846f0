"""The one builtin through which Python calls every kernel.

It allocates the results, checks that each operand is what the plan was made for, guards and records
writes, and runs the kernel, on the pool if that pays. For a GPU, that kernel is a function that queues
the work. `planning/launches.py` writes the table.
"""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, F64, I32, I64
from rushlight.engine.language.control import call, cases, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index, select
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    NONE,
    NULL,
    ZERO,
    Builtin,
    Slots,
    as_integer,
    contents,
    field,
    new_integer,
    release,
    retain,
)

(
    CLOCK,  # iterator that dates writes
    ALLOCATE,  # function from a large number of bytes to a Storage
    READ_ONLY,  # the `access` of a storage that must not be written
    LARGE,  # number of bytes from which ALLOCATE is called
    POOL,
    SHARE,  # the pool's entry, or null where the work is too short to let go of the GIL
    PIECES,  # the most chunks that are worth cutting the items into
    KERNEL,
    ITEMS,
    CREATED,  # how many results the launcher allocates
    WRITTEN,  # how many leading arguments are results supplied by the caller
    ARGUMENTS,
    ELEMENTWISE,  # whether a written argument may be the very same view as an operand
    HEADER_WORDS,
) = range(COMMON_WORDS, COMMON_WORDS + 14)

# Then an entry for each created result and each argument, and then the kernel's sizes.
SPEC, ITEMSIZE, LOW, HIGH, ENTRY_WORDS = range(5)
FLOAT, INTEGER, TRUTH = 1, 2, 3  # in place of a spec: a Python number

# With these, or a kernel's own status, the table is called as `table(problem, *arguments)`.
MISMATCH, PROTECTED, OVERLAP, CONJUGATED = -1, -2, -3, -4
RAISED = -5  # the status of a kernel that has set an exception


def new_memory(
    builtin: Builtin, allocate: Value, size: Value, nbytes: Value, address: Pointer, held: Value
) -> Value:
    """A Storage of `size` bytes, which `nbytes` gives as an object. Its address goes to `address`."""
    storage = Variable(NULL)
    for large in cases(size >= builtin.words[LARGE]):
        if large:
            made = call("PyObject_CallOneArg", ADDRESS, allocate, nbytes)
            storage.value = builtin.checked(made, held)
            address.store(as_integer(builtin.read(made, builtin.slots.address)))
        else:
            slack = select(size < 256, index(15), 63)
            block = call("PyBytes_FromStringAndSize", ADDRESS, NULL, size + slack)
            start = contents(builtin.checked(block, held)).address.to(I64)
            address.store((start + slack) & ~slack)
            zero = builtin.objects[ZERO]
            storage.value = builtin.new_storage(block, address.load(), nbytes, zero, held)
    return storage.value


class _Launcher(Builtin):
    def __init__(self, slots: Slots) -> None:
        super().__init__(slots)
        self.created, self.written = self.words[CREATED], self.words[WRITTEN]
        self.frame = stack(I64, self.created + self.count + 1)
        self.operands = self.frame + self.created
        self.owners = stack(ADDRESS, self.count + 1)
        self.cell = stack(I64, 1)  # where a kernel leaves a result that is a Python number
        self.result = Variable(NULL)

    def entry(self, at: Value) -> Pointer:
        return self.words + (at * ENTRY_WORDS + HEADER_WORDS)

    def hand_over_if(self, condition: Value, problem: int | Value) -> None:
        with when(condition):
            release(self.result.value)
            code = new_integer(index(problem))  # small, so it can't fail
            answer = self.ask(self.self, code)
            release(code)
            finish(answer)

    def allocate(self, entry: Pointer, address: Pointer) -> Value:
        held, zero, spec = self.result.value, self.objects[ZERO], entry.cast(ADDRESS)[SPEC]
        storage = new_memory(
            self,
            self.objects[ALLOCATE],
            entry[HIGH],
            self.read(spec, self.slots.spec_nbytes),
            address,
            held,
        )
        return self.new_tensor(spec, storage, zero, held)

    def create_results(self) -> None:
        several = self.created > 1
        with when(several):
            self.result.value = self.checked(call("PyTuple_New", ADDRESS, self.created))
        for at in loop(self.created):
            self.frame[at] = self.cell.address
            with when(self.entry(at)[SPEC] > TRUTH):
                tensor = self.allocate(self.entry(at), self.frame + at)
                for among_others in cases(several):
                    if among_others:
                        call("PyTuple_SetItem", I32, self.result.value, at, tensor)
                    else:
                        self.result.value = tensor

    def read_tensor(self, argument: Value, entry: Pointer) -> Value:
        self.hand_over_if(~self.is_tensor(argument), MISMATCH)
        spec = self.read(argument, self.slots.spec)
        self.hand_over_if(spec != entry.cast(ADDRESS)[SPEC], MISMATCH)
        self.hand_over_if(self.is_conjugated(argument), CONJUGATED)
        return self.first_element(argument, entry[ITEMSIZE])

    def read_number(self, argument: Value, kind: Value, into: Pointer) -> None:
        for real in cases(kind == FLOAT):
            if real:
                number = call("PyFloat_AsDouble", F64, argument)
            else:
                number = as_integer(argument)
            into.cast(number.type).store(number)
            with when(number == -1), when(call("PyErr_Occurred", ADDRESS) != 0):
                release(self.result.value)
                finish(NULL)

    def read_arguments(self) -> None:
        # Reading a number can run Python code, which could move a tensor: tensors come last.
        for at in loop(self.count):
            kind = self.entry(self.created + at)[SPEC]
            with when(kind <= TRUTH):
                self.read_number(self.arguments[at], kind, self.operands + at)
        for at in loop(self.count):
            entry = self.entry(self.created + at)
            with when(entry[SPEC] > TRUTH):
                self.operands[at] = self.read_tensor(self.arguments[at], entry)
        self.operands[self.count] = 0

    def storage(self, at: Value) -> Value:
        return self.read(self.arguments[at], self.slots.storage)

    def guard_writes(self) -> None:
        for at in loop(self.written):
            access = self.memory(self.arguments[at], self.slots.access)
            self.hand_over_if(access == self.objects[READ_ONLY], PROTECTED)
            self.break_seal(self.arguments[at])
            target, start = self.entry(self.created + at), self.operands[at]
            for other in loop(self.written, self.count):
                source, origin = self.entry(self.created + other), self.operands[other]
                meets = (origin + source[LOW] < start + target[HIGH]) & (source[HIGH] > 0)
                meets &= start + target[LOW] < origin + source[HIGH]
                same = (origin == start) & (source[SPEC] == target[SPEC])
                self.hand_over_if(meets & ~(same & (self.words[ELEMENTWISE] != 0)), OVERLAP)

    def note_writes(self) -> None:
        def replace(place: Pointer, thing: Value) -> None:
            previous = place.load()
            place.store(self.checked(thing))
            release(previous)

        for at in loop(self.written):
            version = field(self.storage(at), self.slots.version)
            replace(version, new_integer(as_integer(version.load()) + 1))
            now = call("PyIter_Next", ADDRESS, self.objects[CLOCK])
            replace(field(self.storage(at), self.slots.written_at), now)

    def run(self) -> Value:
        objects, items, status = self.objects, self.words[ITEMS], Variable(0)
        frame, sizes = self.frame.address, self.entry(self.created + self.count).address
        with when(items > 0):
            for short in cases(objects[SHARE] == 0):
                if short:
                    status.value = call(objects[KERNEL], I64, frame, sizes, index(0), items)
                    continue
                for at in loop(self.count):  # other threads may drop their references meanwhile
                    self.owners[at] = NULL
                    with when(self.entry(self.created + at)[SPEC] > TRUTH):
                        self.owners[at] = retain(self.memory(self.arguments[at], self.slots.owner))
                thread = call("PyEval_SaveThread", ADDRESS)
                job = (objects[POOL], objects[KERNEL], frame, sizes, items, self.words[PIECES])
                status.value = call(objects[SHARE], I64, *job)
                call("PyEval_RestoreThread", None, thread)
                for at in loop(self.count):
                    release(self.owners[at])
        return status.value

    def answer(self) -> None:
        with when(self.result.value != 0):
            finish(self.result.value)
        with when(self.created == 0):
            with when(self.written > 0):
                finish(retain(self.arguments[0]))
            finish(retain(self.objects[NONE]))
        kind = self.entry(index(0))[SPEC]
        with when(kind == FLOAT):
            finish(call("PyFloat_FromDouble", ADDRESS, self.cell.cast(F64).load()))
        with when(kind == INTEGER):
            finish(new_integer(self.cell.load()))
        finish(call("PyBool_FromLong", ADDRESS, self.cell.load()))


def launch(slots: Slots) -> None:
    launcher = _Launcher(slots)
    launcher.hand_over_if(launcher.count != launcher.words[ARGUMENTS], MISMATCH)
    launcher.create_results()
    launcher.read_arguments()
    launcher.guard_writes()
    status = launcher.run()
    with when(status == RAISED):
        launcher.checked(NULL, launcher.result.value)
    launcher.hand_over_if(status != 0, status)
    launcher.note_writes()
    launcher.answer()
