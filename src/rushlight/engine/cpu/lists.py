"""Builtins that read nested lists and tuples into a tensor, holding the GIL.

`read` guesses the shape from the first elements and finds a plan for it. The plan's `fill` trusts
none of that guess, and knows only the kinds of element seen so far: on meeting another it hands
that back, and `read` starts again with a wider plan. Both give None for anything unusual.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import dtypes, element_types
from rushlight.core.devices import CPU, strided
from rushlight.core.element_types import ADDRESS, BOOL, F64, I32, I64, U8, U32, U64, Type
from rushlight.core.plans import Launch, planner
from rushlight.core.promotion import joint_dtype, scalar_dtype
from rushlight.core.shapes import Shape
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.engine.cpu.launch import allocator
from rushlight.engine.cpu.lookup import Layout, Planner, array_shape, layout, recall
from rushlight.engine.language import jit
from rushlight.engine.language.control import call, cases, finish, loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, index, select, smaller
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import (
    COMMON_WORDS,
    NONE,
    NULL,
    TENSOR,
    Builtin,
    Slots,
    contents,
    field,
    release,
    retain,
)

MAX_SOURCES = 4
_MAX_DIMS = 64
_BETWEEN_SIGNAL_CHECKS = 1 << 16  # elements
_ITER_SLOT = 62  # Py_tp_iter in the stable ABI
_CONTIGUOUS = 1  # in an array's flags

# Both tables start with these. The reader's then has RECENT, a list of plans.
LIST, TUPLE, NDARRAY, TRUE, RECENT = range(COMMON_WORDS, COMMON_WORDS + 5)
# A plan goes on with these. FILL is null if it declines, and INNER counts the elements of a leaf.
FILL, ALLOCATOR, INNER, MARKERS = range(RECENT, RECENT + 4)
KEY = MARKERS + MAX_SOURCES
# A key: the narrower plan if any, a marker, then the lengths of the lists and of the first array.
NARROWER, MARKER, LEVELS, NDIM, SHAPE = range(5)


class Source(NamedTuple):
    """A kind of leaf. `form` is bool, int, float, scalar (NumPy's), array or tensor."""

    form: str
    type: Type


class _Walker(Builtin):
    def __init__(self, slots: Slots, layout: Layout) -> None:
        super().__init__(slots)
        self.layout = layout
        self.held = Variable(NULL)

    def leave(self, answer: Value) -> None:
        release(self.held.value)
        finish(answer)

    def decline_if(self, condition: Value) -> None:
        with when(condition):
            self.leave(retain(self.objects[NONE]))

    def class_of(self, thing: Value) -> Value:
        return self.read(thing, self.slots.cls)

    def is_row(self, thing: Value) -> Value:
        """A list, or any tuple that iterates as tuples do, such as a named one."""
        cls, plain = self.class_of(thing), self.objects[TUPLE]
        found = Variable((cls == self.objects[LIST]) | (cls == plain))
        with when(~found.value), when(call("PyType_IsSubtype", I32, cls, plain) != 0):
            slot = constant(I32, _ITER_SLOT)
            own, usual = (call("PyType_GetSlot", ADDRESS, each, slot) for each in (cls, plain))
            found.value = own == usual
        return found.value

    def length(self, row: Value) -> Value:
        return field(row, self.layout.length).cast(I64).load()

    def items(self, row: Value) -> Value:
        items = Variable(field(row, self.layout.tuple_items).address)
        with when(self.class_of(row) == self.objects[LIST]):
            items.value = self.read(row, self.layout.list_items)
        return items.value

    def marker(self, leaf: Value) -> Value:
        """What tells kinds of leaf apart: a tensor's spec, an array's dtype class, or the class."""
        cls = self.class_of(leaf)
        marker = Variable(cls)
        for is_array in cases(cls == self.objects[NDARRAY]):
            if is_array:
                marker.value = self.class_of(self.read(leaf, self.layout.array_dtype))
                continue
            with when(call("PyType_IsSubtype", I32, cls, self.objects[TENSOR]) != 0):
                marker.value = self.read(leaf, self.slots.spec)
                self.decline_if(marker.value == 0)
        return marker.value


class _Guesser(_Walker):
    def __init__(self, slots: Slots, layout: Layout) -> None:
        super().__init__(slots, layout)
        self.key = stack(I64, SHAPE + _MAX_DIMS)

    def guess_shape(self) -> Value:
        """Fills in the key's shape, and returns the first leaf or empty row."""
        key, leaf, levels = self.key, Variable(self.arguments[0]), Variable(0)
        with repeat() as leave_if:
            leave_if(~self.is_row(leaf.value))
            length = self.length(leaf.value)
            self.decline_if(levels.value == _MAX_DIMS)
            key[levels.value + SHAPE] = length
            levels.value += 1
            leave_if(length == 0)
            leaf.value = Pointer(ADDRESS, self.items(leaf.value)).load()
        key[LEVELS] = key[NDIM] = levels.value
        with when(self.class_of(leaf.value) == self.objects[NDARRAY]):
            ndim, shape = array_shape(self.layout, leaf.value)
            self.decline_if(levels.value + ndim > _MAX_DIMS)
            key[NDIM] = levels.value + ndim
            for dim in loop(ndim):
                key[levels.value + dim + SHAPE] = shape[dim]
        return leaf.value

    def find_plan(self, marker: Value) -> Pointer:
        """Holds the plan for the held plan's sources and `marker`, and returns its words."""
        key, narrower = self.key, self.held.value
        key[NARROWER], key[MARKER] = narrower, marker
        context = select(narrower == 0, self.objects[NONE], narrower)
        plan = recall(
            self,
            self.layout,
            RECENT,
            KEY,
            key,
            key[NDIM] + SHAPE,
            [context, marker],
            [marker, narrower],
        )
        self.held.value = plan
        release(marker)
        release(narrower)
        return contents(plan)


def read(slots: Slots, layout: Layout) -> None:
    """`(data) -> Tensor | None`. Calls its table as `table(narrower, marker, key)` for a plan."""
    reader = _Guesser(slots, layout)
    reader.expect(reader.count == 1)
    marker = Variable(retain(reader.marker(reader.guess_shape())))
    with repeat():
        code = reader.find_plan(marker.value).cast(ADDRESS)[FILL]
        reader.decline_if(code == 0)
        answer = call(code, ADDRESS, reader.held.value, reader.arguments.address, reader.count)
        with when((answer == 0) | (answer == reader.objects[NONE])):
            reader.leave(answer)
        with when(reader.class_of(answer) == reader.objects[TENSOR]):
            reader.leave(answer)
        marker.value = answer


class _Filler(_Walker):
    def __init__(self, slots: Slots, layout: Layout, target: Type) -> None:
        super().__init__(slots, layout)
        self.target = target
        key = self.words + KEY
        self.levels, self.ndim, self.shape = key[LEVELS], key[NDIM], key + SHAPE
        self.inner = self.words[INNER]
        self.overflow = stack(I32, 1)

    def converted(self, value: Value) -> Value:
        """The value in the target's type, declining integers that might not fit."""
        target, value = self.target, value.widen()
        if target.kind in "iu" and value.type is not BOOL:
            low, high = max(target.lowest, value.type.lowest), target.highest
            if value.type.kind == "f":
                value = value.to(F64)
                self.decline_if(~((value >= low) & (value <= min(high, 2**62))))
            else:
                self.decline_if((value < low) | (value > min(high, value.type.highest)))
        if target.kind in "fh" and value.type in (I64, U64):
            value = value.to(F64)  # PyTorch rounds twice too
        return value.to(target)

    def integer(self, leaf: Value) -> Value:
        layout, number = self.layout, Variable(0)
        header = self.length(leaf)
        if layout.int_form == "tagged":
            small, sign = header < 16, 1 - (header & 3)
        else:
            small, sign = (abs(header) <= 1) & bool(layout.int_form), header
        for one_digit in cases(small):
            if one_digit:
                number.value = sign * field(leaf, layout.int_digit).cast(U32).load().to(I64)
            else:
                number.value = call(
                    "PyLong_AsLongLongAndOverflow", I64, leaf, self.overflow.address
                )
                self.decline_if(self.overflow.load() != 0)
        return number.value

    def number(self, leaf: Value, source: Source) -> Value:
        if source.form == "bool":
            truth: Value = leaf == self.objects[TRUE]
            return truth
        if source.form == "int":
            return self.integer(leaf)
        offset = self.layout.float_value if source.form == "float" else self.layout.scalar_value
        return field(leaf, offset).cast(source.type).load()

    def copy_array(self, array: Value, type: Type, out: Pointer) -> None:
        layout = self.layout
        flags = field(array, layout.array_flags).cast(I32).load()
        order = field(self.read(array, layout.array_dtype), layout.byte_order).cast(U8).load()
        ndim, shape = array_shape(self.layout, array)
        foreign = (order != ord("=")) & (order != ord("|")) & (order != ord("<"))
        self.decline_if(foreign | (ndim != self.ndim - self.levels))
        for dim in loop(ndim):
            self.decline_if(shape[dim] != self.shape[self.levels + dim])
        data = Pointer(U8, self.read(array, layout.array_data))
        for contiguous in cases(flags & _CONTIGUOUS != 0):
            if contiguous:
                self.copy(data.cast(type), out)
                continue
            self.decline_if(ndim != 1)
            stride = Pointer(I64, self.read(array, layout.array_strides)).load()
            for at in loop(self.inner):
                out[at] = self.converted((data + at * stride).cast(type).load())

    def copy(self, elements: Pointer, out: Pointer) -> None:
        if elements.type is self.target is not BOOL:
            for single in cases(self.inner == 1):
                if single:
                    out.store(elements.load())
                else:
                    size = self.inner * self.target.bytes
                    call("memcpy", ADDRESS, out.address, elements.address, size)
            return
        for at, count in vectors(self.inner, 1 if self.target.kind in "iu" else 8):
            value = (elements + at).load(1 if self.target.kind in "iu" else 8, count)
            (out + at).store(self.converted(value), count)

    def write_leaf(self, leaf: Value, out: Pointer, sources: list[tuple[Source, Value]]) -> None:
        if not sources:
            self.leave(retain(self.marker(leaf)))
            return
        (source, marker), others = sources[0], sources[1:]
        is_number = source.form not in ("array", "tensor")
        matches = Variable(self.class_of(leaf) == marker)
        if not is_number:
            matches.value = ~matches.value & (self.marker(leaf) == marker)
        for known in cases(matches.value):
            if not known:
                self.write_leaf(leaf, out, others)
            elif is_number:
                out.store(self.converted(self.number(leaf, source)))
            elif source.form == "array":
                self.copy_array(leaf, source.type, out)
            else:
                self.decline_if(self.is_conjugated(leaf))
                first = self.first_element(leaf, index(source.type.bytes))
                self.copy(Pointer(source.type, first.to(ADDRESS)), out)

    def innermost_row(self, position: Pointer) -> Pointer:
        """Walks down from the root each time, since a signal handler may have changed any list."""
        items = Variable(self.arguments.address)
        for level in loop(self.levels):
            row = Pointer(ADDRESS, items.value)[position[level]]
            self.decline_if(~self.is_row(row))
            self.decline_if(self.length(row) != self.shape[level])
            items.value = self.items(row)
        return Pointer(ADDRESS, items.value)


def fill(slots: Slots, layout: Layout, target: Type, sources: tuple[Source, ...]) -> None:
    """`(data) -> Tensor | None | marker`, whose table is a plan."""
    filler = _Filler(slots, layout, target)
    levels, shape = filler.levels, filler.shape
    marked = [(source, filler.objects[MARKERS + at]) for at, source in enumerate(sources)]
    result = filler.checked(call("PyObject_CallNoArgs", ADDRESS, filler.objects[ALLOCATOR]))
    filler.held.value = result
    out = Pointer(target, filler.first_element(result, index(0)).to(ADDRESS))
    # The arguments count as an outermost row of length 1, so a lone leaf needs no special case.
    position = stack(I64, _MAX_DIMS + 1)
    for level in loop(levels + 1):
        position[level] = 0
    length = select(levels == 0, 1, shape[levels - 1])
    has_blocks = any(source.form in ("array", "tensor") for source in sources)
    inner = filler.inner if has_blocks else index(1)
    run = Variable(length)
    with when(length * inner > _BETWEEN_SIGNAL_CHECKS):
        run.value = _BETWEEN_SIGNAL_CHECKS // inner + 1
    written, work = Variable(0), Variable(0)
    with repeat() as leave_if:
        items, start = filler.innermost_row(position), position[levels]
        stop = smaller(start + run.value, length)
        for at in loop(start, stop):
            Pointer(U8, items[smaller(at + 32, length - 1)]).prefetch()
            filler.write_leaf(items[at], out + written.value, marked)
            written.value += inner
        position[levels] = stop
        carried = Variable(levels)
        with repeat() as stop_carrying_if:
            level = carried.value
            stop_carrying_if(level == 0)
            stop_carrying_if(position[level] < shape[level - 1])
            position[level], position[level - 1] = 0, position[level - 1] + 1
            carried.value = level - 1
        leave_if(position[0] == 1)
        work.value += (stop - start) * inner + 1
        with when(work.value >= _BETWEEN_SIGNAL_CHECKS):
            work.value = 0
            with when(call("PyErr_CheckSignals", I32) != 0):
                filler.leave(NULL)
    finish(result)


_CLASSES = (id(list), id(tuple), id(np.ndarray), id(True))
_THREADED_COPY = 1 << 14  # elements from which a lone array is better left to a kernel
_PYTHON_NUMBERS = {bool: element_types.BOOL, int: element_types.I64, float: element_types.F64}


@cache
def _numpy_markers() -> dict[type, tuple[str, dtypes.dtype]]:
    known = {}
    for code in "?bBhHiIlLqQefd":
        theirs = np.dtype(code)
        known[theirs.type] = ("scalar", dtypes.from_numpy(theirs))
        known[type(theirs)] = ("array", dtypes.from_numpy(theirs))
    return known


def _describe(marker: Any, array_shape: Shape) -> tuple[Source, dtypes.dtype, Shape] | None:
    """How to read a kind of leaf, the dtype that it asks for, and its shape."""
    if isinstance(marker, Spec):
        usual = marker.device is CPU and marker.layout is strided and marker.contiguous
        if not usual or marker.dtype.is_complex:
            return None
        shape = () if marker.numel == 1 else marker.shape
        return Source("tensor", marker.dtype.element), marker.dtype, shape
    if type(marker) not in (type, type(np.dtype)):  # another metaclass may hash as it likes
        return None
    if marker in _PYTHON_NUMBERS:
        return Source(marker.__name__, _PYTHON_NUMBERS[marker]), scalar_dtype(marker), ()
    if marker in _numpy_markers():
        form, dtype = _numpy_markers()[marker]
        return Source(form, dtype.element), dtype, array_shape if form == "array" else ()
    return None


class _Plan(native.Table):
    markers: tuple[Any, ...]


class _Reader(Planner):
    dtype: dtypes.dtype | None

    def plan(self, key: Sequence[int], *context: Any) -> _Plan:
        narrower, marker = context
        if narrower is None and type(marker) in (type, type(np.dtype)):
            return _first_plan(self.dtype, None, marker, *key)
        return _plan(self.dtype, narrower, marker, *key)


def _plan(dtype: dtypes.dtype | None, narrower: _Plan | None, marker: Any, *key: int) -> _Plan:
    markers = (*(narrower.markers if narrower else ()), marker)
    split = SHAPE + key[LEVELS]
    body, kept = _body(dtype, markers, key[SHAPE:split], key[split:])
    body += [0] * (KEY - FILL - len(body))
    plan: _Plan = native.table([*_CLASSES, *body, *key], (narrower, kept), _Plan)
    plan.markers = markers
    return plan


_first_plan = planner(_plan)  # for leaves of one class, which is the usual case


def _body(
    given: dtypes.dtype | None, markers: tuple[Any, ...], outer: Shape, arrays: Shape
) -> tuple[list[int], Any]:
    """A plan's words from FILL on and the object that they need; no words mean declining."""
    if 0 in outer:
        return _filling(Spec(dtypes.as_dtype(given), outer), 1, [])
    leaves = [leaf for marker in markers if (leaf := _describe(marker, arrays))]
    if not len(leaves) == len(markers) == len(set(markers)) <= MAX_SOURCES:
        return [], None
    sources, wanted, shapes = zip(*leaves, strict=True)
    dtype, inner = given or joint_dtype(wanted), math.prod(shapes[0])
    if shapes.count(shapes[0]) < len(shapes) or not inner or len(outer + shapes[0]) > MAX_DIMS:
        return [], None
    alone = not outer and (sources[0].form == "tensor" or inner >= _THREADED_COPY)
    if alone or dtype.is_complex:
        return [], None
    # In a fixed order, so that data which differs only in its order shares one kernel.
    marked = sorted(zip(sources, markers, strict=True), key=lambda pair: repr(pair[0]))
    return _filling(Spec(dtype, outer + shapes[0]), inner, marked)


def _filling(spec: Spec, inner: int, marked: list[tuple[Source, Any]]) -> tuple[list[int], Any]:
    sources, allocate = tuple(source for source, _ in marked), allocator(spec)
    code = jit.address_of(fill, native.slots(), layout(), spec.dtype.element, sources)
    return [code, id(allocate), inner, *(id(marker) for _, marker in marked)], allocate


def reader(dtype: dtypes.dtype | None) -> Launch:
    """A function from data to a new tensor, or to None where it takes the general reader."""
    table = _Reader.starting_with(_CLASSES)
    table.dtype = dtype
    return native.builtin(table, read, layout())
