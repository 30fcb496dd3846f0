"""The native call that checks a capture's guards, replays it, and builds its result and effects.

A script is a list of small operations on one current value. Loads set it, checks end the call with
MISS unless it is as expected, and what is needed later is kept in numbered registers.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, auto
from functools import cache
from itertools import accumulate, chain
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.nodes import CUT, PLAIN, AccumulateGrad, Mark, Node
from rushlight.engine.language.control import call, cases, finish, loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index, select
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    BYTES_HEADER,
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

Ref = int  # twice a register's number plus one, or a constant's address

MISS: Any = object()
ABSENT: Any = object()  # where C has a null pointer
ARGS, KWARGS = 1, 3

# A tensor's place in the graph. The last two are flags.
CONSTANT, LEAF, DERIVED, CUT_OFF, UNSETTLED, HOOKED, OF_INFERENCE = 0, 1, 2, 3, 4, 8, 16

_HITS, _STOPPED_AT, _REGISTERS, _BUCKETS, _WIDEST, _PAIRS = range(COMMON_WORDS, COMMON_WORDS + 6)
_MISS, _PLAIN, _CUT, _LEAF, _MARK, _START = range(_PAIRS + 1, _PAIRS + 7)


class Op(IntEnum):
    ENTRY = auto()  # key: load the open dict's next value, whose key must equal this
    OBJECT = auto()  # class, length or -1: check these, and that the value is new; keep it
    IS = auto()  # ref
    FIELD = auto()  # ref, offset
    ITEM = auto()  # ref, key: load from a dict
    OPEN = auto()  # ref, length: start on a dict's entries
    KEY = auto()  # load the next key, for which VALUE then loads the value
    VALUE = auto()
    ELEMENT = auto()  # ref, position: load from a list
    LOAD = auto()  # ref
    KEEP = auto()  # class or 0, length or -1: as OBJECT, for a value that may have been met before
    ATTRIBUTES = auto()  # ref: keep its `__dict__`
    ATTRIBUTE = auto()  # ref, name: keep what `getattr` gives
    EQUALS = auto()  # constant
    WORD = auto()  # offset, number
    TENSOR = auto()  # spec, state
    CLASS = auto()  # class, version, a function that compares its contents and updates the version
    TRY = auto()  # count, refs: keep what the first returns for the others; ABSENT if it raises
    CALL = auto()  # the same, but an exception ends the script
    TUPLE = auto()  # count, refs: keep a new one
    STORE = auto()  # ref, offset, ref
    IS_NOT = auto()  # ref
    RETURN = auto()  # ref


class Offsets(NamedTuple):
    """In bytes, as measured in the running interpreter."""

    length: int
    number: int
    first_item: int
    cell: int
    code: int
    defaults: int
    named_defaults: int
    closure: int
    function_attributes: int
    method_function: int
    method_owner: int
    hooks: int
    class_version: int  # 0 if it was not found


def _class_version_offset() -> int:
    """A class's version is 0 after any change to it, and a new number after the next lookup."""
    offset, probe = 48 * 8, type("Probe", (), {})
    version, seen = ctypes.c_uint32.from_address(id(probe) + offset), []
    for number in range(2):
        getattr(probe, "name", None)
        seen.append(version.value)
        probe.name = number  # type: ignore[attr-defined]
        seen.append(version.value)
    return offset if 0 != seen[0] != seen[2] != 0 and seen[1] == seen[3] == 0 else 0


@cache
def offsets() -> Offsets:
    find, marker = native.offset_of, object()

    def probe(first: Any = marker, *, second: Any = None) -> Any:
        return marker

    lengths = {find(each, 77) for each in ([0] * 77, (0,) * 77, dict.fromkeys(range(77)))}
    first_item, method = tuple.__basicsize__, MethodType(probe, marker)
    single = (marker,)
    is_usual = ctypes.c_size_t.from_address(id(single) + first_item).value == id(marker)
    if len(lengths) != 1 or not is_usual:
        raise RuntimeError("this Python lays out containers in an unsupported way")
    assert isinstance(probe, FunctionType)
    parts = probe.__code__, probe.__defaults__, probe.__kwdefaults__, probe.__closure__, vars(probe)
    found = [
        lengths.pop(),
        find(0.1, bits_of(0.1)),
        first_item,
        find(CellType(marker), id(marker)),
        *[find(probe, id(each)) for each in parts],
        find(method, id(probe)),
        find(method, id(marker)),
        native.slot_of(Node, "hooks"),
        _class_version_offset(),
    ]
    return Offsets(*found)


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def state_of(tensor: Tensor) -> int:
    """What `_state` finds natively."""
    node, base = tensor._node, tensor._base
    flags = OF_INFERENCE if tensor._storage.version < 0 else 0
    if node is None:
        return flags
    if node is PLAIN or node is CUT:
        has_live_base = base is not None and base._node is not None
        return flags + ((CUT_OFF if node is CUT else UNSETTLED) if has_live_base else CONSTANT)
    if type(node) is Mark or (base is not None and tensor._base_node is not base._node):
        return flags + UNSETTLED
    flags += 0 if node.hooks is None else HOOKED
    return flags + (LEAF if type(node) is AccumulateGrad else DERIVED)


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


