"""Python objects as native code sees them. Everything here needs the GIL."""

from __future__ import annotations

import sys
from typing import NamedTuple

from rushlight.core.element_types import ADDRESS, I32, I64, U8
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, define, finish, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, index, select

NULL = constant(ADDRESS, 0)
BYTES_HEADER = bytes.__basicsize__ - 1
_STARTS_WITH_COUNT = object.__basicsize__ == 16 and sys.byteorder == "little"

# Every builtin's table starts with the addresses of these objects, of a word that may hold one,
# and of the builtin's definition.
TENSOR, STORAGE, NONE, ZERO, FIRST_VERSION, NOT_IMPLEMENTED, WATCHER, DEFINITION = range(8)
COMMON_WORDS = DEFINITION + 1


class Slots(NamedTuple):
    """Byte offsets in an object, a class, a Spec, a Tensor and a Storage or Twin, as measured at run time."""

    cls: int
    parent: int
    spec_nbytes: int
    spec: int
    storage: int
    offset: int
    node: int
    base: int
    base_node: int
    grad: int
    owner: int
    address: int
    nbytes: int
    access: int
    version: int
    written_at: int
    seal: int
    origin: int


def field(owner: Value, offset: int | Value) -> Pointer:
    return (Pointer(U8, owner) + offset).cast(ADDRESS)


def retain(thing: Value) -> Value:
    """Add a reference. A launch adds a dozen, so where the layout is known it makes no call."""
    if not _STARTS_WITH_COUNT:
        call("Py_IncRef", None, thing)
    elif sys.version_info < (3, 12):
        count = Pointer(I64, thing)
        count.store(count.load() + 1)
    else:  # a negative low half marks an object that never dies
        count = Pointer(I32, thing)
        count.store(select(count.load() < 0, count.load(), count.load() + 1))
    return thing


def has_references(thing: Value, count: int) -> Value:
    """Never true where the layout is not known."""
    return (Pointer(I32, thing).load() == count) if _STARTS_WITH_COUNT else index(0) != 0


def contents(text: Value) -> Pointer:
    """The data of a bytes object, as words."""
    return field(text, BYTES_HEADER).cast(I64)


def release(thing: Value) -> None:
    """Drop a reference; null is allowed."""
    call("Py_DecRef", None, thing)


def as_integer(thing: Value) -> Value:
    # For a number as big as an address, the first is three times as fast; Windows's long is short.
    return call(
        "PyLong_AsLongLong" if "windows" in target().triple else "PyLong_AsLong", I64, thing
    )


def new_integer(number: Value) -> Value:
    return call("PyLong_FromLongLong", ADDRESS, number.to(I64))


class Builtin:
    """A METH_FASTCALL function whose `self` is a bytes object: a table of 64-bit words."""

    def __init__(self, slots: Slots, is_watched: bool = True) -> None:
        self.slots = slots
        self.self, arguments, self.count = define(ADDRESS, ADDRESS, ADDRESS, I64)
        self.arguments = Pointer(ADDRESS, arguments)
        self.words = contents(self.self)
        self.objects = self.words.cast(ADDRESS)
        if is_watched:
            self._ask_watcher()

    def _ask_watcher(self) -> None:
        watcher = Pointer(ADDRESS, self.objects[WATCHER]).load()
        with when(watcher != 0):
            answer = self.ask(watcher, self.self)
            with when(answer != self.objects[NOT_IMPLEMENTED]):
                finish(answer)
            release(answer)

    def ask(self, function: Value, first: Value) -> Value:
        """`function(first, *arguments)`."""
        arguments = stack(ADDRESS, self.count + 1)
        arguments[0] = first
        for at in loop(self.count):
            arguments[at + 1] = self.arguments[at]
        count = self.count + 1
        return call("PyObject_Vectorcall", ADDRESS, function, arguments.address, count, NULL)

    def is_tensor(self, thing: Value) -> Value:
        cls, tensor, found = self.read(thing, self.slots.cls), self.objects[TENSOR], Variable(1)
        with when((cls != tensor) & (self.read(cls, self.slots.parent) != tensor)):
            found.value = call("PyType_IsSubtype", I32, cls, tensor).to(I64)
        return found.value != 0

    def checked(self, made: Value, *held: Value) -> Value:
        """Pass on the exception if `made` is null, after dropping the `held` references."""
        with when(made == 0):
            for thing in held:
                release(thing)
            finish(NULL)
        return made

    def expect(self, condition: Value) -> None:
        """Raise TypeError unless the arguments are those that the table was made for."""
        with when(~condition):
            call("PyErr_BadArgument", I32)
            finish(NULL)

    def read(self, owner: Value, offset: int) -> Value:
        return field(owner, offset).load()

    def is_conjugated(self, tensor: Value) -> Value:
        """To be asked before `memory`. Only such a storage has no record of writes of its own."""
        empty: Value = self.read(self.read(tensor, self.slots.storage), self.slots.version) == 0
        return empty

    def _origin(self, tensor: Value) -> Value:
        storage = Variable(self.read(tensor, self.slots.storage))
        with when(self.read(storage.value, self.slots.cls) != self.objects[STORAGE]):
            storage.value = self.read(storage.value, self.slots.origin)
        return storage.value

    def memory(self, tensor: Value, offset: int) -> Value:
        """A field of the origin of a tensor's storage."""
        return self.read(self._origin(tensor), offset)

    def break_seal(self, tensor: Value) -> None:
        """Before its memory may be written; see `Storage.sealed`. It runs no Python code."""
        place = field(self._origin(tensor), self.slots.seal)
        with when((seal := place.load()) != 0):
            place.store(NULL)
            release(seal)

    def first_element(self, tensor: Value, itemsize: Value) -> Value:
        slots = self.slots
        start = Variable(as_integer(self.memory(tensor, slots.address)))
        offset = self.read(tensor, slots.offset)
        with when(offset != self.objects[ZERO]):
            start.value += as_integer(offset) * itemsize
        return start.value

    def _instance(self, cls: int, fields: dict[int, Value], held: list[Value]) -> Value:
        made = call("PyType_GenericAlloc", ADDRESS, self.objects[cls], index(0))
        self.checked(made, *fields.values(), *held)
        for offset, thing in fields.items():
            field(made, offset).store(thing)
        return made

    def new_storage(
        self, owner: Value, address: Value, nbytes: Value, access: Value, *held: Value
    ) -> Value:
        """Takes over the reference to `owner`. `address` is a number, the rest are objects."""
        slots, zero = self.slots, self.objects[ZERO]
        fields = {
            slots.owner: owner,
            slots.address: self.checked(new_integer(address), owner, *held),
        }
        borrowed = {slots.nbytes: nbytes, slots.access: access}
        borrowed[slots.written_at] = zero
        version = stack(ADDRESS, 1)
        call("PyContextVar_Get", I32, self.objects[FIRST_VERSION], NULL, version.address)
        fields[slots.version] = version.load()
        fields |= {offset: retain(thing) for offset, thing in borrowed.items()}
        return self._instance(STORAGE, fields, list(held))

    def new_tensor(self, spec: Value, storage: Value, offset: Value, *held: Value) -> Value:
        """Takes over the reference to `storage`."""
        slots = self.slots
        fields = {slots.storage: storage, slots.spec: retain(spec), slots.offset: retain(offset)}
        for empty in (slots.node, slots.base, slots.base_node, slots.grad):
            fields[empty] = retain(self.objects[NONE])
        return self._instance(TENSOR, fields, list(held))
