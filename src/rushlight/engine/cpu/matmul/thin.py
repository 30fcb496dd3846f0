"""Products too thin for a tile: dot products, one row, and stacks of small matrices."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.core.element_types import BF16, BF16_PAIR, F32, Type
from rushlight.engine.cpu.epilogue import reporting
from rushlight.engine.cpu.matmul.blocks import Product, Sizes, read_matrices, work_space
from rushlight.engine.cpu.matmul.factors import Sum, across, joined
from rushlight.engine.cpu.matmul.tiles import (
    load_as,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Variable, first_lanes
from rushlight.engine.language.values import fma, index, pack, select, shuffle, smaller

DOTS = 8
_CHAINS, _STREAMS = 4, 8


def small(task: Task, type: Type, lanes: int, strided: bool) -> None:
    """Many matrices whose rows fit a vector, with no packing. An item is a run of them."""
    matrices = read_matrices(task, *[type] * 4)
    has_bias = matrices[3].start.address != 0
    sizes, (count, run) = task.read(Sizes), task.sizes(2)
    strides, runs, group = task.sizes(4), task.grid(5), 4
    width = sizes.columns if lanes > 1 else None
    for item in task.items():
        *offsets, first = runs.offsets(item)
        for number in loop(smaller(run, count - first)):
            result, left, right, bias = (
                matrix.shifted(offset + number * stride)
                for matrix, offset, stride in zip(matrices, offsets, strides, strict=True)
            )
            places = [smaller(sizes.columns - 1, lane) * right.along for lane in range(lanes)]
            for top in loop(0, sizes.rows, group):
                sums = [Sum(type, lanes) for _ in range(group)]
                numbers = [smaller(sizes.rows - 1, top + row) for row in range(group)]
                for step in loop(sizes.depth):
                    line = right.row(step)
                    factor = (
                        joined([line[at] for at in places]) if strided else line.load(lanes, width)
                    )
                    for row, total in zip(numbers, sums, strict=True):
                        total.add(left.at(row, step).start.load(), factor)
                totals = [Variable(total.value) for total in sums]
                with when(has_bias):
                    for row, found in zip(numbers, totals, strict=True):
                        found.value += bias.row(row).load(lanes, width).widen()
                for row, found in zip(numbers, totals, strict=True):
                    result.row(row).store(found.value, width)


def points(task: Task, type: Type, depth: int, columns: int) -> None:
    """Many short contiguous rows, such as coordinates, times one tiny matrix.

    An item is as many rows as a vector has lanes. Their elements are shuffled to meet the factors.
    """
    result, left, right = (task.pointer(type) for _ in range(3))
    (rows, down, along), lanes = task.sizes(3), target().lanes(type)
    places = [divmod(at, columns) for at in range(lanes * columns)]  # a row and a column each
    factors = [pack([right[k * down + j * along] for _, j in places]) for k in range(depth)]
    for item in task.items():
        top = smaller(item * lanes, rows - lanes)
        given, total = (left + top * depth).load(lanes * depth), factors[0].like(0)
        for k, factor in enumerate(factors):
            total = fma(shuffle(given, [i * depth + k for i, _ in places]), factor, total)
        # The last item overlaps the one before, and leaves the shared rows to it.
        for whole in cases(top == item * lanes):
            if whole:
                (result + top * columns).store(total)
            else:
                own = ~first_lanes((item * lanes - top) * columns, total.lanes)
                (result + top * columns).store_where(own, total)


@reporting
def scaled_rows(task: Task, type: Type, stored: Type) -> None:
    """One row times a matrix, as a sum of the matrix's rows, which are read in order."""
    job, lanes = Product(task, type, stored), target().lanes(type, F32)
    sums = work_space(task, type.widened, job.block.columns + lanes)
    for (result, left, right, bias), _, columns in job.items():
        for at in loop(0, columns, lanes):
            (sums + at).store(Sum(type, lanes).value)
        whole = job.depth & -_STREAMS
        for first, last, group in ((index(0), whole, _STREAMS), (whole, job.depth, 1)):
            for step in loop(first, last, group):
                terms = [
                    (left.at(0, step + turn).start.load(), right.row(step + turn))
                    for turn in range(group)
                ]
                for at, count in vectors(columns, lanes):
                    total = Sum(type, lanes)
                    for scale, line in terms:
                        total.add(scale, (line + at).load(lanes, count))
                    (sums + at).store((sums + at).load(lanes) + total.value)
        for at, count in vectors(columns, lanes):
            found = Variable((sums + at).load(lanes))
            with when(job.has_bias):
                found.value += (bias.start + at).load(lanes, count).widen()
            (result.start + at).store(found.value, count)


