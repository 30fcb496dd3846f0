"""Kernels over the entries of sparse tensors. Users can write to indices, so each is checked.

Operands are contiguous unless a routine says not.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable
from operator import add
from typing import Any, NoReturn

from rushlight.core.element_types import BOOL, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.index.kernels import outside
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language import jit
from rushlight.engine.language.control import loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    fold,
    index,
    larger,
    select,
    smaller,
)
from rushlight.engine.runtime.program import Call

_BLOCK = 2048  # entries that are sifted at a time
_AHEAD = 32  # how many entries early a row is asked for
_PREFETCHED_BYTES = 256  # of each row; the processor follows longer ones by itself
_BAND_BYTES = 1 << 16  # a band is zeroed, and should still be in the cache when it is added to
_CACHED_BYTES = 1 << 20  # the rows of a smaller dense matrix need no prefetching
Sizes = namedtuple("Sizes", "entries height depth width")
MergeSizes = namedtuple("MergeSizes", "left_count right_count left_step right_step")


def _prefetch(row: Pointer, lines: int) -> None:
    for line in range(lines):
        (row + line * 64 // row.type.bytes).prefetch()


def _first_reaching(rows: Pointer, count: Value, row: Value) -> Value:
    """Bisection. Even if `rows` is out of order, a later row never gives an earlier answer."""
    low, high = Variable(0), Variable(count)
    with repeat() as leave_if:
        leave_if(low.value >= high.value)
        middle = (low.value + high.value) >> 1
        before = rows[middle] < row
        low.value = select(before, middle + 1, low.value)
        high.value = select(before, high.value, middle)
    return low.value


def product_kernel(task: Task, type: Type, lanes: int, lines: int, ordered: bool) -> None:
    """A sparse matrix times a dense one. An item is a band of the result's rows.

    Each row sums its entries in their stored order, so the bands don't affect the result.
    """
    out, rows, columns = task.pointer(type), task.pointer(I64), task.pointer(I64)
    values, dense = task.pointer(type), task.pointer(type)
    sizes, band = task.read(Sizes), task.size()
    kept = stack(I64, _BLOCK + 1)

    def accumulate(entry: Value, coming: Value, top: Value, bottom: Value) -> None:
        _prefetch(dense + columns[coming] * sizes.width, lines)
        if not ordered:
            _prefetch(out + rows[coming] * sizes.width, lines)
        row, column, value = rows[entry], columns[entry], values[entry]
        task.refuse_if(outside(row - top, bottom - top) | outside(column, sizes.depth))
        target, source = out + row * sizes.width, dense + column * sizes.width
        for at, part in vectors(sizes.width, lanes):
            total = fma(value, (source + at).load(lanes, part), (target + at).load(lanes, part))
            (target + at).store(total, part)

    for item in task.items():
        top = item * band
        bottom = smaller(top + band, sizes.height)
        for at, part in vectors((bottom - top) * sizes.width, lanes):
            (out + top * sizes.width + at).store(constant(type, 0, lanes), part)
        if ordered:
            start = select(top == 0, 0, _first_reaching(rows, sizes.entries, top))
            stop = select(
                bottom == sizes.height, sizes.entries, _first_reaching(rows, sizes.entries, bottom)
            )
            for entry in loop(start, stop):
                accumulate(entry, smaller(entry + _AHEAD, stop - 1), top, bottom)
            continue
        for start in loop(0, sizes.entries, _BLOCK):
            # Sifting without a branch, which would be mispredicted half of the time.
            found, stray = Variable(0), Variable(constant(BOOL, 0))
            for entry in loop(start, smaller(start + _BLOCK, sizes.entries)):
                row = rows[entry]
                kept[found.value] = entry
                found.value += (~outside(row - top, bottom - top)).to(I64)
                stray.value |= outside(row, sizes.height)
            task.refuse_if(stray.value)
            for at in loop(found.value):
                accumulate(kept[at], kept[smaller(at + _AHEAD, found.value - 1)], top, bottom)


def compressed_product_kernel(
    task: Task, type: Type, index_type: Type, lanes: int, lines: int, reduce: str
) -> None:
    """A matrix of compressed rows times a dense one. An item is a row, whose sums stay in registers.

    In place of the "sum" of its terms, an element may be their "amax" or "amin"; or with "argmax" and
    "argmin", the entry whose term that is. A row with no entries gives 0.
    """
    finds = reduce.startswith("arg")
    out = task.pointer(I64 if finds else type)
    starts, columns = task.pointer(index_type), task.pointer(index_type)
    values, dense = task.pointer(type), task.pointer(type)
    sizes = task.read(Sizes)
    neutral = 0 if reduce == "sum" else -math.inf if reduce.endswith("max") else math.inf
    for row in task.items():
        start, stop = starts[row].to(I64), starts[row + 1].to(I64)
        task.refuse_if((start < 0) | (start > stop) | (stop > sizes.entries))
        for at, part in vectors(sizes.width, lanes):
            total = Variable(constant(type, neutral, lanes))
            winner = Variable(select(start < stop, start, 0).broadcast(lanes))
            for entry in loop(start, stop):
                coming = columns[smaller(entry + _AHEAD, sizes.entries - 1)].to(I64)
                _prefetch(dense + coming * sizes.width + at, lines)
                column = columns[entry].to(I64)
                task.refuse_if(outside(column, sizes.depth))
                source = (dense + column * sizes.width + at).load(lanes, part)
                if reduce == "sum":
                    total.value = fma(values[entry], source, total.value)
                    continue
                term = values[entry] * source
                wins = (term > total.value if neutral < 0 else term < total.value) | (term != term)
                total.value = select(wins, term, total.value)
                winner.value = select(wins, entry, winner.value)
            result = winner.value if finds else select(start < stop, total.value, 0)
            (out + row * sizes.width + at).store(result, part)


def sampled_product_kernel(task: Task, type: Type, lanes: int, lines: int) -> None:
    """For each entry, the inner product of a row of `left` and a row of `right`."""
    out, rows, columns = task.pointer(type), task.pointer(I64), task.pointer(I64)
    left, right = task.pointer(type), task.pointer(type)
    sizes = task.read(Sizes)
    for entry in task.items():
        coming = smaller(entry + _AHEAD, sizes.entries - 1)
        _prefetch(left + rows[coming] * sizes.width, lines)
        _prefetch(right + columns[coming] * sizes.width, lines)
        row, column = rows[entry], columns[entry]
        task.refuse_if(outside(row, sizes.height) | outside(column, sizes.depth))
        total = Variable(constant(type, 0, lanes))
        for at, part in vectors(sizes.width, lanes):
            a, b = left + row * sizes.width + at, right + column * sizes.width + at
            total.value = fma(a.load(lanes, part), b.load(lanes, part), total.value)
        out[entry] = fold(total.value, add)


def positions_kernel(task: Task, rank: int) -> None:
    """Each entry's place in row-major order."""
    out, coords = task.pointer(I64), task.pointer(I64)
    between_dims, between_entries, *sizes = task.sizes(2 + rank)
    for entry in task.items():
        place = index(0)
        for dim, size in enumerate(sizes):
            at = coords[dim * between_dims + entry * between_entries]
            task.refuse_if(outside(at, size))
            place = place * size + at
        out[entry] = place


