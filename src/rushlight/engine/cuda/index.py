"""Reads and writes through index tensors.

No index is followed unless it is in range. A read through a bad one gives zero, a write with one
changes nothing, and `refusals.py` raises the error later.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.dtypes import int64
from rushlight.core.element_types import BOOL, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda.launch import bind, grid, nothing
from rushlight.engine.cuda.ordering import stable_order
from rushlight.engine.cuda.thread import Thread, divided
from rushlight.engine.formulas import complex_numbers
from rushlight.engine.language.control import repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, index, select
from rushlight.engine.planning.loops import Dim, by_stride, merged
from rushlight.engine.planning.pointwise import word_of
from rushlight.engine.planning.refusal import Refused
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

Bounds = Sequence[tuple[int, int]]  # the size and stride of each dimension that an index chooses in
_NOWHERE = -(1 << 63)  # the destination of a bad index, which sorts first


def _chooser(
    thread: Thread, types: Sequence[Type], wraps: bool
) -> Callable[..., tuple[Value, Value]]:
    """From the offsets of the next operands, which are indices, to an offset in the table.

    It also says whether that may be used.
    """
    indices = [(thread.pointer(type), thread.size(), thread.size()) for type in types]

    def choose(*offsets: Value) -> tuple[Value, Value]:
        total, is_good = index(0), constant(BOOL, True)
        for check, (pointer, size, stride) in enumerate(indices):
            given = pointer[offsets[check]].to(I64)
            chosen = select(given < 0, given + size, given) if wraps else given
            strays = (chosen < 0) | (chosen >= size)
            thread.refuse_if(strays, given, size, check=check)
            total, is_good = total + chosen * stride, is_good & ~strays
        return total, is_good

    return choose


def gather_kernel(
    thread: Thread, word: Type, types: tuple[Type, ...], wraps: bool, rank: int
) -> None:
    values, table = thread.pointer(word), thread.pointer(word)
    choose, grid = _chooser(thread, types, wraps), thread.grid(len(types) + 2, rank)
    for item in thread.items():
        written, read, *offsets = grid.offsets(item)
        (chosen, is_good), value = choose(*offsets), Variable(constant(word, 0))
        with when(is_good):
            value.value = table[read + chosen]
        values[written] = value.value


def destinations_kernel(thread: Thread, types: tuple[Type, ...], wraps: bool, rank: int) -> None:
    """The offset in the table for each position in the grid."""
    places = thread.pointer(I64)
    choose, grid = _chooser(thread, types, wraps), thread.grid(len(types) + 2, rank)
    for item in thread.items():
        _, walked, *offsets = grid.offsets(item)
        chosen, is_good = choose(*offsets)
        places[item] = select(is_good, walked + chosen, _NOWHERE)


def scatter_kernel(thread: Thread, element: Type, combine: Any, ranks: tuple[int, int]) -> None:
    """`order` sorts the destinations stably, so the values for one place follow each other.

    An item is a rank in that order and a column. The first rank of each place does all its work.
    """
    table, values = thread.pointer(element), thread.pointer(element)
    places, order = thread.pointer(I64), thread.pointer(I64)
    count, width = thread.sizes(2)
    rows, columns = thread.grid(1, ranks[0]), thread.grid(2, ranks[1])
    for item in thread.items(select(places[order[0]] == _NOWHERE, 0, thread.count)):
        first, column = divided(item, width)
        place, (read, written) = places[order[first]], columns.offsets(column)
        with when((first == 0) | (places[order[select(first > 0, first - 1, 0)]] != place)):
            held, rank = Variable(table[place + written]), Variable(first)
            with repeat() as leave_if:
                new = values[rows.offsets(order[rank.value])[0] + read]
                held.value = (
                    combine(held.value.widen(), new.widen()).to(element) if combine else new
                )
                rank.value += 1
                leave_if(rank.value == count)
                leave_if(places[order[rank.value]] != place)
            table[place + written] = held.value


def _count(dims: Sequence[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def gather(call: Call, dims: list[Dim], bounds: Bounds, wraps: bool, refused: Refused) -> Launch:
    """The result is the values; the operands are the table and the indices.

    `dims` has the strides of the values, of the table, then of each index.
    """
    loops, types = merged(by_stride(dims)), tuple(each.dtype.element for each in call.operands[1:])
    return bind(
        call,
        (gather_kernel, word_of(call.results[0]), types, wraps, len(loops)),
        [*(word for bound in bounds for word in bound), *grid(loops)],
        items=_count(dims),
        refused=refused.later(),
    )


def scatter(
    call: Call,
    dims: list[Dim],
    bounds: Bounds,
    wraps: bool,
    refused: Refused,
    combine: Any,
    guarded: bool,
) -> Launch:
    """The result is the table; the operands are the values and the indices.

    Each place receives its values in row-major order, as on a CPU. Atomic operations would be
    quicker than the sort that this takes, but their order varies from run to run. Every index
    is checked before the first write, `guarded` or not.
    """
    (table,), (values, *indices) = call.results, call.operands
    if not _count(dims):
        return nothing(call)

    def is_column(dim: Dim) -> bool:  # it moves through the table, and no index moves with it
        return bool(dim.strides[1]) and not any(dim.strides[2:])

    rows = merged(dim for dim in dims if not is_column(dim))
    columns = merged(by_stride(Dim(dim.size, dim.strides[:2]) for dim in dims if is_column(dim)))
    places, types = table.fresh(int64, [_count(rows)]), tuple(i.dtype.element for i in indices)
    locate = bind(
        Call(call.name, [places], indices),
        (destinations_kernel, types, wraps, len(rows)),
        [*(word for bound in bounds for word in bound), *grid(rows)],
        items=places.numel,
        refused=refused.later(),
    )
    element = table.dtype.element if combine and not table.dtype.is_complex else word_of(table)
    if combine and table.dtype.is_complex:
        takes = (complex_numbers.Reading("word", table.dtype.element),) * 2
        combine = complex_numbers.on_words(combine, takes, (element,))
    sources = merged(Dim(size, strides[:1]) for size, strides in rows)
    write = bind(
        Call(call.name, [table], [values, places, places], in_place=True),
        (scatter_kernel, element, combine, (len(sources), len(columns))),
        [places.numel, _count(columns), *grid(sources), *grid(columns)],
        items=_count(dims),
    )
    order = stable_order(places)

    def launch(table: Tensor, values: Tensor, *indices: Tensor) -> Any:
        places = locate(*indices)
        return write(table, values, places, order(places))

    return joined([table, *call.operands], launch)
