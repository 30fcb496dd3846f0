"""Reads and writes through indices and masks. Every index is checked before it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.compiler.control import repeat, when
from rushlight.compiler.memory import Variable
from rushlight.compiler.types import BOOL, I64, Type
from rushlight.compiler.values import Value, index, select
from rushlight.kernels.cuda.thread import Thread, divided


def _chooser(thread: Thread, types: Sequence[Type], wraps: bool) -> Callable[..., Value]:
    """From the offsets of the next operands, which are indices, to an offset in the table."""
    indices = [(thread.pointer(type), thread.size(), thread.size()) for type in types]

    def choose(*offsets: Value) -> Value:
        total = index(0)
        for (pointer, size, stride), offset in zip(indices, offsets, strict=True):
            chosen = pointer[offset].to(I64)
            chosen = select(chosen < 0, chosen + size, chosen) if wraps else chosen
            thread.refuse_if((chosen < 0) | (chosen >= size))
            total += chosen * stride
        return total

    return choose


def gather(thread: Thread, word: Type, types: tuple[Type, ...], wraps: bool, rank: int) -> None:
    values, table = thread.pointer(word), thread.pointer(word)
    choose, grid = _chooser(thread, types, wraps), thread.grid(len(types) + 2, rank)
    for item in thread.items():
        written, read, *offsets = grid.offsets(item)
        values[written] = table[read + choose(*offsets)]


def destinations(thread: Thread, types: tuple[Type, ...], wraps: bool, rank: int) -> None:
    """The offset in the table for each position in the grid."""
    places = thread.pointer(I64)
    choose, grid = _chooser(thread, types, wraps), thread.grid(len(types) + 2, rank)
    for item in thread.items():
        _, walked, *offsets = grid.offsets(item)
        places[item] = walked + choose(*offsets)


def scatter(thread: Thread, element: Type, combine: Any, ranks: tuple[int, int]) -> None:
    """`order` sorts the destinations stably, so the values for one place follow each other.

    An item is a rank in that order and a column. The first rank of each place does all its work.
    """
    table, values = thread.pointer(element), thread.pointer(element)
    places, order = thread.pointer(I64), thread.pointer(I64)
    count, width = thread.sizes(2)
    rows, columns = thread.grid(1, ranks[0]), thread.grid(2, ranks[1])
    for item in thread.items():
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


def move(thread: Thread, word: Type, packs: bool) -> None:
    """Between the rows that a mask selects, and adjacent ones. `counts` is the mask's running sum."""
    target, source = thread.pointer(word), thread.pointer(word)
    mask, counts = thread.pointer(BOOL), thread.pointer(I64)
    width, stride, hits = thread.sizes(3)
    for item in thread.items():
        row, column = divided(item, width)
        hit = counts[row] - 1
        with when(mask[row] & (hit >= 0) & (hit < hits)):  # the mask may have changed meanwhile
            packed = hit * stride + column
            target[packed if packs else item] = source[item if packs else packed]


def coordinates(thread: Thread, rank: int) -> None:
    result, mask, counts = thread.pointer(I64), thread.pointer(BOOL), thread.pointer(I64)
    hits, *shape = thread.sizes(rank + 1)
    for item in thread.items():
        hit, rest = counts[item] - 1, item
        with when(mask[item] & (hit >= 0) & (hit < hits)):
            for dim in reversed(range(rank)):
                rest, result[hits * dim + hit] = divided(rest, shape[dim])


def first_where(length: Value, reached: Callable[[Value], Value]) -> Value:
    """A binary search for the first position from which `reached` holds, or else `length`."""
    low, high = Variable(0), Variable(length)
    with repeat() as leave_if:
        leave_if(low.value >= high.value)
        middle = (low.value + high.value) >> 1
        found = reached(middle)
        low.value, high.value = (
            select(found, low.value, middle + 1),
            select(found, middle, high.value),
        )
    return low.value
