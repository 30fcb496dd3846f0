"""LU factors and triangular systems, of float32 or float64.

Both work on a copy whose rows are padded to whole tiles, a block of rows at a time, which leaves
most of the arithmetic to the matmul's register tile.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from rushlight.core.element_types import BOOL, I32, I64, SIGNED, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind, nothing
from rushlight.engine.cpu.matmul.tiles import Matrix, Tile, multiply
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    index,
    iota,
    larger,
    select,
    smaller,
    totals,
)
from rushlight.engine.planning.loops import Dim, dims_of, grid, merged
from rushlight.engine.runtime.program import Call

_BLOCK = 16
_HUGE = 2.0**126  # beyond this, a float32's reciprocal loses bits
_LONG_VECTOR = 48
FactorSizes = namedtuple("FactorSizes", "rows columns pitch down along")
SolveSizes = namedtuple("SolveSizes", "rows columns divides")


def tile_for(machine: Target, type: Type, columns: int) -> Tile:
    lanes = machine.lanes(type)
    return Tile(8, 1, lanes) if columns <= lanes else Tile(machine.registers // 4, 2, lanes)


def _copy_in(work: Matrix, source: Matrix, rows: Value, columns: Value, padded: Value) -> None:
    lanes = target().lanes(work.start.type)
    for adjacent in cases((source.along == 1) | (columns == 1)):
        stride = None if adjacent else source.along
        for row in loop(rows):
            for at in loop(0, padded, lanes):
                line = source.at(row, at).start.load(lanes, smaller(columns - at, lanes), stride)
                (work.row(row) + at).store(line)


def _copy_out(result: Matrix, work: Matrix, rows: Value, columns: Value) -> None:
    lanes = target().lanes(work.start.type)
    for row in loop(rows):
        for at in loop(0, columns, lanes):
            line = (work.row(row) + at).load(lanes)
            (result.row(row) + at).store(line, smaller(columns - at, lanes))


def _subtract_product(tile: Tile, work: Matrix, left: Matrix, right: Matrix, *sizes: Value) -> None:
    rows, columns, depth = sizes
    for top in loop(0, rows, tile.rows):
        for column in loop(0, columns, tile.columns):
            sums = multiply(tile, left.at(top, 0), right.at(0, column), rows - top, depth)
            for row, row_sums in enumerate(sums):
                with when(top + row < rows):
                    for vector, total in enumerate(row_sums):
                        place = work.row(top + row) + (column + vector * tile.lanes)
                        place.store(place.load(tile.lanes) - total)


def _substitute(lower: Matrix, work: Matrix, rows: Value, lanes: int, divides: Value) -> None:
    """Solve one block of a lower triangle for `lanes` columns."""
    for row in loop(rows):
        rest = Variable(work.row(row).load(lanes))
        for step in loop(row):
            factor = lower.at(row, step).start.load()
            rest.value = fma(-factor, work.row(step).load(lanes), rest.value)
        with when(divides):
            rest.value /= lower.at(row, row).start.load()
        work.row(row).store(rest.value)


class _Systems:
    """An item is some of one system's columns. The triangle is read as a lower one."""

    def __init__(self, task: Task, type: Type) -> None:
        starts = [task.pointer(type) for _ in range(3)]
        self.task = task
        self.matrices = [Matrix(start + task.size(), *task.sizes(2)) for start in starts]
        self.sizes, self.grid = task.read(SolveSizes), task.grid(4)

    def items(self) -> Iterator[tuple[list[Matrix], Value]]:
        """The solution, the triangle and the right-hand side, and the first column's number."""
        for item in self.task.items():
            *offsets, first = self.grid.offsets(item)
            yield [*map(Matrix.shifted, self.matrices, offsets)], first


def solve_kernel(task: Task, type: Type, tile: Tile) -> None:
    job, width = _Systems(task, type), index(tile.columns)
    work = Matrix(task.scratch(type, job.sizes.rows * width), width, index(1))
    for (result, lower, given), first in job.items():
        count = smaller(job.sizes.columns - first, width)
        _copy_in(work, given, job.sizes.rows, count, width)
        for top in loop(0, job.sizes.rows, _BLOCK):
            rows, block = smaller(job.sizes.rows - top, _BLOCK), work.at(top, 0)
            with when(top > 0):
                _subtract_product(tile, block, lower.at(top, 0), work, rows, width, top)
            _substitute(lower.at(top, top), block, rows, tile.columns, job.sizes.divides != 0)
        _copy_out(result, work, job.sizes.rows, count)


