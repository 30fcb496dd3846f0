"""Sorting and selection. CuPy's stable sort orders the keys that a kernel makes."""

from __future__ import annotations

import math
from typing import NamedTuple

from rushlight.core.dtypes import BY_ELEMENT, int64
from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.arrays import sorter
from rushlight.engine.cuda.launch import bind, grid, nothing
from rushlight.engine.cuda.searching import first_where
from rushlight.engine.cuda.thread import Size, Thread, divided
from rushlight.engine.formulas import ordering
from rushlight.engine.formulas.ordering import key_type, order_key
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value
from rushlight.engine.planning.loops import Dim, merged
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined


class _Keys(NamedTuple):
    length: Size
    stride: Size
    flip: Size  # all ones for a descending sort, and otherwise 0


class _Ranks(NamedTuple):
    length: Size
    first: Size
    taken: Size  # the ranks that each row gives
    stride: Size
    result_stride: Size


def keys_kernel(thread: Thread, stored: Type, rank: int) -> None:
    """Adjacent rows of unsigned integers that order as the elements are to."""
    result, source = thread.pointer(key_type(stored)), thread.pointer(stored)
    sizes, rows = thread.named(_Keys), thread.grid(2, rank)
    for item in thread.items():
        row, at = divided(item, sizes.length)
        key = order_key(source[rows.offsets(row)[0] + at * sizes.stride])
        result[item] = key ^ sizes.flip.to(result.type)


def ranks_kernel(thread: Thread, stored: Type, nan_wins: bool, rank: int) -> None:
    """An item is one of the ranks that a row gives. `order` holds each row's sorted positions."""
    values, indices = thread.pointer(stored), thread.pointer(I64)
    source, order = thread.pointer(stored), thread.pointer(I64)
    sizes, rows = thread.named(_Ranks), thread.grid(2, rank)
    for item in thread.items():
        row, at = divided(item, sizes.taken)
        (read, written), ranked = rows.offsets(row), order + row * sizes.length
        chosen = Variable(sizes.first + at)

        def element(rank: Value) -> Value:
            return source[read + ranked[rank] * sizes.stride]  # noqa: B023

        if nan_wins:
            numbers = first_where(sizes.length, lambda rank: (x := element(rank).widen()) != x)
            with when(numbers < sizes.length):
                chosen.value = numbers
        written += at * sizes.result_stride
        values[written], indices[written] = element(chosen.value), ranked[chosen.value]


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
        [*_Keys(length, steps[0], -descending), *grid(loops)],
        items=keys.numel,
    )
    take = bind(
        call._replace(operands=[source, keys.fresh(int64)]),
        (ranks_kernel, stored, nan_wins and source.dtype.is_floating_point, len(loops)),
        [*_Ranks(length, first, count, *steps), *grid(loops)],
        items=rows * count,
    )
    order = sorter(keys)
    return joined([source], lambda input: take(input, order(make_keys(input))))


def pick(call: Call, mode: bool) -> Launch:
    """The mode or the median without NaN, given values and indices that lie in sorted rows."""
    rows, ordered = call.results[0].numel, call.operands[0]
    kernel = ordering.pick, ordered.dtype.element, mode
    return bind(call, kernel, [ordered.numel // max(rows, 1)], items=rows)
