"""The native function that runs a script. It is compiled once, and reads each script as a table."""

from __future__ import annotations

from typing import Any

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.engine.capture.guards.offsets import Offsets
from rushlight.engine.capture.guards.operations import (
    CONSTANT,
    CUT_OFF,
    DERIVED,
    HOOKED,
    LEAF,
    OF_INFERENCE,
    UNSETTLED,
    Op,
)
from rushlight.engine.language.control import call, cases, finish, loop, repeat, when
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
    field,
    release,
    retain,
)

# The first words of a table. `Script.seal` writes them.
HITS, STOPPED_AT, _REGISTERS, _BUCKETS, _WIDEST, _PAIRS = range(COMMON_WORDS, COMMON_WORDS + 6)
_MISS, _PLAIN, _CUT, _LEAF, _MARK, _START = range(_PAIRS + 1, _PAIRS + 7)


def _state(builtin: Builtin, tensor: Value, hooks: int) -> Value:
    slots, read, objects = builtin.slots, builtin.read, builtin.objects
    none, node, base = objects[NONE], read(tensor, slots.node), read(tensor, slots.base)
    version, flags = read(read(tensor, slots.storage), slots.version), Variable(0)
    with when(version != objects[ZERO]):
        flags.value = select(as_integer(version) < 0, index(OF_INFERENCE), index(0))
    state = Variable(CONSTANT)
    with when(node != none):
        of_base, cls = Variable(none), read(node, slots.cls)
        with when(base != none):
            of_base.value = read(base, slots.node)
        is_cut = node == objects[_CUT]
        for is_mark in cases(is_cut | (node == objects[_PLAIN])):
            if is_mark:
                with when(of_base.value != none):
                    state.value = select(is_cut, index(CUT_OFF), index(UNSETTLED))
                continue
            kind = select(cls == objects[_LEAF], index(LEAF), index(DERIVED))
            kind += select(read(node, hooks) == none, index(0), index(HOOKED))
            is_stale = (base != none) & (read(tensor, slots.base_node) != of_base.value)
            state.value = select(is_stale | (cls == objects[_MARK]), index(UNSETTLED), kind)
    return state.value + flags.value


def bucket_of(address: Any) -> Any:
    return (address >> 4) * 0x9E3779B1 >> 20