def dot(task: Task, type: Type, stored: Type) -> None:
    """A row times a column, both contiguous, in several chains of sums."""
    job, lanes = Product(task, type, stored), target().lanes(type, F32)
    for (result, left, right, bias), _, _ in job.items():
        sums = [Sum(type, lanes) for _ in range(_CHAINS)]
        whole = job.depth & -(_CHAINS * lanes)
        for first in loop(0, whole, _CHAINS * lanes):
            for turn, chain in enumerate(sums):
                chain.add(
                    *((each.start + first + turn * lanes).load(lanes) for each in (left, right))
                )
        for at, count in vectors(job.depth, lanes, whole):
            sums[0].add(*((each.start + at).load(lanes, count) for each in (left, right)))
        a, b, c, d = (chain.value for chain in sums)
        total = Variable(across(type, [(a + b) + (c + d)]))
        with when(job.has_bias):
            total.value += bias.start.load().widen()
        result.start.store(total.value)


class Dotting(NamedTuple):
    """What `dots` is specialised on."""

    transposed: bool  # whether rows and columns change places
    together: int  # rows that are summed at once
    lone: bool  # whether there is only one row
    fetches: int  # how many of the next columns each pass asks for


@reporting
def dots(task: Task, type: Type, stored: Type, dotting: Dotting) -> None:
    """Each element as a dot product, several columns at once. The depth is contiguous in both."""
    transposed, together, lone, fetches = dotting
    job = Product(task, type, stored)
    lanes = target().lanes(type, F32)
    group, pairs = min(DOTS, lanes), type is BF16 and target().multiplies_pairs
    own = BF16_PAIR if pairs else type.widened
    for matrices, rows, columns in job.items():
        result, left, right, bias = matrices
        if transposed:
            result, right, left, bias = (each.flipped() for each in matrices)
            rows, columns = columns, rows
        for first in loop(0, columns, group):
            count = columns - first
            lines = [right.at(0, first).start]
            for turn in range(1, group):  # spare lanes repeat the last column
                lines.append(lines[-1] + select(count > turn, right.along, 0))
            for top in [index(0)] if lone else loop(0, rows, together):
                numbers = [top, *(smaller(top + row, rows - 1) for row in range(1, together))]
                sums = [[Sum(own, lanes) for _ in lines] for _ in numbers]
                onward = right.at(0, first + group + top // together * fetches % group)
                later = [onward.at(0, turn).start for turn in range(fetches)]
                for at, limit in vectors(job.depth, lanes << pairs):
                    for line in later:
                        (line + at).prefetch()
                    factors = [load_as(own, left.row(row) + at, lanes, limit) for row in numbers]
                    for line, *totals in zip(lines, *sums, strict=True):
                        term = load_as(own, line + at, lanes, limit)
                        for factor, total in zip(factors, totals, strict=True):
                            total.add(factor, term)
                found = [Variable(across(type, [total.value for total in each])) for each in sums]
                for whole in cases(count >= group):
                    limit = None if whole else count
                    for row, dot in zip(numbers, found, strict=True):
                        with when(job.has_bias):
                            stride = bias.along if transposed else None
                            dot.value += (
                                bias.at(row, first).start.load(group, limit, stride).widen()
                            )
                        stride = result.along if transposed else None
                        result.at(row, first).start.store(dot.value, limit, stride)
