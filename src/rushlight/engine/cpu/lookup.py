"""For builtins that read CPython's and NumPy's objects, and find their own plans.

A lookup in Python would cost more than their work.
"""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from rushlight.core.element_types import ADDRESS, I32, I64
from rushlight.engine.language.control import call, cases, loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, index
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import NONE, NULL, Builtin, contents, field, release, retain

RECENT_PLANS = 1024


class Layout(NamedTuple):
    """Byte offsets in CPython's and NumPy's objects, measured in the running interpreter."""

    length: int
    list_items: int
    tuple_items: int
    float_value: int
    int_form: str  # "signed" up to Python 3.11, then "tagged"; empty if neither was found
    int_digit: int
    scalar_value: int
    array_data: int
    array_ndim: int
    array_shape: int
    array_strides: int
    array_dtype: int
    array_flags: int
    byte_order: int


def array_shape(layout: Layout, array: Value) -> tuple[Value, Pointer]:
    ndim = field(array, layout.array_ndim).cast(I32).load().to(I64)
    return ndim, Pointer(I64, field(array, layout.array_shape).load())


def recall(
    builtin: Builtin,
    layout: Layout,
    recent_at: int,
    key_at: int,
    key: Pointer,
    length: Value,
    context: Sequence[Value],
    held: Sequence[Value] = (),
) -> Value:
    """A new reference to the plan for a key, of which no other key may be the start.

    Plans are tables with their keys at `key_at`; the builtin's table has a list of recent ones at
    `recent_at`. For any other, that table is called with the context and the key's bytes.
    """
    recent, mixed = builtin.objects[recent_at], Variable(0)
    for at in loop(length):
        mixed.value = (mixed.value + key[at]) * 0x9E3779B97F4A7C15
    place = (mixed.value >> 54) & (RECENT_PLANS - 1)
    plan = Variable(Pointer(ADDRESS, builtin.read(recent, layout.list_items))[place])
    found = Variable(plan.value != builtin.objects[NONE])
    with when(found.value):
        known, compared = contents(plan.value) + key_at, Variable(0)
        with repeat() as leave_if:
            found.value = known[compared.value] == key[compared.value]
            compared.value += 1
            leave_if(~found.value | (compared.value == length))
    for is_recent in cases(found.value):
        if is_recent:
            retain(plan.value)
            continue
        text = call("PyBytes_FromStringAndSize", ADDRESS, key.address, length * 8)
        arguments = stack(ADDRESS, len(context) + 1)
        for position, argument in enumerate([*context, builtin.checked(text, *held)]):
            arguments[position] = argument
        count = index(len(context) + 1)
        made = call("PyObject_Vectorcall", ADDRESS, builtin.self, arguments.address, count, NULL)
        release(text)
        plan.value = builtin.checked(made, *held)
        call("PyList_SetItem", I32, recent, place, retain(made))
    return plan.value


_KEPT_PLANS = 4096


def _peek(owner: object, offset: int, code: str) -> Any:
    return struct.unpack(code, ctypes.string_at(id(owner) + offset, struct.calcsize(code)))[0]


def _pointed_at(owner: object, offset: int) -> tuple[int, ...]:
    return struct.unpack("3N", ctypes.string_at(_peek(owner, offset, "P"), struct.calcsize("3N")))


def _int_form(header: int, digit: int) -> str:
    probes = (5, -7, 2**30 - 1, 2**30, -(2**30))
    if [_peek(probe, digit, "I") for probe in probes] != [5, 7, 2**30 - 1, 0, 0]:
        return ""
    headers = [_peek(probe, header, "q") for probe in (0, *probes)]
    if headers == [0, 1, -1, 1, 2, -2]:
        return "signed"
    return "tagged" if [tag & ~4 for tag in headers] == [1, 8, 10, 8, 16, 18] else ""


@cache
def layout() -> Layout:
    """Raises unless every offset holds what it should in a probe."""
    word, header, marker = ctypes.sizeof(ctypes.c_void_p), object.__basicsize__, object()
    row, probe, swapped = [marker] * 3, np.empty((2, 3, 5), np.float32), np.dtype(">f4")
    data_at, dtype_at = (native.offset_of(probe, at) for at in (probe.ctypes.data, id(probe.dtype)))
    found = Layout(
        length=header,
        list_items=header + word,
        tuple_items=tuple.__basicsize__,
        float_value=native.offset_of(1.5, struct.unpack("Q", struct.pack("d", 1.5))[0]),
        int_form=_int_form(header, int.__basicsize__),
        int_digit=int.__basicsize__,
        scalar_value=native.offset_of(np.int64(123456789), 123456789),
        array_data=data_at,
        array_ndim=data_at + word,
        array_shape=data_at + 2 * word,
        array_strides=data_at + 3 * word,
        array_dtype=dtype_at,
        array_flags=dtype_at + word,
        byte_order=native.offset_of(swapped, id(np.float32)) + word + 2,
    )
    if not (
        _peek(row, found.length, "q") == _peek(tuple(row), found.length, "q") == len(row)
        and _peek(tuple(row), found.tuple_items, "P") == id(marker)
        and _pointed_at(row, found.list_items) == (id(marker),) * 3
        and _peek(np.int8(-3), found.scalar_value, "b") == -3
        and _peek(probe, found.array_ndim, "i") == probe.ndim
        and _pointed_at(probe, found.array_shape) == probe.shape
        and _pointed_at(probe, found.array_strides) == probe.strides
        and _peek(probe, found.array_flags, "i") == probe.flags.num
        and _peek(swapped, found.byte_order, "c") == b">"
    ):
        raise RuntimeError("this Python or NumPy lays out its objects in an unsupported way")
    return found


class Planner(native.Table):
    """A builtin's table, which it calls for each plan that is not among its recent ones."""

    plans: dict[bytes, native.Table]  # a key holds addresses, whose objects its plan keeps alive

    @classmethod
    def starting_with(cls, words: Sequence[int]) -> Self:
        recent = [None] * RECENT_PLANS
        table: Self = native.table([*words, id(recent)], recent, cls)
        table.plans = {}
        return table

    def __call__(self, *arguments: Any) -> native.Table:
        *context, text = arguments
        plan = self.plans.get(text)
        if plan is None:
            if len(self.plans) >= _KEPT_PLANS:
                self.plans.clear()
            plan = self.plans[text] = self.plan(array("q", text), *context)
        return plan

    def plan(self, key: Sequence[int], *context: Any) -> native.Table:
        raise NotImplementedError