class _Interpreter:
    """Traces the native code. Each method is an Op's, and returns its number of operands."""

    def __init__(self, slots: Slots, offsets: Offsets) -> None:
        self.builtin = builtin = Builtin(slots, is_watched=False)
        self.slots, self.offsets, self.words = slots, offsets, builtin.words
        builtin.expect(builtin.count == 2)
        pairs, first_bucket = self.words + _START, _START + 2 * self.words[_PAIRS]
        differences = Variable(0)
        for at in loop(0, 2 * self.words[_PAIRS], 2):
            differences.value |= Pointer(I64, pairs.cast(ADDRESS)[at]).load() ^ pairs[at + 1]
        with when(differences.value != 0):
            finish(retain(builtin.objects[_MISS]))
        self.registers = stack(ADDRESS, self.words[_REGISTERS])
        self.gathered = stack(ADDRESS, self.words[_WIDEST])
        self.mask = self.words[_BUCKETS] - 1
        self.met = stack(ADDRESS, self.mask + 1)
        for at in loop(self.mask + 1):
            self.met[at] = builtin.objects[first_bucket + at]
        self.count, self.fails = Variable(0), Variable(0)
        self.cursor = Variable(first_bucket + self.mask + 1)
        self.current, self.opened = Variable(NULL), Variable(NULL)
        self.position, self.entry_parts = stack(I64, 1), stack(ADDRESS, 2)
        self._push(retain(builtin.arguments[0]))
        self._push(retain(builtin.arguments[1]))

    def run(self) -> None:
        with repeat() as leave_if:
            here = self.cursor.value
            op, self.operands = self.words[here], self.words + here + 1
            self._dispatch(op, here, [*Op])
            leave_if(self.fails.value != 0)
        self.words[STOPPED_AT] = self.cursor.value
        self._leave(retain(self.builtin.objects[_MISS]))

    def _dispatch(self, op: Value, here: Value, choices: list[Op]) -> None:
        for matches in cases(op == int(choices[0])):
            if matches:
                self.cursor.value = here + 1 + getattr(self, f"do_{choices[0].name.lower()}")()
            elif choices[1:]:
                self._dispatch(op, here, choices[1:])

    def _leave(self, answer: Value) -> None:
        for at in loop(self.count.value):
            release(self.registers[at])
        finish(answer)

    def _constant(self, at: int) -> Value:
        return self.operands.cast(ADDRESS)[at]

    def _ref(self, at: int | Value) -> Value:
        word = self.operands[at]
        held = self.registers[(word >> 1) * (word & 1)]
        return select((word & 1) != 0, held, self.operands.cast(ADDRESS)[at])

    def _push(self, owned: Value) -> None:
        self.registers[self.count.value] = self.current.value = owned
        self.count.value += 1

    def _push_or_absent(self, made: Value) -> None:
        with when(made == 0):
            call("PyErr_Clear", None)
        self._push(made)

    def _push_or_raise(self, made: Value) -> None:
        with when(made == 0):
            self._leave(NULL)
        self._push(made)

    def _require(self, condition: Value) -> None:
        self.fails.value |= (~condition).to(I64)

    def _class_of(self, thing: Value) -> Value:
        """A missing value counts as None, which no Op expects by its class."""
        return self.builtin.read(
            select(thing == 0, self.builtin.objects[NONE], thing), self.slots.cls
        )

    def _require_equal(self, thing: Value, wanted: Value) -> None:
        with when(thing != wanted):
            is_alike = self._class_of(thing) == self._class_of(wanted)
            self._require(is_alike)
            with when(is_alike):
                answer = call("PyObject_RichCompareBool", I32, thing, wanted, index(2).to(I32))
                with when(answer < 0):
                    call("PyErr_Clear", None)
                self._require(answer > 0)

    def _next_entry(self) -> None:
        parts = self.entry_parts
        parts[0] = parts[1] = NULL
        addresses = self.position.address, parts.address, (parts + 1).address
        call("PyDict_Next", I32, self.opened.value, *addresses)

    def _length(self, thing: Value) -> Value:
        return field(thing, self.offsets.length).cast(I64).load()

    def _gather_and_call(self) -> Value:
        count = self.operands[0]
        for at in loop(count - 1):
            self.gathered[at] = self._ref(at + 2)
        arguments = self.gathered.address, count - 1, NULL
        return call("PyObject_Vectorcall", ADDRESS, self._ref(1), *arguments)

    def do_entry(self) -> int:
        self._next_entry()
        self.current.value = self.entry_parts[1]
        self._require_equal(self.entry_parts[0], self._constant(0))
        return 1

    def do_object(self) -> int:
        thing = self.current.value
        self.do_keep()
        self.entry_parts[0] = thing
        bucket = Variable(bucket_of(self.entry_parts.cast(I64)[0]))
        with repeat() as leave_if:
            other = self.met[bucket.value & self.mask]
            leave_if(other == 0)
            self._require(other != thing)
            bucket.value += 1
        self.met[bucket.value & self.mask] = thing
        return 2

    def do_keep(self) -> int:
        thing, wanted, length = self.current.value, self._constant(0), self.operands[1]
        fits = (thing != 0) & ((wanted == 0) | (self._class_of(thing) == wanted))
        self._require(fits)
        with when(fits):
            self._push(retain(thing))
            with when(length >= 0):
                self._require(self._length(thing) == length)
        return 2

    def do_is(self) -> int:
        self._require(self.current.value == self._ref(0))
        return 1

    def do_is_not(self) -> int:
        self._require(self.current.value != self._ref(0))
        return 1

    def do_field(self) -> int:
        self.current.value = field(self._ref(0), self.operands[1]).load()
        return 2

    def do_item(self) -> int:
        self.current.value = call("PyDict_GetItem", ADDRESS, self._ref(0), self._constant(1))
        return 2

    def do_open(self) -> int:
        self.opened.value, self.position[0] = self._ref(0), 0
        self._require(self._length(self._ref(0)) == self.operands[1])
        return 2

    def do_key(self) -> int:
        self._next_entry()
        self.current.value = self.entry_parts[0]
        return 0

    def do_value(self) -> int:
        self.current.value = self.entry_parts[1]
        return 0

    def do_element(self) -> int:
        found = self.current.value = call("PyList_GetItem", ADDRESS, self._ref(0), self.operands[1])
        with when(found == 0):
            call("PyErr_Clear", None)
        return 2

    def do_load(self) -> int:
        self.current.value = self._ref(0)
        return 1

    def do_attributes(self) -> int:
        self._push_or_raise(call("PyObject_GenericGetDict", ADDRESS, self._ref(0), NULL))
        return 1

    def do_attribute(self) -> int:
        self._push_or_absent(call("PyObject_GetAttr", ADDRESS, self._ref(0), self._constant(1)))
        return 2

    def do_equals(self) -> int:
        self._require_equal(self.current.value, self._constant(0))
        return 1

    def do_word(self) -> int:
        found = field(self.current.value, self.operands[0]).cast(I64).load()
        self._require(found == self.operands[1])
        return 2

    def do_tensor(self) -> int:
        builtin, tensor = self.builtin, self.current.value
        fits = builtin.read(tensor, self.slots.spec) == self._constant(0)
        fits &= builtin.read(tensor, self.slots.storage) != 0
        self._require(fits)
        with when(fits):
            for is_conjugated in cases(builtin.is_conjugated(tensor)):
                if is_conjugated:
                    self.fails.value = index(1)
                else:
                    self._require(_state(builtin, tensor, self.offsets.hooks) == self.operands[1])
        return 2

    def do_class(self) -> int:
        version = Pointer(I32, field(self._constant(0), self.offsets.class_version).address).load()
        with when(version.to(I64) != self.operands[1]):
            answer = call("PyObject_CallNoArgs", ADDRESS, self._constant(2))
            with when(answer == 0):
                self._leave(NULL)
            self._require(answer != self.builtin.objects[NONE])
            with when(answer != self.builtin.objects[NONE]):
                self.operands[1] = as_integer(answer)
            release(answer)
        return 3

    def do_try(self) -> Value:
        self._push_or_absent(self._gather_and_call())
        return self.operands[0] + 1

    def do_call(self) -> Value:
        self._push_or_raise(self._gather_and_call())
        return self.operands[0] + 1

    def do_tuple(self) -> Value:
        count = self.operands[0]
        self._push_or_raise(made := call("PyTuple_New", ADDRESS, count))
        for at in loop(count):
            call("PyTuple_SetItem", I32, made, at, retain(self._ref(at + 1)))
        return count + 1

    def do_store(self) -> int:
        place = field(self._ref(0), self.operands[1])
        old = place.load()
        place.store(retain(self._ref(2)))
        release(old)
        return 3

    def do_return(self) -> int:
        self.words[HITS] = self.words[HITS] + 1
        self._leave(retain(self._ref(0)))
        return 1


def interpret(slots: Slots, offsets: Offsets) -> None:
    _Interpreter(slots, offsets).run()