def merge_kernel(task: Task, rank: int, summed: Type | None) -> None:
    """Zip two lists of indices together, smaller heads first. Equal heads share a place.

    The results are the merged list, with room for both; the number of places; and where each list's
    entries went. If the entries are `summed` numbers, they follow the lists and give the last result.
    """
    merged, total = task.pointer(I64), task.pointer(I64)
    notes = [task.pointer(summed)] if summed else [task.pointer(I64), task.pointer(I64)]
    left, right = task.pointer(I64), task.pointer(I64)
    entries = [task.pointer(summed), task.pointer(summed)] if summed else []
    sizes = task.read(MergeSizes)
    room = sizes.left_count + sizes.right_count
    i, j, place = Variable(0), Variable(0), Variable(0)
    with when((sizes.left_count > 0) & (sizes.right_count > 0)), repeat() as leave_if:
        heads = [
            (left[dim * sizes.left_step + i.value], right[dim * sizes.right_step + j.value])
            for dim in range(rank)
        ]
        takes_left = takes_right = constant(BOOL, 1)
        for a, b in reversed(heads):
            takes_left = (a < b) | ((a == b) & takes_left)
            takes_right = (b < a) | ((a == b) & takes_right)
        for dim, (a, b) in enumerate(heads):
            merged[dim * room + place.value] = select(takes_left, a, b)
        if summed:
            a, b = entries[0][i.value].widen(), entries[1][j.value].widen()
            notes[0][place.value] = select(takes_left, select(takes_right, a + b, a), b)
        else:
            notes[0][i.value] = notes[1][j.value] = place.value
        i.value += takes_left.to(I64)
        j.value += takes_right.to(I64)
        place.value += 1
        leave_if((i.value == sizes.left_count) | (j.value == sizes.right_count))
    for side, coords, step, start, stop in (
        (0, left, sizes.left_step, i.value, sizes.left_count),
        (1, right, sizes.right_step, j.value, sizes.right_count),
    ):
        for at in loop(start, stop):
            for dim in range(rank):
                merged[dim * room + place.value] = coords[dim * step + at]
            if summed:
                notes[0][place.value] = entries[side][at]
            else:
                notes[side][at] = place.value
            place.value += 1
    total[0] = place.value


