"""Walks all that a call's executed instructions can reach, and writes the guards on it.

Most objects are guarded by their class and contents, and by which of them are the same object. So a
capture serves a new batch, or another model of the same build, and keeps neither alive. `visit`
hands each value to its file in `kinds/`.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter, call, itemgetter
from re import Pattern
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

from rushlight.core.devices import device
from rushlight.core.tensor import Tensor, span_of
from rushlight.engine.capture.guards.kinds import (
    functions,
    instances,
    namespaces,
    numbers,
    opaque,
    optimizers,
    tensors,
)
from rushlight.engine.capture.guards.kinds.tensors import Input
from rushlight.engine.capture.guards.offsets import offsets
from rushlight.engine.capture.guards.operations import ABSENT, Op, Ref
from rushlight.engine.capture.guards.script import Script
from rushlight.engine.capture.guards.snapshot import Snapshot
from rushlight.engine.capture.observing.floats import Following, is_float
from rushlight.engine.capture.observing.names import Chains, Names, fields_of

_MOST_VALUES = 30_000  # the script keeps them on the C stack

_BY_VALUE = frozenset({int, str, bytes, range, device})
_DESCRIPTORS = (
    MemberDescriptorType,
    GetSetDescriptorType,
    MethodDescriptorType,
    ClassMethodDescriptorType,
    WrapperDescriptorType,
)
_UNCHANGING = frozenset(
    {type(None), bool, type(...), type(NotImplemented), CodeType, Pattern, GenericAlias, UnionType}
    | {itemgetter, *_DESCRIPTORS}
)
_getter = cache(attrgetter)


class Location(NamedTuple):
    """State that the call might have changed: `reader(owner)` gave `before`."""

    path: str
    ref: Ref
    owner: Any
    reader: Callable[[Any], Any]
    before: Any
    keys: Any = None  # of a namespace, those that are guarded


class Walk:
    """Values are taken from the snapshot, so the guards describe the state before the call."""

    def __init__(
        self, names: Names, snapshot: Snapshot, script: Script, following: Following | None
    ) -> None:
        self.names, self.snapshot, self.script = names, snapshot, script
        self.refs: dict[int, Ref] = {}  # by an object's id
        self.inputs: list[Input] = []
        self.arguments: set[int] = set()  # by id
        self.following = following
        self.floats: dict[str, float] = {}  # by path; those that could be followed
        self.operands: dict[int, Ref] = {}  # by id; those that were, and so may vary
        self.arrays: list[tuple[str, Any]] = []  # those that are guarded by content
        self.locations: list[Location] = []
        self.classes: dict[type, Callable[[], str | None]] = {}  # each names a changed member
        self.reached_code: set[int] = set()
        self.refusal: tuple[str, str] | None = None  # what it does, and the path that leads there
        self._waiting: deque[tuple[str, Callable[[], Any]]] = deque()
        self._done: set[Any] = set()
        self.met_twice: set[int] = set()
        self.groups: dict[int, optimizers.Group] = {}  # by id
        self.first_code: CodeType | None = None
        self.is_outdated = False  # whether it must be done again
        self._count = 0
        self.offsets = offsets()

    def refuse(self, reason: str, path: str) -> None:
        self.refusal = self.refusal or (reason, path)

    def add_names(self, attributes: Iterable[str]) -> None:
        """For a value that names attributes, as an `attrgetter` does."""
        if new := {*attributes} - self.names.indirect:
            self.names.attributes |= new
            self.names.indirect |= new
            self.is_outdated = True

    def later(self, expand: Callable[..., Any], *arguments: Any) -> None:
        """Put off going into a value until the script is through with the present dict."""
        self._waiting.append((self.script.subject, partial(expand, *arguments)))

    def finish(self) -> None:
        """Breadth first, as a script goes through one dict at a time."""
        while self._waiting and self._count < _MOST_VALUES:
            self.script.subject, expand = self._waiting.popleft()
            expand()
            if not self._waiting:
                optimizers.guard_shared_groups(self)
        for path, array in self.arrays:
            if any(_may_share(array, each.tensor) for each in self.inputs):
                self.refuse("it reaches a tensor over the memory of the array", path)

    def root(self, path: str, value: Any, chains: Chains | None = None) -> None:
        """Walk from an object that will not be exchanged for another."""
        cls = type(value)
        if cls is str and "format" in self.names.attributes:
            self.add_names(fields_of(value))
        if cls is float:
            return numbers.pin(self, value)
        if cls in _BY_VALUE or cls in _UNCHANGING:
            return
        self.script.subject = path
        if cls is FunctionType:
            functions.root(self, path, value)
        elif issubclass(cls, ModuleType):
            namespaces.module(self, path, value, chains)
        else:
            self.script.add(Op.LOAD, self.script.constant(value))
            self.visit(path, value)

    def visit(
        self, path: str, value: Any, chains: Chains | None = None, name: str | None = None
    ) -> None:
        """Guard the value that the script has just loaded. `numbers.visit` explains the name."""
        script, cls = self.script, type(value)
        script.subject = path
        self._count += 1
        if self._count == _MOST_VALUES:
            self.refuse("it reaches too many objects to check, such as", path)
        if id(value) in self.names.identified:
            script.expect(value)
        if value is ABSENT or cls in _UNCHANGING or self._count > _MOST_VALUES:
            script.expect(value)
        elif cls in _BY_VALUE:
            script.expect_equal(value)
            if cls is str and "format" in self.names.attributes:
                self.add_names(fields_of(value))
        elif is_float(value):
            numbers.visit(self, path, value, name)
        elif cls is tuple:  # equal ones are not told apart
            if value:
                at = script.add(Op.KEEP, script.constant(cls), len(value))
                self.later(instances.items, self, path, value, at)
            else:
                script.expect(value)
        elif issubclass(cls, ModuleType):
            script.expect(value)
            namespaces.module(self, path, value, chains)
        elif id(value) in self.refs:
            script.add(Op.IS, self.refs[id(value)])
            self.met_twice.add(id(value))
        elif issubclass(cls, Tensor):
            tensors.visit(self, path, value)
        elif issubclass(cls, type):
            self.pin(value)
            namespaces.class_(self, path, value)
        elif cls is FunctionType:
            functions.visit(self, path, value)
        elif cls is MethodType:
            at = script.add(Op.KEEP, script.constant(cls), -1)
            self.refs.setdefault(id(value), at)
            self.later(functions.method, self, path, value, at)
        elif cls in (BuiltinFunctionType, MethodWrapperType):
            functions.builtin(self, path, value)
        else:
            opaque.visit(self, path, value)

    def pin(self, value: Any) -> Ref:
        """Require this very object."""
        self.script.expect(value)
        at = self.refs[id(value)] = self.script.constant(value)
        return at

    def keep(self, value: Any, length: int = -1) -> Ref:
        """Require any object of its class that the script has not met yet."""
        at = self.refs[id(value)] = self.script.add(
            Op.OBJECT, self.script.constant(type(value)), length
        )
        return at

    def read(self, path: str, at: Ref, owner: Any, reader: Any, keys: Any = None) -> Any:
        """The state from before the call, which `Results` will compare with that after it."""
        before = self.snapshot.read(reader, owner)
        self.locations.append(Location(path, at, owner, reader, before, keys))
        return before

    def through(self, path: str, at: Ref, owner: Any, reader: Any) -> None:
        """Guard what a function of C's reads from an object."""
        self.script.call(reader, at, op=Op.TRY)
        self.visit(path, self.read(path, at, owner, reader))

    def answer(self, path: str, ask: Callable[[], Any]) -> None:
        """Guard what a function of C's says of the interpreter."""
        if self.is_new(ask):
            self.script.call(ask, op=Op.TRY)
            self.visit(path, self.snapshot.read(call, ask))

    def field(self, path: str, at: Ref, offset: int, value: Any) -> None:
        self.script.add(Op.FIELD, at, offset)
        self.visit(path, value)

    def is_new(self, *key: Any) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def attribute(self, path: str, owner: Any, name: str) -> None:
        """Guard one attribute of an object that stays."""
        if self.is_new(id(owner), name):
            self.script.subject = path
            at = self.script.constant(owner)
            self.script.add(Op.ATTRIBUTE, at, self.script.constant(sys.intern(name)))
            self.visit(path, self.read(path, at, owner, _getter(name)))


def _may_share(array: Any, tensor: Tensor) -> bool:
    span, first = span_of(tensor), array.__array_interface__["data"][0]
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low, high = first + sum(min(x, 0) for x in reaches), first + sum(max(x, 0) for x in reaches)
    return span.start < high + array.itemsize and low < span.stop
