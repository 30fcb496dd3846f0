"""Writes a template: the steps that make a plan again, out of the plan that symbols gave.

That plan is walked beside its *twin*, the ordinary plan for the same sizes. Whatever holds no symbol
is taken from the twin as it is. Any disagreement between the two means that there is no template.
So that plans share no changing state, each gets its own dicts and empty lists. Other such state, as
a counter is, belongs in an object that holds sizes too.
"""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from opcode import opmap
from struct import pack
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, NoneType
from typing import Any

from rushlight.core import spec as specs
from rushlight.core.natives import address_of_function
from rushlight.core.shapes import Size
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import DEFINITION
from rushlight.engine.runtime.templates import machine
from rushlight.engine.runtime.templates.machine import (
    C_CALL,
    CALL,
    GIVE,
    INSTANCE,
    INTEGER,
    LAUNCH,
    REAL,
    RECYCLE,
    SET,
    SKIP,
    SUBTUPLE,
    TABLE,
    TUPLE,
    Header,
    Sum,
)
from rushlight.engine.runtime.templates.symbols import (
    ADD,
    INPUT,
    Symbol,
    Term,
    Trace,
    Unknown,
    plain,
    term_of,
)

_EXACT = 1 << 52  # the most that either part of a term may be
_PLAIN_VALUES = (int, float, complex, str, bytes, range, frozenset)
_PARTS: dict[type, tuple[str, ...]] = {  # what each of these classes is called with
    MethodType: ("__func__", "__self__"),
    slice: ("start", "stop", "step"),
    FunctionType: ("__code__", "__globals__", "__name__", "__defaults__", "__closure__"),
}
_TUPLES_ARE_BARE = tuple.__basicsize__ == object.__basicsize__ + 8  # Python 3.14 adds a hash
_MEASURES = ("ndim", "numel", "contiguous", "first", "last", "nbytes")


class NoTemplate(Exception):
    """The plan holds something that steps can't make."""


class Template(bytes):
    kept: object  # the objects whose addresses it holds
    pins: bool  # whether it serves only one value of a number that varies


class Made(int):
    """The place of an object that a step makes, or that the key holds."""


_offset, _address = cache(native.slot_of), cache(address_of_function)


