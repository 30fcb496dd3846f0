"""Matrix products: a register tile, the packing that feeds it, and dot products for thin shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rushlight.compiler.builder import target
from rushlight.compiler.control import cases, loop, vectors, when
from rushlight.compiler.memory import Pointer, Variable
from rushlight.compiler.target import Target
from rushlight.compiler.types import BF16_PAIR, F32, U16, U32, Type
from rushlight.compiler.values import (
    Value,
    constant,
    fma,
    pack,
    pair_products,
    select,
    smaller,
    totals,
    transpose,
)
from rushlight.kernels.cpu.task import Task

STRIP = 48  # rows of a column-major left operand that are packed together
DOTS = 8

# How the right operand reaches the tile.
IN_PLACE, FROM_ROWS, FROM_COLUMNS, FROM_ANYWHERE = "in place", "rows", "columns", "anywhere"


class Tile(NamedTuple):
    """The block of the result that is held in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def tile_for(machine: Target, type: Type, rows: int, columns: int) -> Tile:
    lanes = machine.lanes(type, F32)
    if columns <= lanes:
        return Tile(12, 1, lanes)
    if rows == 1:
        return Tile(1, 4, lanes)
    if machine.registers < 32:
        return Tile(6, 2, lanes)
    return Tile(8, 2, lanes) if columns <= 2 * lanes else Tile(6, 4, lanes)


class Matrix(NamedTuple):
    start: Pointer
    down: Value  # stride between rows
    along: Value  # stride between columns

    def at(self, row: Value | int, column: Value | int) -> Matrix:
        return self._replace(start=self.start + (self.down * row + self.along * column))

    def flipped(self) -> Matrix:
        return Matrix(self.start, self.along, self.down)

    def row(self, number: Value | int) -> Pointer:
        return self.start + self.down * number

    def unless(self, condition: Value, other: Matrix) -> Matrix:
        start = Pointer(self.start.type, select(condition, other.start.address, self.start.address))
        strides = (select(condition, *pair) for pair in zip(other[1:], self[1:], strict=True))
        return Matrix(start, *strides)


def counts(width: Value, tile: Tile) -> Iterator[Sequence[Value | None]]:
    """The `count` of each of a tile's vectors; traced once more where masks are slow."""
    partial = [width - vector * tile.lanes for vector in range(tile.vectors)]
    if target().has_masks:
        yield partial
    else:
        for whole in cases(width >= tile.columns):
            yield [None] * tile.vectors if whole else partial


def sum_products(
    tile: Tile, type: Type, steps: Iterable[tuple[Iterable[Value], Pointer]]
) -> list[list[Value]]:
    """A tile of sums. Each step of a loop gives a factor for each row, and a line of columns."""
    add, type = (pair_products, F32) if type is BF16_PAIR else (fma, type.widened)
    zero = constant(type, 0, tile.lanes)
    sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    for scales, line in steps:
        factors = [(line + vector * tile.lanes).load(tile.lanes) for vector in range(tile.vectors)]
        for scale, row_sums in zip(scales, sums, strict=True):
            scale = scale.widen().broadcast(tile.lanes)
            for factor, total in zip(factors, row_sums, strict=True):
                total.value = add(scale, factor.widen(), total.value)
    return [[total.value for total in row_sums] for row_sums in sums]


def multiply(
    tile: Tile, left: Matrix, right: Matrix, rows: Value, depth: Value
) -> list[list[Value]]:
    """A tile of `left @ right`. `right` has a whole tile's adjacent columns; spare rows repeat."""
    left_rows = [left.row(smaller(rows - 1, row)) for row in range(tile.rows)]
    steps = (
        ((row[step * left.along] for row in left_rows), right.row(step)) for step in loop(depth)
    )
    return sum_products(tile, left.start.type, steps)


