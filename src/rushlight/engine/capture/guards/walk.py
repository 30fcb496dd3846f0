"""Walks all that a call's executed instructions can reach, and writes the guards on it.

Most objects are guarded by their class and contents, and by which of them are the same object. So a
capture serves a new batch, or another model of the same build, and keeps neither alive.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import _lru_cache_wrapper, cache, partial
from operator import attrgetter, call, itemgetter, methodcaller
from re import Pattern
from threading import local
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple
from weakref import ref

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import device, strided
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor, span_of
from rushlight.engine.backend.arrays import adopter, from_array
from rushlight.engine.capture.guards import classes
from rushlight.engine.capture.guards import snapshot as read
from rushlight.engine.capture.guards.script import (
    ABSENT,
    ARGS,
    HOOKED,
    KWARGS,
    OF_INFERENCE,
    UNKNOWN_VERSION,
    UNSETTLED,
    Op,
    Ref,
    Script,
    bits_of,
    offsets,
)
from rushlight.engine.capture.guards.snapshot import Snapshot, TensorState
from rushlight.engine.capture.observing import bytecode, trust
from rushlight.engine.capture.observing.names import Chains, Names
from rushlight.engine.graph.nodes import Hooks, Node
from rushlight.engine.runtime import native

_MOST_VALUES = 30_000  # the script keeps them on the C stack
_LARGEST_ARRAY = 1 << 18  # bytes, which each replay compares
_LONGEST_SCAN = 64  # attributes; in a longer `__dict__`, each name is looked up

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
# What C keeps for the instances of these, beside their attributes.
_PARTS: dict[type, tuple[str, ...]] = {
    object: (),
    SimpleNamespace: (),
    OrderedDict: (),
    defaultdict: ("default_factory",),
    partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    complex: ("real", "imag"),
    deque: ("maxlen",),
}
_FIXED_PARTS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_READ_WHOLE = (SimpleNamespace, Hooks, UserDict, UserList)  # by code that is not watched
_CONTAINERS = (dict, list, tuple, set, frozenset)


class Transparent:
    """A wrapper that does nothing but call its `function` while a call is observed."""

    function: Callable[..., Any]


class Location(NamedTuple):
    """State that the call might have changed: `reader(owner)` gave `before`."""

    path: str
    ref: Ref
    owner: Any
    reader: Callable[[Any], Any]
    before: Any
    keys: Any = None  # of a namespace, those that are guarded


class Input(NamedTuple):
    path: str
    ref: Ref
    tensor: Tensor
    before: TensorState


class Walk:
    """Values are taken from the snapshot, so the guards describe the state before the call."""

    def __init__(self, names: Names, snapshot: Snapshot, script: Script) -> None:
        self.names, self.snapshot, self.script = names, snapshot, script
        self.refs: dict[int, Ref] = {}  # by an object's id
        self.inputs: list[Input] = []
        self.arrays: list[tuple[str, Any]] = []  # those that are guarded by content
        self.locations: list[Location] = []
        self.classes: dict[type, Callable[[], str | None]] = {}  # each names a changed member
        self.reached_code: set[int] = set()
        self.refusal: tuple[str, str] | None = None  # what it does, and the path that leads there
        self._waiting: deque[tuple[Any, ...]] = deque()
        self._done: set[Any] = set()
        self._groups: dict[int, tuple[Ref, list[tuple[Any, Any]]]] = {}  # with unguarded options
        self.first_code: CodeType | None = None
        self.has_new_names = False  # whether it must be done again
        self._count = 0
        self._offsets, self._tensor_slots = offsets(), native.slots()

    def refuse(self, reason: str, path: str) -> None:
        self.refusal = self.refusal or (reason, path)

    def finish(self) -> None:
        """Breadth first, as a script goes through one dict at a time."""
        while self._waiting and self._count < _MOST_VALUES:
            expand, path, *arguments = self._waiting.popleft()
            self.script.subject = path
            expand(path, *arguments)
        for path, array in self.arrays:
            if any(_may_share(array, each.tensor) for each in self.inputs):
                self.refuse("it reaches a tensor over the memory of the array", path)

    def root(self, path: str, value: Any, chains: Chains | None = None) -> None:
        """Walk from an object that will not be exchanged for another."""
        cls = type(value)
        if cls in _BY_VALUE or cls in _UNCHANGING or cls is float:
            return
        if cls is FunctionType:
            self._function_constant(path, value)
        elif issubclass(cls, ModuleType):
            self._module(path, value, chains)
        else:
            self.script.add(Op.LOAD, self.script.constant(value))
            self.visit(path, value)

    def arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        script, is_method, labels = self.script, type(function) is MethodType, tuple[str, ...]()
        if type(plain := function.__func__ if is_method else function) is FunctionType:
            self.first_code = code = plain.__code__
            labels = code.co_varnames[is_method : code.co_argcount]
        script.subject = "the number of arguments"
        script.add(Op.LOAD, ARGS)
        script.add(Op.WORD, self._offsets.length, len(args))
        for position, each in enumerate(args):
            script.item_of_tuple(ARGS, position)
            self._argument(
                labels[position] if position < len(labels) else f"args[{position}]", each
            )
        script.subject = "the names of the arguments"
        script.add(Op.OPEN, KWARGS, len(kwargs))
        for name, each in kwargs.items():
            script.subject = "the names of the arguments"
            script.add(Op.ENTRY, script.constant(name))
            self._argument(name, each)

    def _argument(self, name: str, value: Any) -> None:
        """An array that is only made a tensor is an input, like that tensor."""
        run = self.names.codes.get(id(self.first_code))
        is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
        if is_array and run and bytecode.is_only_converted(run, name):
            tensor = self.snapshot.read(from_array, value)
            if tensor is not ABSENT:
                self.script.subject = name
                at = self.script.add(Op.KEEP, self.script.constant(type(value)), -1)
                self.script.call(adopter(), at, op=Op.TRY)
                value = tensor
        self.visit(name, value)

    def scopes(self) -> None:
        for scope in self.names.scopes.values():
            held = self._namespace("", scope.globals, scope.chains)
            missing = {name: chains for name, chains in scope.chains.items() if name not in held}
            for name in missing.keys() & trust.REFLECTIVE:  # the observation saw their arguments
                if type(scope.builtins.get(name)) is BuiltinFunctionType:
                    del missing[name]
            self._namespace("", scope.builtins, missing)
        self._namespace("", sys.modules, self.names.imports)
        self._class("Tensor", Tensor)

    def visit(self, path: str, value: Any, chains: Chains | None = None) -> None:
        """Guard the value that the script has just loaded."""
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
        elif cls is float:
            script.add(Op.KEEP, script.constant(cls), -1)
            script.add(Op.WORD, self._offsets.number, bits_of(value))
        elif cls is tuple:  # equal ones are not told apart
            if value:
                at = script.add(Op.KEEP, script.constant(cls), len(value))
                self._waiting.append((self._tuple, path, value, at))
            else:
                script.expect(value)
        elif issubclass(cls, ModuleType):
            script.expect(value)
            self._module(path, value, chains)
        elif id(value) in self.refs:
            script.add(Op.IS, self.refs[id(value)])
            if id(value) in self._groups and self._groups[id(value)][1]:
                self._waiting.append((self._free_options, path, id(value)))
        elif issubclass(cls, Tensor):
            self._tensor(path, value)
        elif issubclass(cls, type):
            self._pin(value)
            self._class(path, value)
        elif cls is FunctionType:
            self._function(path, value)
        elif cls is MethodType:
            at = script.add(Op.KEEP, script.constant(cls), -1)
            self.refs.setdefault(id(value), at)
            self._waiting.append((self._method, path, value, at))
        elif cls in (BuiltinFunctionType, MethodWrapperType):
            self._builtin(path, value)
        else:
            self._object(path, value)

    def _pin(self, value: Any) -> Ref:
        self.script.expect(value)
        at = self.refs[id(value)] = self.script.constant(value)
        return at

    def _keep(self, value: Any, length: int = -1) -> Ref:
        at = self.refs[id(value)] = self.script.add(
            Op.OBJECT, self.script.constant(type(value)), length
        )
        return at

    def _read(self, path: str, at: Ref, owner: Any, reader: Any, keys: Any = None) -> Any:
        before = self.snapshot.read(reader, owner)
        self.locations.append(Location(path, at, owner, reader, before, keys))
        return before

    def _through(self, path: str, at: Ref, owner: Any, reader: Any) -> None:
        """Guard what a function of C's reads from an object."""
        self.script.call(reader, at, op=Op.TRY)
        self.visit(path, self._read(path, at, owner, reader))

    def _field(self, path: str, at: Ref, offset: int, value: Any) -> None:
        self.script.add(Op.FIELD, at, offset)
        self.visit(path, value)

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    # Namespaces

    def _namespace(
        self, prefix: str, table: dict[str, Any], wanted: dict[str, Any], at: Ref | None = None
    ) -> dict[str, Any]:
        """Guard some names of a dict, each of which has its chains or None."""
        at = self.script.constant(table) if at is None else at
        held: dict[str, Any] = self._read(prefix, at, table, read.namespace, [*wanted])
        for name, chains in wanted.items():
            value = held.get(name, ABSENT)
            if self._is_new(id(table), name):
                self.script.add(Op.ITEM, at, self.script.constant(sys.intern(name)))
                self.visit(prefix + name, value, chains)
            elif issubclass(type(value), ModuleType):
                self._module(prefix + name, value, chains)
        return held

    def _module(self, path: str, module: ModuleType, chains: Chains | None) -> None:
        self.refs[id(module)] = self.script.constant(module)
        if self._is_new(id(module), chains and frozenset(chains)):
            self._waiting.append((self._module_members, path, module, chains))

    def _module_members(self, path: str, module: ModuleType, chains: Chains | None) -> None:
        table = read.attributes_of(module)
        held, wanted = self.snapshot.read(read.namespace, table), dict[str, Any]()
        for chain in chains or ():
            if chain:
                wanted.setdefault(chain[0], set()).add(chain[1:])
        if chains is None or () in chains:
            if ModuleType in self.names.exposed:
                self.refuse("it may read any member of the module", path)
            wanted |= dict.fromkeys(
                sorted((held.keys() & self.names.attributes) | self.names.probed)
            )
        if "__dict__" in wanted:
            self.refuse("it may read any member of the module", path)
        if trust.is_engine_file(held.get("__file__") or ""):
            wanted = {name: None for name in wanted if isinstance(held.get(name), local)}
        elif "__getattr__" in held and not held.keys() >= wanted.keys():
            wanted["__getattr__"] = None
        self._namespace(f"{path}.", table, wanted)
        if type(module) is not ModuleType and not trust.is_engine_class(type(module)):
            self._class(path, type(module))

    def _class(self, path: str, cls: type) -> None:
        self.refs[id(cls)] = self.script.constant(cls)
        if self._is_new(id(cls), "class"):
            self._waiting.append((self._class_members, path, cls))

    def _class_members(self, path: str, cls: type) -> None:
        if trust.is_in_c(cls) or classes.is_trusted(cls):
            if not (classes.is_trusted(cls) or trust.is_pure(cls)):
                self.refuse("it uses", path)
            return
        if any(trust.is_in_c(base) and not trust.is_pure(base) for base in cls.__mro__):
            self.refuse("it uses", path)
        is_exposed = not self.names.exposed.isdisjoint((type, *zip(cls.__mro__)))
        names = None if is_exposed else self.names.attributes
        members = classes.members_of(cls, names, partial(self.snapshot.read, read.class_members))
        self.classes[cls] = lambda: classes.first_difference(
            members, classes.members_of(cls, names)
        )
        self.script.subject = f"the class {cls.__name__}"
        recheck = self.script.constant(partial(classes.version_if_same, cls, names, members))
        self.script.add(Op.CLASS, self.script.constant(cls), UNKNOWN_VERSION + 1, recheck)
        for base, own in members:
            for name, value in own.items() if self._is_new(id(base), "members") else ():
                self.root(f"{base.__name__}.{name}", value)
        self._class(path, type(cls))

    # Functions

    def _function(self, path: str, function: FunctionType) -> None:
        if trust.is_trusted_file(function.__code__.co_filename):
            self._pin(function)
            self._trusted_function(path, function)
        elif _is_plainly_ours(function):
            self._pin(function)
        else:
            self._waiting.append((self._function_parts, path, function, self._keep(function)))

    def _function_constant(self, path: str, function: FunctionType) -> None:
        if trust.is_trusted_file(function.__code__.co_filename):
            self._trusted_function(path, function)
        elif not _is_plainly_ours(function) and (
            id(function.__code__) in self.names.codes
            or vars(function).keys() & self.names.attributes
        ):
            self.script.add(Op.LOAD, self.script.constant(function))
            self.visit(path, function)

    def _trusted_function(self, path: str, function: FunctionType) -> None:
        """A decorator such as `no_grad()` holds the user's function."""
        file = function.__code__.co_filename
        if ("numpy" in file or "inspect" in file) and not (
            trust.is_own_file(file) or trust.is_pure(function)
        ):
            self.refuse("it uses", path)
        inner = vars(function).get("__wrapped__")
        if inner is not None and self._is_new(id(function), "wrapped"):
            self._waiting.append((self.root, path, inner))

    def _function_parts(self, path: str, function: FunctionType, at: Ref) -> None:
        found, script = self._offsets, self.script
        code = self._read(f"{path}.__code__", at, function, _CODE)
        self._field(path, at, found.code, code)
        if id(code) in self.names.codes:
            self.reached_code.update(map(id, _with_nested(code)))
            script.add(Op.FIELD, at, _globals_offset())
            script.expect(function.__globals__)
            for reader, offset in ((_DEFAULTS, found.defaults), (_NAMED, found.named_defaults)):
                given = self._read(f"{path}'s defaults", at, function, reader)
                if code.co_kwonlyargcount or reader is _DEFAULTS:
                    self._field(
                        f"{path}'s defaults", at, offset, ABSENT if given is None else given
                    )
            self._cells(function, at)
        held = self.snapshot.read(read.namespace, vars(function))
        if held.keys() & self.names.attributes or not trust.is_own_file(code.co_filename):
            self._attributes(path, function, at)

    def _cells(self, function: FunctionType, at: Ref) -> None:
        script, closure = self.script, None
        for position, name in enumerate(function.__code__.co_freevars):
            if name not in self.names.cells and name != "__class__":
                continue
            if closure is None:
                script.add(Op.FIELD, at, self._offsets.closure)
                closure = script.add(Op.KEEP, 0, -1)
            cell = function.__closure__[position]  # type: ignore[index]
            script.item_of_tuple(closure, position)
            if id(cell) in self.refs:
                script.add(Op.IS, self.refs[id(cell)])
                continue
            held = self._keep(cell)
            self._field(name, held, self._offsets.cell, self._read(name, held, cell, read.contents))

    def _method(self, path: str, method: MethodType, at: Ref) -> None:
        self._field(path, at, self._offsets.method_function, method.__func__)
        self._field("self", at, self._offsets.method_owner, method.__self__)

    def _builtin(self, path: str, function: Any) -> None:
        owner = function.__self__
        if owner is None or type(owner) is ModuleType:
            self._pin(function)
            if not trust.is_pure(function):
                self.refuse("it uses", path)
        else:
            self.script.expect_equal(function)  # which compares the owners by identity
            self.refs[id(function)] = self.script.constant(function)
            self._waiting.append((self.root, path, owner))

    # Tensors

    def _tensor(self, path: str, tensor: Tensor) -> None:
        if tensor._is_batched or tensor._spec.layout is not strided:
            self.script.expect(ABSENT)
            return self.refuse("it reaches a sparse or mapped tensor,", path)
        before, at = self.snapshot.read(read.tensor_state, tensor), self._keep(tensor)
        if type(before.storage) is Conjugated or before.kind & ~OF_INFERENCE == UNSETTLED:
            self.refuse("it reaches a conj() view, or a view whose base has changed,", path)
        self.script.expect_tensor(before.spec, before.kind)
        self.inputs.append(Input(path, at, tensor, before))
        self._class(path, before.cls)
        self._waiting.append((self._tensor_parts, path, tensor, at, before))

    def _tensor_parts(self, path: str, tensor: Tensor, at: Ref, before: TensorState) -> None:
        slots, script, named = self._tensor_slots, self.script, self.names.attributes
        if self.names.uses_grads:
            grad = self._read(f"{path}.grad", at, tensor, read.gradient)
            self._field(f"{path}.grad", at, slots.grad, grad)
        if before.kind & HOOKED:
            script.add(Op.FIELD, at, slots.node)
            node = script.add(Op.KEEP, 0, -1)
            self._field(f"the hooks of {path}", node, self._offsets.hooks, before.hooks)
        if not named.isdisjoint(("as_strided", "as_strided_", "as_strided_scatter", "set_")):
            self._field(f"the offset of {path}", at, slots.offset, before.offset)
        if "detach_" in named:
            script.add(Op.FIELD, at, slots.base)
            script.add(Op.IS if before.base is None else Op.IS_NOT, script.constant(None))
        if "grad_fn" in self.names.lines and before.node and before.node.rule:
            self.refuse("it may look at the history of", path)
        self._attributes(path, tensor, at)
        self._slot_values(path, tensor, at)

    # Containers and instances

    def _object(self, path: str, value: Any) -> None:
        cls = type(value)
        native_base = classes.native_base(cls)
        if issubclass(cls, Transparent):
            at = self._keep(value)
            self._waiting.append((self._through, path, at, value, _FUNCTION))
        elif issubclass(cls, local):
            self._pin(value)
            self._waiting.append((self._thread_local, path, value))
        elif classes.is_trusted(cls) and cls is not Hooks:
            self._trusted_object(path, value)
        elif native_base in _PARTS or native_base in _CONTAINERS:
            self._instance(path, value, native_base)
        elif native_base in _FIXED_PARTS:
            at = self._pin(value)
            for name in _FIXED_PARTS[native_base]:
                self._waiting.append((self.root, path, _part(native_base, name)(value)))
            if cls is not native_base:
                self._class(path, cls)
                self._waiting.append((self._attributes, path, value, at))
        elif native_base in (int, float, str, bytes):  # such as a member of an IntEnum
            self._class(path, cls)
            self._waiting.append((self._attributes, path, value, self._pin(value)))
        else:
            self._special(path, value, self._pin(value))

    def _trusted_object(self, path: str, value: Any) -> None:
        cls, numpy = type(value), sys.modules.get("numpy")
        if (
            numpy
            and cls is numpy.ndarray
            and value.nbytes <= _LARGEST_ARRAY
            and not value.dtype.hasobject
        ):
            at = self._pin(value)
            self.arrays.append((path, value))
            self._waiting.append((self._through, f"the form of {path}", at, value, _ARRAY_FORM))
            self._waiting.append((self._through, path, at, value, cls.tobytes))
        elif numpy and issubclass(cls, (numpy.number, numpy.bool_)):
            at = self.script.add(Op.KEEP, self.script.constant(cls), -1)
            self._waiting.append((self._through, path, at, value, cls.tobytes))
        else:
            self._pin(value)
            if issubclass(cls, Node):
                self.refuse("it reaches a node of an earlier graph,", path)
            if numpy and cls.__module__.partition(".")[0] == "numpy":
                is_function = callable(value) and trust.is_pure(value)
                if not (is_function or issubclass(cls, (numpy.dtype, numpy.ufunc, numpy.finfo))):
                    self.refuse("it uses", path)

    def _special(self, path: str, value: Any, at: Ref) -> None:
        cls = type(value)
        if cls is ContextVar:
            self._waiting.append((self._through, path, at, value, ContextVar.get))
        elif cls is ref:
            self._waiting.append((self._through, path, at, value, call))
        elif cls is _lru_cache_wrapper:
            self._waiting.append((self._cached_function, path, value))
        elif cls is MappingProxyType:
            self._waiting.append(
                (self.root, path, self.snapshot.read(read.held_by_cache, value)[0])
            )
        elif cls in (attrgetter, methodcaller):
            given = value.__reduce__()[1]
            named = {part for each in given if type(each) is str for part in each.split(".")}
            if not named <= self.names.attributes and not _is_engine_getter(named):
                self.names.attributes |= named
                self.has_new_names = True
            self._waiting.append((self.root, path, given))
        elif cls.__name__ != "_tuplegetter" and value is not clock:
            self.refuse("it uses", path)

    def _cached_function(self, path: str, cached: Any) -> None:
        inner = cached.__wrapped__
        if type(inner) is FunctionType and trust.is_own_file(inner.__code__.co_filename):
            return
        for each in self.snapshot.read(read.held_by_cache, cached):
            if each is vars(cached) or type(each) is type:
                continue
            if type(each) is dict and any(
                type(x).__name__ == "_lru_list_elem" for x in each.values()
            ):
                self._cache_links(path, each)
            else:
                self.root(f"the cache of {path}", each)

    def _cache_links(self, path: str, table: dict[Any, Any]) -> None:
        """A bounded cache's values are links of its own; its results are walked apart."""
        at = self.script.constant(table)
        held = self._read(f"the cache of {path}", at, table, read.entries)
        self.script.add(Op.OPEN, at, len(held))
        for _, value in held:
            self.script.add(Op.KEY)
            self.script.add(Op.VALUE)
            self.script.expect(value)

    def _thread_local(self, path: str, value: local) -> None:
        at = self.script.constant(value)
        if classes.is_trusted(type(value)):
            known = {*vars(value), *vars(type(value))}
            for name in sorted(known & self.names.attributes):
                if name[:2] != "__":
                    self.attribute(f"{path}.{name}", value, name)
            return
        self._class(path, type(value))
        table: Any = self.snapshot.read(vars, value)
        held = self.script.add(Op.ATTRIBUTE, at, self.script.constant("__dict__"))
        self._named_entries(path, table, held, type(value))

    def attribute(self, path: str, owner: Any, name: str) -> None:
        """Guard one attribute of an object that stays."""
        if self._is_new(id(owner), name):
            self.script.subject = path
            at = self.script.constant(owner)
            self.script.add(Op.ATTRIBUTE, at, self.script.constant(sys.intern(name)))
            self.visit(path, self._read(path, at, owner, _getter(name)))

    def _instance(self, path: str, value: Any, native_base: type) -> None:
        cls, length = type(value), -1
        if issubclass(cls, dict):
            length = len(self.snapshot.read(read.entries, value))
        elif issubclass(cls, list):
            length = len(self.snapshot.read(read.elements, value))
        elif issubclass(cls, tuple):
            length = tuple.__len__(value)
        at = self._keep(value, length)
        if value is sys.modules:
            return self.refuse("it uses", path)
        if id(value) in self._groups:
            self.script.expect(value)
        if cls is not native_base:
            self._class(path, cls)
        if length or cls not in (dict, list, OrderedDict):
            self._waiting.append((self._instance_parts, path, value, at, native_base))
        else:
            self._read(path, at, value, read.elements if cls is list else read.entries)

    def _instance_parts(self, path: str, value: Any, at: Ref, native_base: type) -> None:
        cls = type(value)
        if issubclass(cls, dict):
            self._dict(path, value, at)
        elif issubclass(cls, list):
            for position, each in enumerate(self._read(path, at, value, read.elements)):
                self.script.add(Op.ELEMENT, at, position)
                self.visit(f"{path}[{position}]", each)
        elif issubclass(cls, tuple):
            self._tuple(path, value, at)
        elif native_base in (set, frozenset, deque):
            self._through(path, at, value, _listing_of(native_base))
        for name in _PARTS.get(native_base, ()):
            self._through(path, at, value, _part(native_base, name))
        if cls is not native_base or cls is SimpleNamespace:
            self._attributes(path, value, at)
            self._slot_values(path, value, at)

    def _tuple(self, path: str, value: tuple[Any, ...], at: Ref) -> None:
        for position, each in enumerate(tuple.__iter__(value)):
            self.script.item_of_tuple(at, position)
            self.visit(f"{path}[{position}]", each)

    def _dict(self, path: str, table: dict[Any, Any], at: Ref) -> None:
        script, held = self.script, self._read(path, at, table, read.entries)
        free = self._groups[id(table)][1] if id(table) in self._groups else None
        script.add(Op.OPEN, at, len(held))
        for key, value in held:
            script.subject = path
            if type(key) is str or type(key) is int:
                script.add(Op.ENTRY, script.constant(key))
                if free is not None and self._is_free_option(key, value):
                    free.append((key, value))
                else:
                    self.visit(f"{path}[{key!r}]", value)
            else:
                script.add(Op.KEY)
                self.visit(f"a key of {path}", key)
                script.add(Op.VALUE)
                self.visit(f"{path}[…]", value)
        if free is not None:
            self._groups[id(table)] = at, free
        if len(held) > 1 and isinstance(table, OrderedDict):
            self._through(f"the order of {path}", at, table, _listing_of(OrderedDict))

    def _attributes(self, path: str, owner: Any, at: Ref) -> None:
        if not type(owner).__dictoffset__:
            return
        table = self.snapshot.read(read.attributes_of, owner)
        self.locations.append(Location(f"{path}.__dict__", at, owner, read.attributes_of, table))
        if "param_groups" in table and "_optimizer_step_pre_hooks" in table:
            self._optimizer(owner, at, self.snapshot.read(read.namespace, table)["param_groups"])
        self._named_entries(path, table, self.script.add(Op.ATTRIBUTES, at), type(owner))

    def _named_entries(self, path: str, table: dict[str, Any], at: Ref, cls: type) -> None:
        script, named = self.script, self.names.attributes
        if id(table) in self.refs:
            script.add(Op.IS, self.refs[id(table)])
        exposed = self.names.exposed
        is_whole = cls in exposed or object in exposed or issubclass(cls, _READ_WHOLE)
        held = self.snapshot.read(read.namespace, table)
        if len(held) > _LONGEST_SCAN and not is_whole:
            self._namespace(f"{path}.", table, dict.fromkeys(sorted(named)), at)
            return
        self._read(f"{path}.", at, table, read.namespace, None if is_whole else named)
        script.subject = f"the attributes of {path}"
        script.add(Op.OPEN, at, len(held))
        for name, value in held.items():
            script.subject = f"the attributes of {path}"
            script.add(Op.ENTRY, script.constant(name))
            if is_whole or name in named:
                self.visit(f"{path}.{name}", value)

    def _slot_values(self, path: str, owner: Any, at: Ref) -> None:
        cls, exposed = type(owner), self.names.exposed
        for name, reader in classes.slots_of(cls):
            if name in self.names.attributes or cls in exposed or object in exposed:
                self._through(f"{path}.{name}", at, owner, reader)

    # Optimizers

    def _optimizer(self, optimizer: Any, at: Ref, groups: Any) -> None:
        """A replay asks this very optimizer for its rates, so those need no guard."""
        self.script.add(Op.LOAD, at)
        self.script.expect(optimizer)
        for group in self.snapshot.read(read.elements, groups) if type(groups) is list else ():
            if id(group) in self.refs:
                self.script.add(Op.LOAD, self.refs[id(group)])
                self.script.expect(group)
            else:
                self._groups[id(group)] = 0, []

    def _is_free_option(self, key: Any, value: Any) -> bool:
        is_named = key in self.names.strings or self.names.reads_rates
        return (
            not is_named
            and key in ("lr", "betas", "eps", "momentum")
            and not isinstance(value, Tensor)
        )

    def _free_options(self, path: str, group: int) -> None:
        """The user's code reaches a group in a way of its own, so it may read any option."""
        at, free = self._groups[group]
        while free:
            key, value = free.pop()
            self.script.add(Op.ITEM, at, self.script.constant(key))
            self.visit(f"{path}[{key!r}]", value)