class Writer:
    """`copy` returns a `Made`, or else the twin. For its helpers, anything but a `Made` means that."""

    def __init__(self, trace: Trace, key_specs: Sequence[tuple[Spec, Spec]]) -> None:
        self.trace = trace
        self.places: list[Any] = [Made() for _ in key_specs]  # a constant, or any Made
        self.constants: dict[int, int] = {}  # their places, by id
        self.steps: list[int | Unknown] = []
        self.copies: dict[Any, Any] = {
            id(spec): twin if spec is twin else Made(at)
            for at, (spec, twin) in enumerate(key_specs)
        }
        self.entered: dict[int, Any] = {}  # the objects being copied, with their blanks

    def place(self, thing: Any) -> int:
        if type(thing) is Made:
            return thing
        if id(thing) not in self.constants:
            self.constants[id(thing)] = len(self.places)
            self.places.append(thing)
        return self.constants[id(thing)]

    def step(self, op: int, words: Sequence[Any], place: Made | None = None) -> Made:
        if len(words) > machine.MOST_WORDS:
            raise NoTemplate("a step is too long")
        if place is None:
            place = Made(len(self.places))
            self.places.append(place)
        self.steps += (op, place, len(words), *words)
        return place

    def call(self, *things: Any, place: Made | None = None) -> Made:
        return self.step(CALL, [*map(self.place, things)], place)

    def call_c(self, name: str, first: Any, second: Any) -> Made:
        return self.step(C_CALL, [_address(name), self.place(first), self.place(second)])

    def assign(self, owner: Made, name: str, value: Any) -> None:
        self.step(SET, [*map(self.place, (owner, sys.intern(name), value))])

    def tuple_of(self, items: Iterable[Any], cls: type = tuple) -> Made:
        if cls is tuple:
            return self.step(TUPLE, [*map(self.place, items)])
        if _TUPLES_ARE_BARE:
            return self.step(SUBTUPLE, [*map(self.place, (cls, *items))])
        return self.call(tuple.__new__, cls, self.tuple_of(items))

    def unknown_of(self, symbol: Symbol) -> Unknown:
        if (symbol.scale, symbol.shift) == (1, 0):
            return symbol.unknown
        return self.trace.computed(ADD, term_of(symbol), term_of(0), symbol.value)

    def number(self, symbol: Any) -> Any:
        if type(symbol := plain(symbol)) is not Symbol:
            return symbol
        return self.step(REAL if symbol.is_real else INTEGER, [self.unknown_of(symbol)])

    def copy(self, thing: Any, twin: Any) -> Any:
        if thing is twin:
            return twin
        cls, key = type(thing), id(thing)
        if key in self.copies:
            return self.copies[key]
        if cls is Symbol or cls in _PLAIN_VALUES:
            value = thing.value if cls is Symbol else thing
            if type(value) is not type(twin) or value != twin:
                raise NoTemplate(f"symbols gave {value!r} in place of {twin!r}")
            made = self.number(thing)
        elif cls is not type(twin):
            raise NoTemplate(f"symbols gave a {cls.__name__} in place of a {type(twin).__name__}")
        elif key in self.entered:
            return self._blank(thing)
        else:
            self.entered[key] = None
            made = self._copy_parts(thing, twin)
        self.copies[key] = made = made if type(made) is Made else twin
        self.entered[key] = thing  # alive, so that its id stays its own
        return made

    def _blank(self, thing: Any) -> Made:
        """For an object that its own parts lead back to."""
        if self.entered[id(thing)] is None:
            is_cell = type(thing) is CellType
            if not (is_cell or _is_instance(thing)):
                raise NoTemplate(f"a {type(thing).__name__} holds itself")
            blank = self.call(CellType) if is_cell else self.call(object.__new__, type(thing))
            self.entered[id(thing)] = blank
        made: Made = self.entered[id(thing)]
        return made

    def _copy_each(self, things: Sequence[Any], twins: Sequence[Any]) -> tuple[list[Any], bool]:
        """The copies, and whether any of them is made by a step."""
        if len(things) != len(twins):
            raise NoTemplate("symbols gave a sequence of another length")
        copies = [*map(self.copy, things, twins)]
        return copies, Made in map(type, copies)

    def _copy_parts(self, thing: Any, twin: Any) -> Any:
        cls = type(thing)
        if cls is Spec:
            return self._copy_spec(thing, twin)
        if cls is BuiltinFunctionType and isinstance(thing.__self__, native.Table):
            return self._copy_launch(thing.__self__, twin.__self__)
        if cls is CellType:
            return self._copy_cell(thing, twin)
        if cls is FunctionType and _rebinds(thing.__code__):
            raise NoTemplate(f"{thing.__name__} assigns to a nonlocal variable")
        attributes, changes = self._copy_attributes(thing, twin)
        if isinstance(thing, native.Table):
            patches = self._patches(thing, twin)
            made = bool(changes or patches) and self.step(TABLE, [self.place(twin), *patches])
        elif _is_instance(thing):
            if changes and not (self.entered[id(thing)] or hasattr(thing, "__dict__")):
                return self._instance(cls, attributes)
            made = changes and self._blank(thing)
        else:
            parts, differs = self._copy_each(_parts_of(thing), _parts_of(twin))
            may_fill = cls is dict or (cls is list and not thing)
            made = (changes or differs or may_fill) and self._joined(thing, parts)
        if isinstance(made, Made):
            for name, value in attributes.items():
                self.assign(made, name, value)
        return made

    def _instance(self, cls: type, slots: dict[str, Any]) -> Made:
        pairs = [word for name in slots for word in (_offset(cls, name), self.place(slots[name]))]
        return self.step(INSTANCE, [self.place(cls), *pairs])

    def _copy_attributes(self, thing: Any, twin: Any) -> tuple[dict[str, Any], bool]:
        names = _attributes_of(thing)
        own, twins = ([getattr(owner, name) for name in names] for owner in (thing, twin))
        values, changes = self._copy_each(own, twins)
        return dict(zip(names, values, strict=True)), changes

    def _copy_cell(self, cell: Any, twin: Any) -> Any:
        if cell == CellType():
            return twin
        value = self.copy(cell.cell_contents, twin.cell_contents)
        if blank := self.entered[id(cell)]:
            self.assign(blank, "cell_contents", value)
        return blank or (type(value) is Made and self.call(CellType, value))

    def _joined(self, thing: Any, parts: list[Any]) -> Made:
        """The inverse of `_parts_of`."""
        cls = type(thing)
        if getattr(thing, "__kwdefaults__", None):
            raise NoTemplate(f"{thing.__name__} has keyword defaults")
        if cls in _PARTS or cls is partial:
            return self.call(cls, *parts)
        if isinstance(thing, tuple):
            return self.tuple_of(parts, cls)
        return self.call(cls, self.tuple_of(parts))

    def _patches(self, table: Any, twin: Any) -> list[Any]:
        """A word that varies is a symbol, or else the address of something that the table keeps."""
        symbols = self.trace.tables[id(table)][1]
        patches: list[Any] = []
        for at, (word, other) in enumerate(zip(array("q", table), array("q", twin), strict=True)):
            if word == other:
                if at in symbols and type(plain(symbols[at])) is Symbol:
                    patches += (at, self.unknown_of(symbols[at]))
            elif word in self.copies:
                patches += (at, self.place(self.copies[word]))
            elif at != DEFINITION:
                raise NoTemplate(f"symbols gave a table the word {word} in place of {other}")
        return patches

    def _copy_launch(self, table: Any, twin: Any) -> Any:
        """Steps that rewrite the template's last launch if it is idle, and else make a new one."""
        if type(table.kept) is not tuple or len(vars(table)) > 1:
            made = self.copy(table, twin)
            return type(made) is Made and self.step(LAUNCH, [made])
        items, changes = self._copy_each(table.kept, twin.kept)
        patches = self._patches(table, twin)
        if not (changes or patches):
            return None
        last: Any = []  # the launch, its table, and what the table keeps
        launch = self.step(
            RECYCLE, [self.place(last), len(items), *map(self.place, items), *patches]
        )
        with self._if_none(launch):
            kept, made = self.tuple_of(items), self.step(TABLE, [self.place(twin), *patches])
            self.assign(made, "kept", kept)
            self.step(LAUNCH, [made], launch)
            self.call(last.__init__, self.tuple_of([launch, made, kept]))
        return launch

    @contextmanager
    def _if_none(self, place: Made) -> Iterator[None]:
        """The steps written meanwhile run only where that place holds None."""
        self.step(SKIP, [0], place)
        start = len(self.steps)
        yield
        self.steps[start - 1] = len(self.steps) - start

    def _copy_spec(self, spec: Spec, twin: Spec) -> Any:
        """Steps that do what `Spec(…)` does. Its measures were computed on symbols."""
        shape, strides = self.copy(spec.shape, twin.shape), self.copy(spec.strides, twin.strides)
        if (spec.dtype, spec.device, spec.layout) != (twin.dtype, twin.device, twin.layout):
            raise NoTemplate(f"symbols gave {spec} in place of {twin}")
        if type(shape) is not Made and type(strides) is not Made:
            return twin
        key = self.tuple_of([spec.dtype, shape, strides, spec.device, spec.layout])
        found = self.call(self.call(specs.live.get, key, NoneType))  # `NoneType()` is None
        with self._if_none(found):
            size = self.tuple_of(map(self.copy, spec.shape, twin.shape), Size)
            self.assign(size, "plain", shape)
            fields = {name: self.number(getattr(spec, name)) for name in _MEASURES}
            fields |= {"dtype": spec.dtype, "device": spec.device, "layout": spec.layout}
            fields |= {"shape": shape, "strides": strides, "size": size}
            new = self._instance(Spec, fields)
            forget = self.call_c("PyMethod_New", specs.live.pop, key)
            reference = self.call_c("PyWeakref_NewRef", new, forget)
            self.call(self.call(specs.live.setdefault, key, reference), place=found)
            with self._if_none(found):  # an equal spec is dying just now
                self.call(lambda spec: spec, new, place=found)
        return found

    def finish(self, plan: Any, numbers: Sequence[Any]) -> Template:
        """`numbers` are the key's, with symbols for those that may vary."""
        self.step(GIVE, [], Made(self.place(plan)))
        wanted = [each for each in self.steps if type(each) is Unknown]
        bounds, sums, positions = _arithmetic(self.trace, numbers, wanted)
        steps = [~positions[each] if isinstance(each, Unknown) else each for each in self.steps]
        if (
            len(numbers) + len(sums) > machine.MOST_NUMBERS
            or len(self.places) > machine.MOST_PLACES
        ):
            raise NoTemplate("the plan is too large")
        places = [0 if type(each) is Made else id(each) for each in self.places]
        template = Template(
            array("q", Header(len(sums), len(places))).tobytes()
            + array("d", bounds).tobytes()
            + b"".join([pack("3q6d", *each) for each in sums])
            + array("q", places + steps).tobytes()
        )
        template.kept = self.places
        return template