def runs_kernel(task: Task) -> None:
    """From sorted keys and their entries: each run's first entry, each entry's run, and how many."""
    leaders, ranks, total, keys, order = (task.pointer(I64) for _ in range(5))
    count = task.size()
    found = Variable(0)
    for at in loop(count):
        entry = order[at]
        task.refuse_if(outside(entry, count))
        leaders[found.value] = entry
        found.value += ((at == 0) | (keys[at] != keys[larger(at - 1, 0)])).to(I64)
        ranks[at] = found.value - 1
    total[0] = found.value


def _refuse(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        "sparse matrix product: an index is out of range, or out of order in a coalesced tensor"
    )


def _row_layout(matrix: Spec) -> tuple[Any, ...]:
    """The type, the lanes, and how many cache lines of a row to prefetch."""
    element, width = matrix.dtype.element, matrix.shape[1]
    lanes = min(jit.host().lanes(element), 1 << (width - 1).bit_length())
    return element, lanes, -(-min(width * element.bytes, _PREFETCHED_BYTES) // 64)


def product(call: Call, ordered: bool) -> Launch:
    """From rows, columns, values and a dense matrix. `ordered` says that the rows never fall."""
    (result,), (rows, _, _, dense) = call.results, call.operands
    height, width = result.shape
    nanoseconds = rows.numel * (3 + width / 8) + result.numel / 16

    if ordered:
        band = min(_BAND_BYTES // (width * result.dtype.itemsize), height * 2048 // rows.numel) or 1
    else:  # every band reads all the rows' indices, so there are only as many as there are threads
        band = -(-height // (threads.count() if nanoseconds > 30_000 else 1))
    return bind(
        call,
        (product_kernel, *_row_layout(dense), ordered),
        [*Sizes(rows.numel, height, *dense.shape), band],
        items=-(-height // band),
        nanoseconds=nanoseconds,
        refused=_refuse,
    )


def compressed_product(call: Call, reduce: str) -> Launch:
    """From the rows' starts, columns, values and a dense matrix."""
    (result,), (starts, columns, _, dense) = call.results, call.operands
    (height, width), element = result.shape, dense.dtype.element
    vectors_at_once = 4 if reduce == "sum" else 1 if reduce.startswith("arg") else 2
    lanes = min(vectors_at_once * jit.host().lanes(element), 1 << (width - 1).bit_length())
    lines = -(-lanes * element.bytes // 64) if dense.nbytes > _CACHED_BYTES else 0
    return bind(
        call,
        (compressed_product_kernel, element, starts.dtype.element, lanes, lines, reduce),
        Sizes(columns.numel, height, *dense.shape),
        items=height,
        nanoseconds=columns.numel * (1 + width / 16) + height * (2 + width / 16),
        refused=_refuse,
    )


def sampled_product(call: Call) -> Launch:
    """From rows, columns and two matrices of one width."""
    rows, _, left, right = call.operands
    return bind(
        call,
        (sampled_product_kernel, *_row_layout(left)),
        Sizes(rows.numel, left.shape[0], *right.shape),
        items=rows.numel,
        nanoseconds=rows.numel * (3 + left.shape[1] / 8),
        refused=_refuse,
    )


def positions(call: Call, shape: Shape, refused: Callable[..., NoReturn]) -> Launch:
    """From indices, of any strides, into a shape."""
    (coords,), count = call.operands, call.results[0].numel
    kernel, sizes = (positions_kernel, len(shape)), (*coords.strides, *shape)
    return bind(call, kernel, sizes, items=count, nanoseconds=count, refused=refused)


def merge(call: Call) -> Launch:
    """From two lists of indices, whose rows are contiguous, and perhaps their entries."""
    left, right, *entries = call.operands
    kernel = merge_kernel, left.shape[0], entries[0].dtype.element if entries else None
    sizes = MergeSizes(left.shape[1], right.shape[1], left.strides[0], right.strides[0])
    return bind(call, kernel, sizes, nanoseconds=call.results[0].numel)


def runs(call: Call) -> Launch:
    """From sorted keys and the entries that they belong to."""
    count = call.operands[0].numel
    return bind(call, (runs_kernel,), (count,), nanoseconds=count)