def pack_panel(
    how: str, tile: Tile, panel: Pointer, right: Matrix, depth: Value, width: Value
) -> None:
    """Copy `width` columns into rows of `tile.columns`. Up to a vector of spare rows is written.

    A panel of pairs takes two rows of `right` into each of its own.
    """
    lanes, joined = tile.lanes, 1 + (panel.type is BF16_PAIR)
    if how == FROM_COLUMNS:
        for first in loop(0, tile.columns, lanes):
            for step in loop(0, depth, lanes * joined):
                corner = right.start + step
                for (count,) in counts(depth - step, tile._replace(vectors=1)):
                    numbers = (smaller(first + lane, width - 1) for lane in range(lanes))
                    columns = (corner + each * right.along for each in numbers)
                    block = [_load_as(panel.type, each, lanes, count) for each in columns]
                    for lane, line in enumerate(transpose(block)):
                        (panel + ((step // joined + lane) * tile.columns + first)).store(line)
        return
    stride = right.along if how == FROM_ANYWHERE else None
    for limits in counts(width, tile):
        for step in loop(0, depth, joined):
            for vector, count in enumerate(limits):
                line = right.at(step, vector * lanes).start.load(lanes, count, stride)
                if joined == 2:
                    count = select(step + 1 < depth, width - vector * lanes, 0)
                    below = right.at(step + 1, vector * lanes).start.load(lanes, count, stride)
                    line = line.bits_as(U16).to(U32) | below.bits_as(U16).to(U32) << 16
                (panel + (step // joined * tile.columns + vector * lanes)).store(line)


def _load_as(
    type: Type, source: Pointer, lanes: int, count: Value | None, stride: Value | None = None
) -> Value:
    if type is BF16_PAIR:
        return source.load(2 * lanes, count, stride).bits_as(type)
    return source.load(lanes, count, stride).to(type)


def _pack_strip(how: str, strip: Pointer, left: Matrix, height: Value, depth: Value) -> Matrix:
    """Copy some rows of the left operand, which may be contiguous along its rows or columns."""
    lanes, one = target().lanes(strip.type, F32), depth.like(1)
    if how == FROM_COLUMNS:
        pack_panel(FROM_ROWS, Tile(1, STRIP // lanes, lanes), strip, left.flipped(), depth, height)
        return Matrix(strip, one, one.like(STRIP))
    joined, stride = 1 + (strip.type is BF16_PAIR), left.along if how == FROM_ANYWHERE else None
    packed = Matrix(strip, (depth // joined + lanes) & -lanes, one)
    for row in loop(height):
        for at, count in vectors(depth, lanes * joined):
            line = _load_as(strip.type, left.at(row, at).start, lanes, count, stride)
            (packed.row(row) + at // joined).store(line)
    return packed


def _add_to(
    tile: Tile, sums: list[list[Value]], result: Matrix, addend: Matrix, *bounds: Value
) -> None:
    rows, width, adds = bounds
    for limits in counts(width, tile):
        for row, row_sums in enumerate(sums):
            with when(rows > row):
                for vector, (total, count) in enumerate(zip(row_sums, limits, strict=True)):
                    column = vector * tile.lanes
                    before = (addend.row(row) + column).load(tile.lanes, count)
                    (result.row(row) + column).store(select(adds, total + before, total), count)


class _Product:
    """An item is a block of rows and columns of one matrix of `left @ right + bias`.

    A deep product is cut along the depth too, into matrices that are added up afterwards.
    """

    def __init__(self, task: Task, type: Type, result: Type) -> None:
        self.task = task
        starts = [task.pointer(each) for each in (result, type, type, type)]
        self.is_biased: Value = starts[3].address != 0
        self.matrices = [Matrix(start, *task.sizes(2)) for start in starts]
        self.sizes, self.block = task.sizes(3), task.sizes(3)  # rows, columns and depth
        self.blocks = task.grid(7)

    def items(self) -> Iterator[tuple[list[Matrix], Value, Value]]:
        """Each block's matrices, height and width; it sets `depth` and `has_bias`."""
        for item in self.task.items():
            offsets = self.blocks.offsets(item)
            corners = zip(self.matrices, offsets, strict=False)
            ends = zip(self.block, self.sizes, offsets[4:], strict=True)
            rows, columns, self.depth = (smaller(most, size - first) for most, size, first in ends)
            self.has_bias = self.is_biased & (offsets[-1] == 0)
            yield [each._replace(start=each.start + at) for each, at in corners], rows, columns


def _round_rows(
    sums: Matrix, result: Matrix, bias: Matrix, has_bias: Value, rows: Value, columns: Value
) -> None:
    lanes = target().lanes(F32)
    for row in loop(rows):
        for at, count in vectors(columns, lanes):
            total = Variable((sums.row(row) + at).load(lanes))
            with when(has_bias):
                total.value += (bias.row(row) + at).load(lanes, count).widen()
            (result.row(row) + at).store(total.value, count)


def tiled(
    task: Task,
    type: Type,
    stored: Type,
    packed: Type,
    tile: Tile,
    edge: int,
    how: str,
    left_how: str,
) -> None:
    """Operands of `type` are packed as `packed`, and the result is `stored`.

    `how` and `left_how` say how they are read. If `edge` is not zero, a block's last columns
    take a tile of that many vectors where they fit one.
    """
    job = _Product(task, type, stored)
    slab, packed_panels = task.sizes(2)  # the depth is summed a slab at a time
    panel_size = (slab + tile.lanes) * tile.columns
    panels = task.scratch(type if how == IN_PLACE else packed, panel_size * packed_panels)
    if left_how != IN_PLACE:
        strip = task.scratch(packed, (slab + tile.lanes) * STRIP)
    one, panel_stride = slab.like(1), slab.like(tile.columns)
    rounds = type.kind == "h"  # so sums wait in single precision until the last slab
    if rounds:
        several, pitch = job.block[2] > slab, job.block[1] + tile.lanes
        kept_rows = select(several, job.block[0], tile.rows)
        waiting = Matrix(task.scratch(F32, kept_rows * pitch), pitch, one)

    def panel_at(column: Value) -> Pointer:
        return panels if how == IN_PLACE else panels + column // tile.columns * panel_size

    def tiles(width: Value) -> Iterator[Tile]:
        if not edge:
            return iter([tile])
        narrow = tile._replace(vectors=edge)
        return (narrow if fits else tile for fits in cases(width <= narrow.columns))

    for (result, left, right, bias), rows, columns in job.items():
        unpacked = columns - columns % tile.columns if how == IN_PLACE else columns.like(0)
        for step in loop(0, job.depth, slab):
            depth = smaller(slab, job.depth - step)
            turns = (depth + 1) >> 1 if packed is BF16_PAIR else depth
            for column in loop(unpacked, columns, tile.columns):
                pack_panel(
                    how, tile, panel_at(column), right.at(step, column), depth, columns - column
                )
            adds = step > 0 if rounds else job.has_bias | (step > 0)
            if not rounds:
                # With nothing to add, read the panel: loads from a fresh result would stall stores.
                unused = Matrix(panels, one.like(0), one.like(0))
                addend = result.unless(step == 0, unused.unless(job.has_bias, bias))
            for top in loop(0, rows, STRIP):
                height, factor = smaller(rows - top, STRIP), left.at(top, step)
                if left_how != IN_PLACE:
                    factor = _pack_strip(left_how, strip, factor, height, depth)
                for row in loop(0, height, tile.rows):
                    if rounds:
                        into = before = waiting.at(select(several, top + row, 0), 0)
                    else:
                        into, before = (each.at(top + row, 0) for each in (result, addend))
                    for column in loop(0, columns, tile.columns):
                        panel = Matrix(panel_at(column), panel_stride, one)
                        if how == IN_PLACE:
                            panel = panel.unless(column < unpacked, right.at(step, column))
                        ends = into.at(0, column), before.at(0, column)
                        for shape in tiles(columns - column):
                            sums = multiply(shape, factor.at(row, 0), panel, height - row, turns)
                            _add_to(shape, sums, *ends, height - row, columns - column, adds)
                    if rounds:
                        with when(step + depth == job.depth):
                            ends = result.at(top + row, 0), bias.at(top + row, 0)
                            done = smaller(height - row, tile.rows)
                            _round_rows(into, *ends, job.has_bias, done, columns)


def small(task: Task, type: Type, lanes: int, strided: bool) -> None:
    """Many matrices whose rows fit a vector, with no packing. An item is a run of them."""
    starts = [task.pointer(type) for _ in range(4)]
    has_bias = starts[3].address != 0
    matrices = [Matrix(start, *task.sizes(2)) for start in starts]
    rows, columns, depth, count, run = task.sizes(5)
    strides, runs, group = task.sizes(4), task.grid(5), 4
    width = columns if lanes > 1 else None
    for item in task.items():
        *offsets, first = runs.offsets(item)
        for number in loop(smaller(run, count - first)):
            result, left, right, bias = (
                matrix._replace(start=matrix.start + (offset + number * stride))
                for matrix, offset, stride in zip(matrices, offsets, strides, strict=True)
            )
            places = [smaller(columns - 1, lane) * right.along for lane in range(lanes)]
            for top in loop(0, rows, group):
                numbers = [
                    smaller(rows - 1, top + row) for row in range(group)
                ]  # spare rows repeat
                sums = [Variable(constant(type.widened, 0, lanes)) for _ in numbers]
                for step in loop(depth):
                    line = right.row(step)
                    factor = (
                        pack([line[at] for at in places]) if strided else line.load(lanes, width)
                    )
                    for row, total in zip(numbers, sums, strict=True):
                        scale = left.at(row, step).start.load().widen()
                        total.value = fma(scale, factor.widen(), total.value)
                with when(has_bias):
                    for row, total in zip(numbers, sums, strict=True):
                        total.value += bias.row(row).load(lanes, width).widen()
                for row, total in zip(numbers, sums, strict=True):
                    result.row(row).store(total.value, width)


def dots(task: Task, type: Type, stored: Type, transposed: bool) -> None:
    """Each element as a dot product, where both operands are contiguous along the depth.

    Several columns are summed at once, or several rows if `transposed`.
    """
    job = _Product(task, type, stored)
    lanes = target().lanes(type, F32)
    group = min(DOTS, lanes)
    for matrices, rows, columns in job.items():
        result, left, right, bias = matrices
        if transposed:
            result, right, left, bias = (each.flipped() for each in matrices)
            rows, columns = columns, rows
        for first in loop(0, columns, group):
            count = columns - first
            lines = [right.at(0, smaller(first + turn, columns - 1)).start for turn in range(group)]
            for row in loop(rows):
                sums = [Variable(constant(type.widened, 0, lanes)) for _ in lines]
                for at, limit in vectors(job.depth, lanes):
                    factor = (left.row(row) + at).load(lanes, limit).widen()
                    for line, total in zip(lines, sums, strict=True):
                        term = (line + at).load(lanes, limit).widen()
                        total.value = fma(factor, term, total.value)
                dot = Variable(totals([total.value for total in sums]))
                for whole in cases(count >= group):
                    limit = None if whole else count
                    with when(job.has_bias):
                        stride = bias.along if transposed else None
                        dot.value += bias.at(row, first).start.load(group, limit, stride).widen()
                    stride = result.along if transposed else None
                    result.at(row, first).start.store(dot.value, limit, stride)