def _is_instance(thing: Any) -> bool:
    """Whether it is one of our own objects that are nothing but their attributes."""
    cls = type(thing)
    if not cls.__module__.startswith("rushlight.") or isinstance(thing, (Tensor, Storage)):
        return False
    return all(base is object or base.__module__ != "builtins" for base in cls.__mro__)


@cache
def _rebinds(code: CodeType) -> bool:
    first_nonlocal = len({*code.co_varnames, *code.co_cellvars})
    instructions = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return any(op == opmap["STORE_DEREF"] and at >= first_nonlocal for op, at in instructions)


def _attributes_of(thing: Any) -> list[str]:
    if type(thing) is MethodType:  # which shows its function's
        return []
    slots = [name for base in type(thing).__mro__ for name in vars(base).get("__slots__", ())]
    return [
        *getattr(thing, "__dict__", ()),
        *(x for x in slots if x[:2] != "__" and hasattr(thing, x)),
    ]


def _parts_of(thing: Any) -> Sequence[Any]:
    cls = type(thing)
    if cls in _PARTS:
        return [getattr(thing, name) for name in _PARTS[cls]]
    if cls is partial and not thing.keywords:
        return (thing.func, *thing.args)
    if cls is dict:
        return [*thing.items()]
    if cls is list or isinstance(thing, tuple):
        return [*thing]
    raise NoTemplate(f"the plan holds a {cls.__name__}")


