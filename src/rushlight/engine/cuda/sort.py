"""The steps around a sort, and searches and histograms.

Plans sorting and selection. CuPy's stable sort orders the keys that a kernel makes.
"""

from __future__ import annotations

import math

from rushlight.core.dtypes import BY_ELEMENT, int64
from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.arrays import sorting_order
from rushlight.engine.cuda.index import first_where
from rushlight.engine.cuda.launch import bind, grid, nothing
from rushlight.engine.cuda.thread import Thread, add_atomically, divided
from rushlight.engine.formulas import ordering
from rushlight.engine.formulas.ordering import bin_of, key_type, order_key
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant
from rushlight.engine.planning.loops import Dim, merged
from rushlight.engine.runtime.program import Call


def keys_kernel(thread: Thread, stored: Type, rank: int) -> None:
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


def ranked(
    call: Call, dim: int, descending: bool, first: int, count: int, nan_wins: bool
) -> Launch:
    """The values and indices of `count` ranks from `first` on, in a stable sort along `dim`.

    The results have equal strides, and may lack `dim`. With `nan_wins`, a row's first NaN is its
    one result.
    """
    (source,), result = call.operands, call.results[0]
    if not result.numel:
        return nothing(call)
    shape, strides, result_strides = source.shape or (1,), source.strides or (1,), [*result.strides]
    if result.ndim < len(shape):
        result_strides.insert(dim, 0)
    others = [Dim(size, (strides[at], result_strides[at])) for at, size in enumerate(shape)]
    (length, steps), stored = others.pop(dim), source.dtype.element
    rows, loops = math.prod(each.size for each in others), merged(others)
    keys = source.fresh(BY_ELEMENT[ordering.key_type(stored)], (rows, length))
    make_keys = bind(
        call._replace(results=[keys]),
        (keys_kernel, stored, len(loops)),
        [length, steps[0], -descending, *grid(loops)],
        items=keys.numel,
    )
    take = bind(
        call._replace(operands=[source, keys.fresh(int64)]),
        (take_ranks, stored, nan_wins and source.dtype.is_floating_point, len(loops)),
        [length, first, count, *steps, *grid(loops)],
        items=rows * count,
    )
    return lambda input: take(input, sorting_order(make_keys(input)))


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = ordering.pick, ordered.dtype.element, mode
    return bind(call, kernel, [ordered.numel // max(rows, 1)], items=rows)
