"""The steps around a sort, and searches and histograms."""

from __future__ import annotations

from rushlight.compiler.control import when
from rushlight.compiler.memory import Variable
from rushlight.compiler.types import I64, Type
from rushlight.compiler.values import Value, constant
from rushlight.kernels.cuda.index import first_where
from rushlight.kernels.cuda.thread import Thread, add_atomically, divided
from rushlight.kernels.ordering import bin_of, key_type, order_key


def keys(thread: Thread, stored: Type, rank: int) -> None:
    """Adjacent rows of unsigned integers that order as the elements are to."""
    result, source = thread.pointer(key_type(stored)), thread.pointer(stored)
    (length, stride, flip), rows = thread.sizes(3), thread.grid(2, rank)
    for item in thread.items():
        row, at = divided(item, length)
        result[item] = order_key(source[rows.offsets(row)[0] + at * stride]) ^ flip.to(result.type)


def take_ranks(thread: Thread, stored: Type, nan_wins: bool, rank: int) -> None:
    """An item is one of `count` ranks of a row. `order` holds each row's sorted positions."""
    values, indices = thread.pointer(stored), thread.pointer(I64)
    source, order = thread.pointer(stored), thread.pointer(I64)
    length, first, count, stride, result_stride = thread.sizes(5)
    rows = thread.grid(2, rank)
    for item in thread.items():
        row, at = divided(item, count)
        (read, written), ranked = rows.offsets(row), order + row * length
        chosen = Variable(first + at)

        def element(rank: Value) -> Value:
            return source[read + ranked[rank] * stride]  # noqa: B023

        if nan_wins:
            numbers = first_where(length, lambda rank: (x := element(rank).widen()) != x)
            with when(numbers < length):
                chosen.value = numbers
        written += at * result_stride
        values[written], indices[written] = element(chosen.value), ranked[chosen.value]


def search(thread: Thread, result: Type, stored: Type, right: bool) -> None:
    places = thread.pointer(result)
    sequences, values = thread.reader(stored, stored), thread.reader(stored, stored)
    length, width = thread.sizes(2)
    for item in thread.items():
        origin, value = divided(item, width)[0] * length, values(item)

        def reached(at: Value, origin: Value = origin, value: Value = value) -> Value:
            return sequences(origin + at) > value if right else sequences(origin + at) >= value

        places[item] = first_where(length, reached)


def tally(thread: Thread, total: Type, stored: Type, weight: Type | None) -> None:
    """Adds to histograms of zeros, one for each `part` of the elements. Strays are skipped."""
    histograms, values = thread.pointer(total), thread.pointer(stored)
    weights = thread.pointer(weight) if weight else None
    ends = [thread.number(float) for _ in range(2)] if stored.kind in "fh" else []
    part, bins = thread.sizes(2)
    for item in thread.items():
        place = bin_of(values[item], bins, *ends) if ends else values[item].to(I64)
        with when((place >= 0) & (place < bins)):
            amount = weights[item].to(total) if weights else constant(total, 1)
            add_atomically(histograms + (divided(item, part)[0] * bins + place), amount)
