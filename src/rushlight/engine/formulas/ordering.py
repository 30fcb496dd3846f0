"""Where an element belongs: its key and its rank in a sort, and its bin in a histogram."""

from __future__ import annotations

from typing import Any

from rushlight.core.element_types import F32, I64, SIGNED, U32, U64, Type
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, larger, select, smaller


def key_type(stored: Type) -> Type:
    return U64 if stored.bits == 64 else U32


def order_key(value: Value) -> Value:
    """An unsigned integer that orders as the element does. NaN is largest; the zeros are equal."""
    type = key_type(value.type)
    signed, sign = SIGNED[type.bytes], 1 << type.bits - 1
    if value.type.kind in "ub":
        return value.to(type)
    if value.type.kind == "i":
        return value.to(signed).to(type) ^ sign
    value = value.widen()
    bits = (value + 0).bits_as(signed)
    return select(value != value, -1, (bits ^ ((bits >> type.bits - 1) | sign)).to(type))


def from_key(key: Value, stored: Type) -> Value:
    """The inverse of `order_key`, which has lost the sign of a zero and the bits of a NaN."""
    if stored.kind in "ub":
        return key.to(stored)
    bits = key.to(SIGNED[key.type.bytes])
    if stored.kind == "i":
        return (bits ^ bits.type.lowest).to(stored)
    bits ^= (~bits >> key.type.bits - 1) | bits.type.lowest
    return bits.bits_as(stored.widened).to(stored)


def _end_of_longest_run(row: Pointer, length: Value) -> Value:
    run, longest, end = Variable(0), Variable(0), Variable(0)
    for at in loop(1, length):
        run.value = select(row[at].widen() == row[at - 1].widen(), run.value + 1, 0)
        end.value = select(run.value > longest.value, at, end.value)
        longest.value = larger(run.value, longest.value)
    return end.value


def _middle_of_numbers(row: Pointer, length: Value) -> Value:
    numbers = Variable(0)
    for at in loop(length):
        value = row[at].widen()
        numbers.value += (value == value).to(I64)
    return larger(numbers.value - 1, 0) >> 1


def pick(task: Any, stored: Type, mode: bool) -> None:
    """From each sorted row, the most frequent value, or else the median of those that aren't NaN.

    `task` is a CPU's Task or a GPU's Thread.
    """
    values, indices = task.pointer(stored), task.pointer(I64)
    ordered, order, length = task.pointer(stored), task.pointer(I64), task.size()
    for row in task.items():
        rank = (_end_of_longest_run if mode else _middle_of_numbers)(ordered + row * length, length)
        values[row], indices[row] = ordered[row * length + rank], order[row * length + rank]


def bin_of(element: Value, bins: Value, start: Value, end: Value) -> Value:
    """Which of the equal bins between two numbers holds a float, or -1."""
    stored = element.type
    value, low, high = (each.to(stored).widen() for each in (element, start, end))

    def rounded(value: Value) -> Value:
        """As if computed in 16 bits, which decides the bin near an edge; but without overflow."""
        if stored.kind != "h":
            return value
        narrow = value.to(stored).widen()
        return select(narrow == F32.highest, value, narrow)

    stretched = rounded(rounded(value - low) * bins.to(value.type))
    scaled = rounded(stretched / rounded(high - low)).to(I64)
    return select((value >= low) & (value <= high), smaller(scaled, bins - 1), -1)