def solve_vector(task: Task, type: Type, by_rows: bool) -> None:
    """For one column, where the triangle's rows are contiguous, or else its columns."""
    job, lanes = _Systems(task, type), target().lanes(type)
    group = min(lanes, 8)
    for (x, lower, given), _ in job.items():
        for row in loop(job.sizes.rows):
            x.row(row).store(given.row(row).load())
        for top in loop(0, job.sizes.rows, group):
            rows, backwards = smaller(job.sizes.rows - top, group), x.down < 0
            if by_rows:
                low = select(backwards, top - 1, 0)  # the unknown at the lowest address
                lines = [lower.at(top + smaller(rows - 1, row), low).start for row in range(group)]
                sums = [Variable(constant(type, 0, lanes)) for _ in lines]
                for at, count in vectors(top, lanes):
                    known = (x.row(low) + at).load(lanes, count)
                    for line, total in zip(lines, sums, strict=True):
                        total.value = fma((line + at).load(lanes, count), known, total.value)
                dots = totals([total.value for total in sums])
                for row in loop(rows):
                    x.row(top + row).store(x.row(top + row).load() - dots[row])
            _substitute(lower.at(top, top), x.at(top, 0), rows, 1, job.sizes.divides != 0)
            if not by_rows:
                low = select(backwards, job.sizes.rows - 1, top + group)
                with when(top + group < job.sizes.rows):
                    found = [-x.row(top + row).load() for row in range(group)]
                    for at, count in vectors(job.sizes.rows - top - group, lanes):
                        rest = (x.row(low) + at).load(lanes, count)
                        for column, known in enumerate(found):
                            line = lower.at(low, top + column).start + at
                            rest = fma(line.load(lanes, count), known, rest)
                        (x.row(low) + at).store(rest, count)


def _largest(column: Pointer, pitch: Value, first: Value, rows: Value) -> Value:
    """The first row that holds the greatest magnitude. Compared as integers, NaN is the greatest."""
    bits = SIGNED[column.type.bytes]
    best, found = Variable(constant(bits, -1)), Variable(first)
    for row in loop(first, rows):
        size = column.cast(bits)[row * pitch] & int(bits.highest)
        found.value = select(size > best.value, row, found.value)
        best.value = larger(size, best.value)
    return found.value


def _eliminate(panel: Matrix, at: Value, lane: Value, rows: Value, pivot: Value) -> None:
    """Clear one column of a panel below row `at`, and leave the multipliers in its place.

    It rounds as PyTorch's LAPACK was seen to, with no fused multiply-add and mostly by reciprocals.
    In a matrix of integers, that decides ties between pivots and whether one is exactly zero.
    """
    lanes, pivots, reciprocal = iota(I32, _BLOCK), panel.row(at).load(_BLOCK), 1 / pivot
    is_extreme = (abs(reciprocal) > _HUGE) | (abs(pivot) > _HUGE)
    for divides in cases((rows <= 3) | is_extreme):
        for row in loop(at + 1, rows):
            line, entry = panel.row(row).load(_BLOCK), panel.row(row)[lane]
            factor = entry / pivot if divides else entry * reciprocal
            line = select(lanes > lane.to(I32), line - factor * pivots, line)
            panel.row(row).store(select(lanes == lane.to(I32), factor, line))


def factor_kernel(task: Task, type: Type) -> None:
    """An item is a matrix. Its status is the number of its first pivot that is zero, from 1."""
    packed, pivots, statuses, source = (task.pointer(each) for each in (type, I32, I32, type))
    sizes = task.read(FactorSizes)
    items = task.grid(1)
    steps = smaller(sizes.rows, sizes.columns)
    tile = tile_for(target(), type, 1 << 30)
    work = Matrix(task.scratch(type, sizes.rows * sizes.pitch), sizes.pitch, index(1))
    for item in task.items():
        given = Matrix(source + items.offsets(item)[0], sizes.down, sizes.along)
        _copy_in(work, given, sizes.rows, sizes.columns, sizes.pitch)
        status = Variable(0)
        for first in loop(0, steps, _BLOCK):
            last = smaller(first + _BLOCK, steps)
            for at in loop(first, last):
                other = _largest(work.start + at, sizes.pitch, at, sizes.rows)
                pivots[item * steps + at] = other + 1
                for column in loop(0, sizes.columns, _BLOCK):
                    places = work.row(at) + column, work.row(other) + column
                    lines = [place.load(_BLOCK) for place in places]
                    for place, line in zip(places, lines[::-1], strict=True):
                        place.store(line)
                pivot = work.row(at)[at]
                status.value = select((pivot == 0) & (status.value == 0), at + 1, status.value)
                divisor = select(pivot == 0, 1, pivot)
                _eliminate(work.at(0, first), at, at - first, sizes.rows, divisor)
            beyond, corner = first + _BLOCK, work.at(first, first)
            for column in loop(beyond, sizes.columns, tile.columns):
                _substitute(
                    corner, work.at(first, column), last - first, tile.columns, constant(BOOL, 0)
                )
            sides = work.at(last, first), work.at(first, beyond)
            rest = sizes.rows - last, sizes.columns - beyond, last - first
            _subtract_product(tile, work.at(last, beyond), *sides, *rest)
        statuses[item] = status.value
        result = Matrix(packed + item * sizes.rows * sizes.columns, sizes.columns, index(1))
        _copy_out(result, work, sizes.rows, sizes.columns)


