"""The general product: the right operand is packed in panels, and the rows pass over them."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import BF16, BF16_PAIR, F32, Type
from rushlight.engine.cpu.epilogue import reporting
from rushlight.engine.cpu.matmul.blocks import Product, work_space
from rushlight.engine.cpu.matmul.factors import joined, rounded_sum
from rushlight.engine.cpu.matmul.tiles import (
    FROM_ANYWHERE,
    FROM_COLUMNS,
    FROM_ROWS,
    IN_PLACE,
    LINE_BYTES,
    Ahead,
    Matrix,
    Tile,
    counts,
    load_as,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, index, select, smaller

_COLUMNS_AT_ONCE = 16
Slabs = namedtuple("Slabs", "depth span share")


def _pack_rows(how: str, space: Pointer, left: Matrix, rows: Value, depth: Value) -> Matrix:
    """Convert a block of the left operand, with at most a vector of spare columns."""
    lanes = target().lanes(space.type, F32)
    terms, stride = 1 + (space.type is BF16_PAIR), left.along if how == FROM_ANYWHERE else None
    packed = Matrix(space, (depth // terms + lanes) & -lanes, index(1))
    for row in loop(rows):
        for at, count in vectors(depth, lanes * terms):
            line = load_as(space.type, left.at(row, at).start, lanes, count, stride)
            (packed.row(row) + at // terms).store(line)
    return packed


def _band(tile: Tile) -> Tile:
    """As many vectors as hold whole strips of a tile's rows."""
    return Tile(1, max(tile.rows // math.gcd(tile.rows, tile.lanes), 2), tile.lanes)


class _Bands:
    """A copy of a block with adjacent rows, in bands of a few strips that each lie in one run.

    Read in place, its columns would often lie a power of two apart, and share a few cache sets.
    """

    def __init__(self, tile: Tile, space: Pointer, left: Matrix, rows: Value, depth: Value) -> None:
        terms = 1 + (space.type is BF16_PAIR)
        self._shape = shape = _band(tile)
        self._space, self._lines = space, (depth // terms + 1) | 1
        for step in loop(0, depth, _COLUMNS_AT_ONCE):
            for top in loop(0, rows, shape.columns):
                place = space + (top * self._lines + step // terms * shape.columns)
                sizes = smaller(depth - step, _COLUMNS_AT_ONCE), rows - top
                pack_panel(FROM_ROWS, shape, place, left.at(top, step).flipped(), *sizes)

    def at(self, row: Value, column: int) -> Matrix:
        """The strip that begins there."""
        height = self._shape.columns
        start = self._space + (row // height * height * self._lines + row % height)
        return Matrix(start, index(1), index(height)).at(0, column)


class _Sums:
    """A finished tile, of which so many rows and columns are wanted."""

    def __init__(self, tile: Tile, sums: list[list[Value]], rows: Value, width: Value) -> None:
        self._tile, self._rows, self._width = tile, rows, width
        self._sums = [[*map(Variable, row)] for row in sums]

    def _places(self, matrix: Matrix) -> Iterator[tuple[Variable, Pointer, Value | None]]:
        for limits in counts(self._width, self._tile):
            for row, sums in enumerate(self._sums):
                with when(self._rows > row):
                    for vector, (total, count) in enumerate(zip(sums, limits, strict=True)):
                        yield total, matrix.row(row) + vector * self._tile.lanes, count

    def add_if(self, condition: Value, addend: Matrix, by_rows: bool = False) -> None:
        lanes = self._tile.lanes
        with when(condition):
            if not by_rows:
                for total, place, count in self._places(addend):
                    total.value += place.load(lanes, count).widen()
            else:
                for row, sums in enumerate(self._sums):
                    number = addend.row(smaller(self._rows - 1, row)).load().widen()
                    line = joined([number] * lanes)
                    for total in sums:
                        total.value += line

    def store(self, result: Matrix, of_pairs: bool = False) -> None:
        rounds = of_pairs and result.start.type is BF16
        for total, place, count in self._places(result):
            place.store(rounded_sum(total.value) if rounds else total.value, count)


class Tiling(NamedTuple):
    """What `tiled` is specialised on. `how` and `left_how` say how the operands are read."""

    packed: Type
    tile: Tile
    edge: int  # if not zero, a block's last columns take a tile of so many vectors where they fit
    how: str
    left_how: str
    fetches: bool  # whether tiles ask for the memory that will be needed next
    row_bias: bool  # whether the bias is one number for each row


class _Tiled(Product):
    """The depth is summed a slab at a time.

    Within a slab, all rows pass over a span of columns, whose panels stay in the L1 cache.
    """

    def __init__(self, task: Task, type: Type, stored: Type, tiling: Tiling) -> None:
        super().__init__(task, type, stored)
        self.tiling, (packed, tile) = tiling, tiling[:2]
        self.pairs = packed is BF16_PAIR
        self.slabs = task.read(Slabs)
        height, width, depth = self.block
        self.lines = (self.slabs.depth >> self.pairs) + tile.lanes  # of a panel
        if tiling.how == IN_PLACE:  # only an incomplete panel is packed
            self.panels = work_space(task, type, self.lines * tile.columns)
        else:
            self.panels = work_space(task, packed, self.lines * self.slabs.span)
        if tiling.left_how != IN_PLACE:
            size = (self.lines + tile.lanes) * (height + _band(tile).columns)
            self.converted = work_space(task, packed, size)
        self.waiting = None  # 16-bit sums wait in single precision until the last slab
        if type.kind == "h":
            space = task.scratch(F32, select(depth > self.slabs.depth, height * width, 0))
            self.waiting = Matrix(space, width, index(1))
        self.ahead = (
            Ahead.idle(-(-tile.columns * type.bytes // LINE_BYTES)) if tiling.fetches else None
        )

    def run(self) -> None:
        how = self.tiling.left_how
        for matrices, rows, columns in self.items():
            self.result, left, self.right, self.bias = matrices
            self.rows, self.columns = rows, columns
            for step in loop(0, self.depth, self.slabs.depth):
                self.step, self.length = step, smaller(self.slabs.depth, self.depth - step)
                block = left.at(0, self.step), self.rows, self.length
                factor: Matrix | _Bands = block[0]
                if how == FROM_COLUMNS:
                    factor = _Bands(self.tiling.tile, self.converted, *block)
                elif how != IN_PLACE:
                    factor = _pack_rows(how, self.converted, *block)
                for first in loop(0, self.columns, self.slabs.span):
                    self.add_span(factor, first, smaller(first + self.slabs.span, self.columns))

    def add_span(self, left: Matrix | _Bands, first: Value, last: Value) -> None:
        tile, how, right = self.tiling.tile, self.tiling.how, self.right.at(self.step, 0)
        unpacked = last - last % tile.columns if how == IN_PLACE else first

        def panel(column: Value) -> Pointer:
            return self.panels + (column - unpacked) * self.lines

        for column in loop(unpacked, last, tile.columns):
            pack_panel(how, tile, panel(column), right.at(0, column), self.length, last - column)
        if self.ahead:
            wraps = last == self.columns
            step, column = self.step + select(wraps, self.slabs.depth, 0), select(wraps, 0, last)
            depth = smaller(self.depth - step, self.slabs.depth)
            width = smaller(self.columns - column, self.slabs.span)
            self.ahead.aim_at(self.right.at(step, column), depth, width, self.slabs.share)
        for row in loop(0, self.rows, tile.rows):
            for column in loop(first, last, tile.columns):
                lines = Matrix(panel(column), index(tile.columns), index(1))
                if how == IN_PLACE:
                    lines = lines.unless(column < unpacked, right.at(0, column))
                self.add_tile(left.at(row, 0), lines, row, column)

    def shapes(self, width: Value) -> Iterator[Tile]:
        tile = self.tiling.tile
        if not self.tiling.edge:
            return iter([tile])
        narrow = tile._replace(vectors=self.tiling.edge)
        return (narrow if fits else tile for fits in cases(width <= narrow.columns))

    def add_tile(self, left: Matrix, right: Matrix, row: Value, column: Value) -> None:
        into, bias = self.result.at(row, column), self.bias.at(row, column)
        rows, width = smaller(self.rows - row, self.tiling.tile.rows), self.columns - column
        later, row_bias = self.step > 0, self.tiling.row_bias
        if self.ahead:
            for down in loop(rows):
                for at in range(0, self.tiling.tile.columns, LINE_BYTES // into.start.type.bytes):
                    (into.row(down) + at).prefetch()
        turns = (self.length + 1) >> 1 if self.pairs else self.length
        # A copy has room for a whole strip, and constant offsets are cheaper than repeated rows.
        held = index(self.tiling.tile.rows) if self.tiling.left_how == FROM_COLUMNS else rows
        for shape in self.shapes(width):
            sums = _Sums(shape, multiply(shape, left, right, held, turns, self.ahead), rows, width)
            if self.waiting is None:
                if row_bias:
                    sums.add_if(self.has_bias & ~later, bias, True)
                    sums.add_if(later, into)
                else:
                    sums.add_if(self.has_bias | later, bias.unless(later, into))
                sums.store(into)
                continue
            sums.add_if(later, self.waiting.at(row, column))
            for is_last in cases(self.step + self.length == self.depth):
                if is_last:
                    sums.add_if(self.has_bias, bias, row_bias)
                sums.store(into if is_last else self.waiting.at(row, column), self.pairs)


@reporting
def tiled(task: Task, type: Type, stored: Type, tiling: Tiling) -> None:
    """Operands of `type` give a result that is `stored`."""
    _Tiled(task, type, stored, tiling).run()
