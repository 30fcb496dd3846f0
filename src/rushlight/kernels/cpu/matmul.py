"""Matrix products: a register tile, the packing that feeds it, and dot products for thin shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rushlight.compiler.builder import target
from rushlight.compiler.control import cases, loop, vectors, when
from rushlight.compiler.memory import Pointer, Variable
from rushlight.compiler.target import Target
from rushlight.compiler.types import F32, Type
from rushlight.compiler.values import Value, constant, fma, select, smaller, totals, transpose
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
    zero = constant(type, 0, tile.lanes)
    sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    for scales, line in steps:
        factors = [(line + vector * tile.lanes).load(tile.lanes) for vector in range(tile.vectors)]
        for scale, row_sums in zip(scales, sums, strict=True):
            scale = scale.broadcast(tile.lanes)
            for factor, total in zip(factors, row_sums, strict=True):
                total.value = fma(scale, factor, total.value)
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
    """Copy `width` columns into rows of `tile.columns`. Up to a vector of spare rows is written."""
    lanes = tile.lanes
    if how == FROM_COLUMNS:
        for first in loop(0, tile.columns, lanes):
            for step in loop(0, depth, lanes):
                corner = right.start + step
                for (count,) in counts(depth - step, tile._replace(vectors=1)):
                    numbers = (smaller(first + lane, width - 1) for lane in range(lanes))
                    block = [(corner + each * right.along).load(lanes, count) for each in numbers]
                    for lane, line in enumerate(transpose(block)):
                        (panel + ((step + lane) * tile.columns + first)).store(line)
        return
    stride = right.along if how == FROM_ANYWHERE else None
    for limits in counts(width, tile):
        for step in loop(depth):
            for vector, count in enumerate(limits):
                line = right.at(step, vector * lanes).start.load(lanes, count, stride)
                (panel + (step * tile.columns + vector * lanes)).store(line)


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
    """An item is a block of rows and columns of one matrix of `left @ right + bias`."""

    def __init__(self, task: Task, type: Type) -> None:
        self.task = task
        starts = [task.pointer(type) for _ in range(4)]
        self.has_bias: Value = starts[3].address != 0
        self.matrices = [Matrix(start, *task.sizes(2)) for start in starts]
        self.rows, self.columns, self.depth, self.block_rows, self.block_columns = task.sizes(5)
        self.blocks = task.grid(6)

    def items(self) -> Iterator[tuple[list[Matrix], Value, Value]]:
        for item in self.task.items():
            *offsets, first_column, first_row = self.blocks.offsets(item)
            corners = zip(self.matrices, offsets, strict=True)
            yield (
                [matrix._replace(start=matrix.start + offset) for matrix, offset in corners],
                smaller(self.block_rows, self.rows - first_row),
                smaller(self.block_columns, self.columns - first_column),
            )


def tiled(task: Task, type: Type, tile: Tile, how: str, packs_left: bool) -> None:
    job = _Product(task, type)
    slab, packed_panels = task.sizes(2)  # the depth is summed a slab at a time
    panel_size = (slab + tile.lanes) * tile.columns
    panels = task.scratch(type, panel_size * packed_panels)
    strip = task.scratch(type, slab * STRIP) if packs_left else panels
    one, panel_stride = slab.like(1), slab.like(tile.columns)

    def panel_at(column: Value) -> Pointer:
        return panels if how == IN_PLACE else panels + column // tile.columns * panel_size

    for (result, left, right, bias), rows, columns in job.items():
        unpacked = columns - columns % tile.columns if how == IN_PLACE else columns.like(0)
        for step in loop(0, job.depth, slab):
            depth = smaller(slab, job.depth - step)
            for column in loop(unpacked, columns, tile.columns):
                pack_panel(
                    how, tile, panel_at(column), right.at(step, column), depth, columns - column
                )
            adds = job.has_bias | (step > 0)
            # With nothing to add, read the panel: loads from a fresh result would stall its stores.
            unused = Matrix(panels, one.like(0), one.like(0))
            addend = result.unless(step == 0, unused.unless(job.has_bias, bias))
            for top in loop(0, rows, STRIP):
                height, factor = smaller(rows - top, STRIP), left.at(top, step)
                if packs_left:
                    flipped = Matrix(factor.start, factor.along, one)
                    shape = Tile(1, STRIP // tile.lanes, tile.lanes)
                    pack_panel(FROM_ROWS, shape, strip, flipped, depth, height)
                    factor = Matrix(strip, one, one.like(STRIP))
                for row in loop(0, height, tile.rows):
                    for column in loop(0, columns, tile.columns):
                        panel = Matrix(panel_at(column), panel_stride, one)
                        if how == IN_PLACE:
                            panel = panel.unless(column < unpacked, right.at(step, column))
                        sums = multiply(tile, factor.at(row, 0), panel, height - row, depth)
                        into, before = (each.at(top + row, column) for each in (result, addend))
                        _add_to(tile, sums, into, before, height - row, columns - column, adds)


def dots(task: Task, type: Type, transposed: bool) -> None:
    """Each element as a dot product, where both operands are contiguous along the depth.

    Several columns are summed at once, or several rows if `transposed`.
    """
    job = _Product(task, type)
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
                sums = [Variable(constant(type, 0, lanes)) for _ in lines]
                for at, limit in vectors(job.depth, lanes):
                    factor = (left.row(row) + at).load(lanes, limit)
                    for line, total in zip(lines, sums, strict=True):
                        total.value = fma(factor, (line + at).load(lanes, limit), total.value)
                dot = Variable(totals([total.value for total in sums]))
                for whole in cases(count >= group):
                    limit = None if whole else count
                    with when(job.has_bias):
                        stride = bias.along if transposed else None
                        dot.value += bias.at(row, first).start.load(group, limit, stride)
                    stride = result.along if transposed else None
                    result.at(row, first).start.store(dot.value, limit, stride)