_CODE, _DEFAULTS, _NAMED = map(attrgetter, ("__code__", "__defaults__", "__kwdefaults__"))
_FUNCTION, _ARRAY_FORM = attrgetter("function"), attrgetter("shape", "strides", "dtype")
_getter = cache(attrgetter)


@cache
def _globals_offset() -> int:
    return native.offset_of(_with_nested, id(globals()))


@cache
def _part(cls: type, name: str) -> Callable[[Any], Any]:
    reader: Callable[[Any], Any] = vars(cls)[name].__get__
    return reader


@cache
def _listing_of(cls: Any) -> Callable[[Any], tuple[Any, ...]]:
    """In the order in which a loop would meet them."""
    return lambda container: (*cls.__iter__(container),)


def _may_share(array: Any, tensor: Tensor) -> bool:
    span, first = span_of(tensor), array.__array_interface__["data"][0]
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low, high = first + sum(min(x, 0) for x in reaches), first + sum(max(x, 0) for x in reaches)
    return span.start < high + array.itemsize and low < span.stop


def _is_plainly_ours(function: FunctionType) -> bool:
    """Such a function holds nothing that changes."""
    cells = {*function.__code__.co_freevars} - {"__class__"}
    return not cells and trust.is_own_file(function.__code__.co_filename)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _with_nested(each)


def _is_engine_getter(names: set[str]) -> bool:
    return "_spec" in names
