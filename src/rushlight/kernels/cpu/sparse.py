"""Kernels over the entries of sparse tensors. Users can write to indices, so each is checked."""

from __future__ import annotations

from operator import add

from rushlight.compiler.control import loop, repeat, vectors, when
from rushlight.compiler.memory import Pointer, Variable, stack
from rushlight.compiler.types import BOOL, I64, U64, Type
from rushlight.compiler.values import Value, constant, fma, fold, index, larger, select, smaller
from rushlight.kernels.cpu.task import Task

_BLOCK = 2048  # entries that are sifted at a time
_AHEAD = 32  # how many entries early a row is asked for
_PREFETCHED_BYTES = 256  # of each row; the processor follows longer ones by itself


def _outside(position: Value, size: Value) -> Value:
    return position.to(U64) >= size.to(U64)


def _prefetch(row: Pointer, lines: int) -> None:
    for line in range(lines):
        (row + line * 64 // row.type.bytes).prefetch()


def lines_of(row_bytes: int) -> int:
    """How many cache lines of a row to prefetch."""
    return -(-min(row_bytes, _PREFETCHED_BYTES) // 64)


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


def product(task: Task, type: Type, lanes: int, lines: int, ordered: bool) -> None:
    """A sparse matrix times a dense one. An item is a band of the result's rows.

    Each row sums its entries in their stored order, so the bands don't affect the result.
    """
    out, rows, columns = task.pointer(type), task.pointer(I64), task.pointer(I64)
    values, dense = task.pointer(type), task.pointer(type)
    count, height, depth, width, band = task.sizes(5)
    kept = stack(I64, _BLOCK + 1)

    def accumulate(entry: Value, coming: Value, top: Value, bottom: Value) -> None:
        _prefetch(dense + columns[coming] * width, lines)
        if not ordered:
            _prefetch(out + rows[coming] * width, lines)
        row, column, value = rows[entry], columns[entry], values[entry]
        task.refuse_if(_outside(row - top, bottom - top) | _outside(column, depth))
        target, source = out + row * width, dense + column * width
        for at, part in vectors(width, lanes):
            total = fma(value, (source + at).load(lanes, part), (target + at).load(lanes, part))
            (target + at).store(total, part)

    for item in task.items():
        top = item * band
        bottom = smaller(top + band, height)
        for at, part in vectors((bottom - top) * width, lanes):
            (out + top * width + at).store(constant(type, 0, lanes), part)
        if ordered:
            start = select(top == 0, 0, _first_reaching(rows, count, top))
            stop = select(bottom == height, count, _first_reaching(rows, count, bottom))
            for entry in loop(start, stop):
                accumulate(entry, smaller(entry + _AHEAD, stop - 1), top, bottom)
            continue
        for start in loop(0, count, _BLOCK):
            # Sifting without a branch, which would be mispredicted half of the time.
            found, stray = Variable(0), Variable(constant(BOOL, 0))
            for entry in loop(start, smaller(start + _BLOCK, count)):
                row = rows[entry]
                kept[found.value] = entry
                found.value += (~_outside(row - top, bottom - top)).to(I64)
                stray.value |= _outside(row, height)
            task.refuse_if(stray.value)
            for at in loop(found.value):
                accumulate(kept[at], kept[smaller(at + _AHEAD, found.value - 1)], top, bottom)


def sampled_product(task: Task, type: Type, lanes: int, lines: int) -> None:
    """For each entry, the inner product of a row of `left` and a row of `right`."""
    out, rows, columns = task.pointer(type), task.pointer(I64), task.pointer(I64)
    left, right = task.pointer(type), task.pointer(type)
    count, height, depth, width = task.sizes(4)
    for entry in task.items():
        coming = smaller(entry + _AHEAD, count - 1)
        _prefetch(left + rows[coming] * width, lines)
        _prefetch(right + columns[coming] * width, lines)
        row, column = rows[entry], columns[entry]
        task.refuse_if(_outside(row, height) | _outside(column, depth))
        total = Variable(constant(type, 0, lanes))
        for at, part in vectors(width, lanes):
            a, b = left + row * width + at, right + column * width + at
            total.value = fma(a.load(lanes, part), b.load(lanes, part), total.value)
        out[entry] = fold(total.value, add)


def positions(task: Task, rank: int) -> None:
    """Each entry's place in row-major order."""
    out, coords = task.pointer(I64), task.pointer(I64)
    between_dims, between_entries, *sizes = task.sizes(2 + rank)
    for entry in task.items():
        place = index(0)
        for dim, size in enumerate(sizes):
            at = coords[dim * between_dims + entry * between_entries]
            task.refuse_if(_outside(at, size))
            place = place * size + at
        out[entry] = place


def merge(task: Task, rank: int, summed: Type | None) -> None:
    """Zip two lists of indices together, smaller heads first. Equal heads share a place.

    The results are the merged list, with room for both; the number of places; and where each list's
    entries went. If the entries are `summed` numbers, they follow the lists and give the last result.
    """
    merged, total = task.pointer(I64), task.pointer(I64)
    notes = [task.pointer(summed)] if summed else [task.pointer(I64), task.pointer(I64)]
    left, right = task.pointer(I64), task.pointer(I64)
    entries = [task.pointer(summed), task.pointer(summed)] if summed else []
    left_count, right_count, left_step, right_step = task.sizes(4)
    room = left_count + right_count
    i, j, place = Variable(0), Variable(0), Variable(0)
    with when((left_count > 0) & (right_count > 0)), repeat() as leave_if:
        heads = [
            (left[dim * left_step + i.value], right[dim * right_step + j.value])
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
        leave_if((i.value == left_count) | (j.value == right_count))
    for side, coords, step, start, stop in (
        (0, left, left_step, i.value, left_count),
        (1, right, right_step, j.value, right_count),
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


def runs(task: Task) -> None:
    """From sorted keys and their entries: each run's first entry, each entry's run, and how many."""
    leaders, ranks, total, keys, order = (task.pointer(I64) for _ in range(5))
    count = task.size()
    found = Variable(0)
    for at in loop(count):
        entry = order[at]
        task.refuse_if(_outside(entry, count))
        leaders[found.value] = entry
        found.value += ((at == 0) | (keys[at] != keys[larger(at - 1, 0)])).to(I64)
        ranks[at] = found.value - 1
    total[0] = found.value
