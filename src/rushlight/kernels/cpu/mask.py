"""Visits the true elements of a contiguous mask, its hits. An item is a block of the mask.

What has an entry for each hit comes as a bare address, since its size is not known to the plan.
"""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.compiler.builder import target
from rushlight.compiler.control import call, loop, repeat, vectors, when
from rushlight.compiler.memory import Pointer, Variable
from rushlight.compiler.types import ADDRESS, BOOL, I64, Type
from rushlight.compiler.values import Value, constant, intrinsic, smaller
from rushlight.kernels.cpu.task import Task

BLOCK = 1 << 14


def _words(mask: Pointer, size: Value, block: Value) -> Iterator[tuple[Value, Value]]:
    """Each run of 64 elements: where it starts, and a bit for each."""
    for at, count in vectors(smaller((block + 1) * BLOCK, size), 64, block * BLOCK):
        yield at, (mask + at).load(64, count).bits_as(I64)


def tally(task: Task) -> None:
    counts, mask, size = task.pointer(I64), task.pointer(BOOL), task.size()
    for block in task.items():
        count = Variable(0)
        for _, bits in _words(mask, size, block):
            count.value += intrinsic("ctpop", bits)
        counts[block] = count.value


def _sum(counts: Pointer, blocks: Value) -> Variable:
    hits = Variable(0)
    for block in loop(blocks):
        hits.value += counts[block]
    return hits


def total(task: Task) -> None:
    result, counts = task.pointer(I64), task.pointer(I64)
    result.store(_sum(counts, task.size()).value)


class _Hits:
    def __init__(self, task: Task) -> None:
        self._task, self._mask, self._counts = task, task.pointer(BOOL), task.pointer(I64)
        self.total, self._size = task.number(int), task.size()

    def __iter__(self) -> Iterator[tuple[Value, Value]]:
        """Each hit's number, and its position in the mask."""
        task = self._task
        number = _sum(self._counts, task.begin)
        for block in task.items():
            for start, word in _words(self._mask, self._size, block):
                # Another thread may have changed the mask since it was counted.
                task.refuse_if(number.value + intrinsic("ctpop", word) > self.total)
                bits = Variable(word)
                with when(word != 0), repeat() as leave_if:
                    lowest = call("llvm.cttz.i64", I64, bits.value, constant(BOOL, 1))
                    yield number.value, start + lowest
                    number.value += 1
                    bits.value &= bits.value - 1
                    leave_if(bits.value == 0)


def move(task: Task, word: Type, has_rows: bool, packs: bool) -> None:
    """Copies each hit's row of a whole tensor to the next packed row, or the other way."""
    whole, hits = task.pointer(word), _Hits(task)
    packed, packed_stride = Pointer(word, task.number(int).to(ADDRESS)), task.number(int)
    width, lanes = task.size(), target().lanes(word)
    for number, position in hits:
        rows = packed + number * packed_stride, whole + (position * width if has_rows else position)
        to, source = rows if packs else rows[::-1]
        if has_rows:
            for at, count in vectors(width, lanes):
                (to + at).store((source + at).load(lanes, count), count)
        else:
            to.store(source.load())


def coordinates(task: Task, ndim: int) -> None:
    """Writes all the hits' first coordinates, then all their second, and so on."""
    hits = _Hits(task)
    result = Pointer(I64, task.number(int).to(ADDRESS))
    *outer, width = task.sizes(ndim)
    row, row_start = [Variable(0) for _ in outer], Variable(0)
    for number, position in hits:
        if outer:
            with when(position >= row_start.value + width):
                rest = position // width
                row_start.value = rest * width
                for coordinate, size in zip(row[:0:-1], outer[:0:-1], strict=True):
                    coordinate.value, rest = rest % size, rest // size
                row[0].value = rest
        for dim, value in enumerate([*(each.value for each in row), position - row_start.value]):
            result[hits.total * dim + number] = value
