"""A Linear layer's product, computed as its transpose, so that the weight is never packed.

The tile reads the weight's rows in place, as they arrive from memory. The input is transposed
instead, a row a lane, and so are the sums as they are stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import BF16, Type
from rushlight.engine.cpu.epilogue import reporting
from rushlight.engine.cpu.matmul.blocks import Product
from rushlight.engine.cpu.matmul.factors import packed_type, rounded_sum, turned
from rushlight.engine.cpu.matmul.tiles import (
    FROM_COLUMNS,
    LINE_BYTES,
    Matrix,
    Tile,
    counts,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import cases, loop, repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, index, larger, select, smaller

GROUP = 48  # rows of the weight whose sums are stored together: whole tiles and whole vectors
_ROWS_AHEAD = 12  # of the weight, between those being read and those being fetched


class _Fetcher(NamedTuple):
    """Asks for later rows of the weight, a cache line of each for every line that a tile reads."""

    weight: Matrix
    rows: int
    is_wanted: Value

    def during(self, turns: Value) -> Iterator[Value]:
        start = self.weight.row(_ROWS_AHEAD)
        a_line = LINE_BYTES // start.type.widened.bytes
        stretch = select(self.is_wanted, index(a_line), turns)
        for first in loop(0, turns, stretch):
            with when(self.is_wanted):
                for row in range(self.rows):
                    (start + (self.weight.down * row + (first << (start.type is BF16)))).prefetch()
            yield from loop(first, smaller(first + stretch, turns))


class _Transposed(Product):
    """The input is packed a slab of the depth at a time, for the L2 cache.

    A slab is a whole number of runs, each summed on its own, so its length changes no sum.
    """

    def __init__(self, task: Task, type: Type, stored: Type, tile: Tile) -> None:
        super().__init__(task, type, stored)
        self.tile, self.pairs, lanes = tile, type is BF16, tile.lanes
        self.run_length, self.slab = task.sizes(2)
        height, width, depth = self.block
        self.pitch = (height + (2 * lanes - 1)) & -lanes
        self.lines = (smaller(self.slab, depth) >> self.pairs) + lanes  # of a panel
        self.packed = task.scratch(packed_type(type), self.lines * self.pitch)
        self.keeps = depth > self.slab  # all sums, and not only one group's
        self.sums = task.scratch(type.widened, (select(self.keeps, width, 0) + GROUP) * self.pitch)

    def panels(self, rows: Value) -> Iterator[tuple[Value, Value]]:
        """The first row and the vectors of each. One vector alone would leave the multipliers waiting."""
        _, most, lanes = self.tile
        top = Variable(0)
        with repeat() as leave_if:
            leave_if(top.value >= rows)
            rest = (rows - top.value + (lanes - 1)) // lanes
            vectors = larger(smaller(select(rest == most + 1, most - 1, rest), most), min(most, 2))
            yield top.value, vectors
            top.value += vectors * lanes

    def shapes(self, vectors: Value, tile: Tile) -> Iterator[Tile]:
        """A branch for each width of tile."""
        if tile.vectors <= 2:
            yield tile
            return
        for fits in cases(vectors == tile.vectors):
            yield from (
                [tile] if fits else self.shapes(vectors, tile._replace(vectors=tile.vectors - 1))
            )

    def pack(self, input: Matrix, rows: Value, depth: Value) -> None:
        lanes = self.tile.lanes
        for top, vectors in self.panels(rows):
            for first in loop(top, top + vectors * lanes, lanes):
                panel = self.packed + (top * self.lines + (first - top))
                source = input.at(smaller(first, rows - 1), 0).flipped()
                shape = depth, larger(rows - first, 1), vectors * lanes
                pack_panel(FROM_COLUMNS, Tile(1, 1, lanes), panel, source, *shape)

    def add_strip(
        self, sums: Matrix, weight: Matrix, count: Value, rows: Value, depth: Value, later: Value
    ) -> None:
        """Add the products of the next few of `count` rows of the weight with all of the input's."""
        for top, vectors in self.panels(rows):
            for step in loop(0, depth, self.run_length):
                turns = smaller(self.run_length, depth - step) >> self.pairs
                left = weight.at(0, step)
                fetcher = _Fetcher(left, self.tile.rows, top == 0)
                for tile in self.shapes(vectors, self.tile):
                    panel = Matrix(self.packed + top * self.lines, index(tile.columns), index(1))
                    block = multiply(
                        tile, left, panel.at(step >> self.pairs, 0), count, turns, fetcher
                    )
                    for adds in cases(later | (step > 0)):
                        for row, line in enumerate(block):
                            for vector, total in enumerate(line):
                                place = sums.row(row) + (top + vector * tile.lanes)
                                place.store(total + place.load(tile.lanes) if adds else total)

    def store(self, sums: Matrix, result: Matrix, bias: Matrix, rows: Value, width: Value) -> None:
        lanes = self.tile.lanes
        rounds = self.pairs and result.start.type is BF16
        for top in loop(0, rows, lanes):
            for first in loop(0, width, lanes):
                lines = turned([sums.at(first + at, top).start.load(lanes) for at in range(lanes)])
                for at, line in enumerate(lines):
                    sums.at(first + at, top).start.store(line)  # for a loop to go through
                for (count,) in counts(width - first, Tile(1, 1, lanes)):
                    for row in loop(smaller(rows - top, lanes)):
                        total = Variable(sums.at(first + row, top).start.load(lanes))
                        with when(self.has_bias):
                            total.value += (bias.row(top + row) + first).load(lanes, count).widen()
                        place = result.row(top + row) + first
                        place.store(rounded_sum(total.value) if rounds else total.value, count)

    def fetch(self, result: Matrix, rows: Value, strip: Value) -> None:
        """Ask for a strip's share of the memory in which its group will be stored."""
        share = rows // (GROUP // self.tile.rows) + 1
        for row in loop(strip * share, smaller((strip + 1) * share, rows)):
            for at in (*range(0, GROUP, LINE_BYTES // result.start.type.bytes), GROUP - 1):
                (result.row(row) + at).prefetch()

    def run(self) -> None:
        one = index(1)
        for (result, input, right, bias), rows, columns in self.items():
            weight = Matrix(right.start, right.along, one)
            for step in loop(0, self.depth, self.slab):
                depth = smaller(self.slab, self.depth - step)
                is_last = step + depth == self.depth
                self.pack(input.at(0, step), rows, depth)
                for first in loop(0, columns, GROUP):
                    width = smaller(columns - first, GROUP)
                    sums = Matrix(self.sums, self.pitch, one).at(select(self.keeps, first, 0), 0)
                    for at in loop(0, width, self.tile.rows):
                        with when(is_last):
                            self.fetch(result.at(0, first), rows, at // self.tile.rows)
                        strip = sums.at(at, 0), weight.at(first + at, step), width - at
                        self.add_strip(*strip, rows, depth, step > 0)
                    with when(is_last):
                        self.store(sums, result.at(0, first), bias.at(0, first), rows, width)


@reporting
def product(task: Task, type: Type, stored: Type, tile: Tile) -> None:
    """Both operands are contiguous along the depth. Those of `type` give a result that is `stored`.

    The tile is the widest that is used. Its rows are the weight's, and its columns the input's rows.
    """
    _Transposed(task, type, stored, tile).run()
