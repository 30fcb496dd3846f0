"""Winograd's convolution: a 4×4 tile of a 3×3 filter's results takes 36 products instead of 144.

Linear maps take each tile of the source and each filter to the same grid of *points*. Every point
is one matrix product over the channels, a Phase, and a third map takes the sums to the results.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.control import loop
from rushlight.compiler.memory import Pointer, stack
from rushlight.compiler.values import Value, fma, index, larger, smaller
from rushlight.kernels.cpu.convolution import BiasGradient, Block, Direct, Layout
from rushlight.kernels.cpu.staging import Piece, Size, read_sizes, read_table
from rushlight.kernels.cpu.subroutines import subroutine
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.cpu.tiles import Matrix

Map = tuple[tuple[float, ...], ...]  # a row for each point
_IN_REGISTERS = 36  # a larger grid of points is transformed a line at a time


class Scheme(NamedTuple):
    """Along one axis: each point's weights on a tile's source, on the taps and on the results."""

    source: Map
    filters: Map
    result: Map


def _combine(weights: Iterable[float], values: Sequence[Value]) -> Value:
    terms = [(weight, value) for weight, value in zip(weights, values, strict=True) if weight]
    if not terms:
        return values[0].like(0)
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = total + value * weight if abs(weight) == 1 else fma(value, weight, total)
    return total


def _paired(points: Map) -> tuple[Map, list[int]]:
    """Neighbours `even + odd` and `even - odd` become `even` and `odd`, which share no terms."""
    rows, pairs = list(points), []
    for at in range(len(rows) - 1):
        both = [*zip(rows[at], rows[at + 1], strict=True)]
        mirrored = rows[at] != rows[at + 1] and all(abs(a) == abs(b) for a, b in both)
        if mirrored and at - 1 not in pairs:
            rows[at] = tuple((a + b) / 2 for a, b in both)
            rows[at + 1] = tuple((a - b) / 2 for a, b in both)
            pairs.append(at)
    return tuple(rows), pairs


def _apply(points: Map, inward: bool, values: list[Value]) -> list[Value]:
    """To the points, or from them by the transposed map."""
    rows, pairs = _paired(points)
    if inward:
        values = [_combine(row, values) for row in rows]
    for at in pairs:
        values[at : at + 2] = values[at] + values[at + 1], values[at] - values[at + 1]
    return values if inward else [_combine(each, values) for each in zip(*rows, strict=True)]


class Points(NamedTuple):
    start: Pointer
    pitch: Value  # from one square's to the next
    plane: Value  # from one point to the next


class Squares(NamedTuple):
    """Tiles or filters, whose elements are vectors of channels."""

    lanes: int
    down: Map
    along: Map
    start: Pointer
    corners: Pointer  # the offset of each square
    row_pitch: Value

    @subroutine
    def transform(self, count: Value, points: Points, inward: bool) -> None:
        """The first squares to their points, or else back from them."""
        lanes, down, along = self[:3]
        grid, pixels = (len(down), len(along)), (len(down[0]), len(along[0]))
        (height, width), (new_height, _) = (pixels, grid) if inward else (grid, pixels)
        lines: Any = range if len(down) * len(along) <= _IN_REGISTERS else loop
        space = stack(self.start.type, new_height * width * lanes)
        between = Matrix(space, index(width * lanes), index(lanes))
        for number in loop(count):
            sides = (
                Matrix(self.start + self.corners[number], self.row_pitch, index(lanes)),
                Matrix(points.start + number * points.pitch, points.plane * grid[1], points.plane),
            )
            source, into = sides if inward else reversed(sides)
            for column in lines(width):
                values = [source.at(row, column).start.load(lanes) for row in range(height)]
                for row, value in enumerate(_apply(down, inward, values)):
                    between.at(row, column).start.store(value)
            for row in lines(new_height):
                values = [between.at(row, column).start.load(lanes) for column in range(width)]
                for column, value in enumerate(_apply(along, inward, values)):
                    into.at(row, column).start.store(value)


class TileSizes(NamedTuple):
    source_plane: Size
    filters_plane: Size
    result_plane: Size
    source_pitch: Size
    source_tiles: Size  # the fewest to transform; a filter's layers reach past a block's own tiles
    layers: Size  # of a filter in 3-D, which are summed like further channels


class Winograd(Direct):
    """A "pixel" of the tables is a tile. Boxes and panels are staged a vector wide."""

    turns_source = True

    def __init__(
        self, task: Task, layout: Layout, source: Pointer, filters: Pointer, result: Pointer
    ) -> None:
        super().__init__(task, layout, source, filters, result)
        self.lanes = lanes = self.tile.lanes
        self.tiles: TileSizes = read_sizes(task, TileSizes)
        down, along = layout.schemes
        width = len(along.filters[0]) * lanes
        sheets = (self.sizes.slab + lanes) * self.tiles.layers

        def squares(which: int, space: Value, row_pitch: Value) -> Squares:
            start = task.scratch(layout.type, space)
            return Squares(lanes, down[which], along[which], start, read_table(task), row_pitch)

        self.source_tiles = squares(0, self.source.sizes.space, self.source.edge(2).pitch)
        self.taps = squares(1, sheets * (len(down.filters[0]) * width), index(width))
        self.result_tiles = squares(2, self.result.sizes.space, self.result.edge(2).pitch)

    def _vectors(self, piece: Piece) -> Iterator[tuple[Value, Piece]]:
        for at in loop(0, piece.size, self.lanes):
            yield at, Piece(piece.group, piece.first + at, smaller(piece.size - at, self.lanes))

    def _transform_filters(self, start: Pointer, slab: Piece, inward: bool) -> None:
        points = Points(start, index(self.tile.columns), self.tiles.filters_plane)
        self.taps.transform(slab.size * self.tiles.layers, points, inward)

    def _transform_result(self, start: Pointer, block: Block, inward: bool) -> None:
        points = Points(start, index(self.tile.columns), self.tiles.result_plane)
        self.result_tiles.transform(block.pixels, points, inward)

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        box, count = self.source_tiles.start, larger(block.pixels, self.tiles.source_tiles)
        for at, part in self._vectors(slab):
            self.source.read(box, *self.in_source(block, part), new & (at == 0))
            points = Points(self.left + at, self.tiles.source_pitch, self.tiles.source_plane)
            self.source_tiles.transform(count, points, True)

    def read_filters(self, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            self.filters.read(self.taps.start, part, slab)
            self._transform_filters(self.right + at, slab, True)

    def write_filters(self, sums: Pointer, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            self._transform_filters(sums + at, slab, False)
            self.filters.write(self.taps.start, part, slab)

    def read_result(self, block: Block, panel: Piece, new: Value, bias: BiasGradient) -> None:
        for at, part in self._vectors(panel):
            self.stage_result(self.result_tiles.start, block, part, new & (at == 0), bias)
            self._transform_result(self.right + at, block, True)

    def write_result(self, sums: Pointer, block: Block, panel: Piece, bias: Pointer) -> None:
        for at, part in self._vectors(panel):
            self._transform_result(sums + at, block, False)
            self.result.write(self.result_tiles.start, *self.in_result(block, part), bias)