def order_kernel(task: Task, inverse: bool) -> None:
    """An item is a matrix's pivots: the numbers of its rows, after those exchanges."""
    result, pivots = task.pointer(I64), task.pointer(I32)
    rows, steps = task.sizes(2)
    for item in task.items():
        numbers = result + item * rows
        for row in loop(rows):
            numbers[row] = row
        for step in loop(steps):
            at = steps - 1 - step if inverse else step
            other = pivots[item * steps + at].to(I64) - 1
            task.refuse_if((other < 0) | (other >= rows))
            numbers[at], numbers[other] = numbers[other], numbers[at]


def _stacks(*specs: Spec) -> list[Dim]:
    """The loops over the matrices of the first, to which the others broadcast."""
    leading = [each.viewed(each.shape[:-2], each.strides[:-2]) for each in specs]
    return merged(dims_of(leading[0].shape, leading))


def solve(call: Call, upper: bool, unit: bool, left: bool) -> Launch:
    """From triangles and right-hand sides to solutions: contiguous if `left`, else transposed."""
    result, a, b = *call.results, *call.operands
    if not left:
        result, a, b, upper = *map(Spec.flipped, (result, a, b)), not upper
    if not result.numel:
        return nothing(call)
    (size, columns), type = result.shape[-2:], result.dtype.element
    tile, sizes = tile_for(host(), type, columns), []
    for spec, turned in ((result, 1), (a, 2), (b, 1)):
        # An upper triangle is a lower one with the equations and the unknowns in reverse.
        steps = spec.strides[-2:]
        back = steps[: turned * upper]
        sizes += [sum(back) * (size - 1), *(-step for step in back), *steps[len(back) :]]
    across = Dim(columns, (1, 0, b.strides[-1])).blocks(tile.columns, 1)
    items = [*(dim.padded(after=1) for dim in _stacks(result, a, b)), across]
    count = math.prod(dim.size for dim in items)
    kernel: tuple[Any, ...] = (solve_kernel, type, tile)
    if columns == 1 and size >= _LONG_VECTOR and 1 in a.strides[-2:]:
        kernel = (solve_vector, type, a.strides[-1] == 1)
    return bind(
        call,
        kernel,
        [*sizes, *SolveSizes(size, columns, divides=not unit)],
        loops=items,
        nanoseconds=count * size * (12 + size * 0.1 * tile.vectors),
    )


def factor(call: Call) -> Launch:
    """From matrices to their packed factors, their pivots and a status each, all contiguous."""
    (a,) = call.operands
    rows, columns = a.shape[-2:]
    # Room for a tile to overhang, in an odd number of blocks so that a column spreads over the cache.
    pitch = 16 * (-(-columns // 16) + (columns > 16) | 1)
    return bind(
        call,
        (factor_kernel, a.dtype.element),
        [*FactorSizes(rows, columns, pitch, *a.strides[-2:]), *grid(_stacks(a))],
        items=call.results[2].numel,
        nanoseconds=a.numel * (2 + min(rows, columns) * 0.01),
    )


def order(call: Call, inverse: bool, refused: Callable[..., NoReturn]) -> Launch:
    """From contiguous pivots to the permutation that they make, or to its inverse."""
    (result,), (pivots,) = call.results, call.operands
    return bind(
        call,
        (order_kernel, inverse),
        [result.shape[-1], pivots.shape[-1]],
        items=math.prod(result.shape[:-1]),
        nanoseconds=result.numel,
        refused=refused,
    )