def _arithmetic(
    trace: Trace, numbers: Sequence[Any], wanted: Iterable[Unknown]
) -> tuple[list[float], list[Sum], dict[Unknown, int]]:
    """The bounds of the key's numbers, the sums that checks and steps need, and each one's position."""
    needed = {*wanted, *(each for each in trace.unknowns.values() if each.is_checked)}
    for unknown in reversed(trace.unknowns.values()):
        for source, scale, shift in (unknown.left, unknown.right) if unknown in needed else ():
            if type(shift) is int and abs(shift) > _EXACT:
                raise NoTemplate("a number is too large")
            if source is not None:
                needed.add(source)
                if type(source.value) is int:
                    source.narrow(-(_EXACT // abs(scale)), _EXACT // abs(scale))
    positions: dict[Unknown, int] = {}
    sums: list[Sum] = []

    def read(term: Term) -> tuple[int, float, float]:
        return (0 if term[0] is None else positions[term[0]], *term[1:])

    for unknown in trace.unknowns.values():
        if unknown.op == INPUT:
            positions[unknown] = unknown.left[2]
        elif unknown in needed:
            (left, *of_left), (right, *of_right) = read(unknown.left), read(unknown.right)
            positions[unknown], ends = len(numbers) + len(sums), (unknown.low, unknown.high)
            sums.append(Sum._make((unknown.op, left, right, *of_left, *of_right, *ends)))
    bounds: list[float] = []
    for each in numbers:
        bounds += (each.unknown.low, each.unknown.high) if type(each) is Symbol else (each, each)
    return bounds, sums, positions