def _bucket_of(address: Any) -> Any:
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
        self.words[_STOPPED_AT] = self.cursor.value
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
        bucket = Variable(_bucket_of(self.entry_parts.cast(I64)[0]))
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
        self.words[_HITS] = self.words[_HITS] + 1
        self._leave(retain(self._ref(0)))
        return 1


def _interpret(slots: Slots, offsets: Offsets) -> None:
    _Interpreter(slots, offsets).run()


KEEPING = frozenset({Op.OBJECT, Op.KEEP, Op.ATTRIBUTES, Op.ATTRIBUTE, Op.TRY, Op.CALL, Op.TUPLE})
UNKNOWN_VERSION = 1 << 40


def version_of(cls: type) -> int:
    """A number that stays until the class or one of its bases changes."""
    offset = offsets().class_version
    with suppress(AttributeError):
        type.__getattribute__(cls, "no such name")  # a lookup gives it a version
    found = ctypes.c_int32.from_address(id(cls) + offset).value if offset else 0
    return found or UNKNOWN_VERSION


class Script:
    """Writes one. Once it is sealed, `run(args, kwargs)` gives the result, or MISS."""

    run: Launch

    def __init__(self, longer: Script | None = None) -> None:
        self.subject = ""  # what the checks from now on are about, for `stopped_at`
        self.operations: list[tuple[Any, ...]] = []
        self.constants: dict[Ref, Any] = {**longer.constants} if longer else {}
        self.words: dict[int, int] = {}  # by address; these are compared first
        self.met: set[int] = set()  # the addresses of objects that no OBJECT may find
        self._subjects: list[str] = []
        self._registers = 2

    def constant(self, value: Any) -> Ref:
        ref = 0 if value is ABSENT else id(value)
        self.constants[ref] = value
        return ref

    def add(self, op: Op, *operands: int) -> Ref:
        """Returns the register in which the operation keeps a value, if it does."""
        self.operations.append((op, *operands))
        self._subjects.append(self.subject)
        self._registers += op in KEEPING
        return 2 * self._registers - 1

    def expect(self, value: Any) -> None:
        self.add(Op.IS, self.constant(value))

    def expect_equal(self, value: Any) -> None:
        self.add(Op.EQUALS, self.constant(value))

    def expect_tensor(self, spec: Spec, state: int) -> None:
        self.add(Op.TENSOR, self.constant(spec), state)

    def call(self, function: Callable[..., Any], *arguments: Ref, op: Op = Op.CALL) -> Ref:
        return self.add(op, len(arguments) + 1, self.constant(function), *arguments)

    def tuple_of(self, items: list[Ref]) -> Ref:
        return self.add(Op.TUPLE, len(items), *items)

    def item_of_tuple(self, owner: Ref, position: int) -> None:
        self.add(Op.FIELD, owner, offsets().first_item + 8 * position)

    def seal(self) -> None:
        objects = len(self.met) + sum(each[0] is Op.OBJECT for each in self.operations)
        buckets = [0] * (1 << (objects * 3 // 2 + 1).bit_length())
        for address in self.met:
            at = _bucket_of(address)
            while buckets[at % len(buckets)]:
                at += 1
            buckets[at % len(buckets)] = address
        sizes = self._registers, len(buckets), max(map(len, self.operations)), len(self.words)
        known = map(id, (MISS, PLAIN, CUT, AccumulateGrad, Mark))
        first = [0, 0, *sizes, *known, *chain(*self.words.items()), *buckets]
        self._start = COMMON_WORDS + len(first)
        self._table = native.table((*first, *chain(*self.operations)), self.constants)
        self.run = native.builtin(self._table, _interpret, offsets())

    def _word(self, position: int) -> int:
        return ctypes.c_int64.from_address(id(self._table) + BYTES_HEADER + 8 * position).value

    @property
    def hits(self) -> int:
        return self._word(_HITS)

    def stopped_at(self) -> str:
        """The subject of the check that failed last."""
        ends = accumulate(map(len, self.operations))
        return dict(zip(ends, self._subjects, strict=True)).get(
            self._word(_STOPPED_AT) - self._start, ""
        )
