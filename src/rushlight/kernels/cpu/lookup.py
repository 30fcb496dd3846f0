"""For builtins that find their own plans, since a lookup in Python would cost more than the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rushlight.compiler.control import call, cases, loop, repeat, when
from rushlight.compiler.memory import Pointer, Variable, stack
from rushlight.compiler.types import ADDRESS, I32, I64
from rushlight.compiler.values import Value, index
from rushlight.kernels.cpu.objects import NONE, NULL, Builtin, contents, field, release, retain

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
