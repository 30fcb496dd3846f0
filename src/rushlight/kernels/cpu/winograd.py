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
from rushlight.kernels.cpu.matmul import Matrix
from rushlight.kernels.cpu.staging import Piece, Size, read_sizes, read_table
from rushlight.kernels.cpu.subroutines import subroutine
from rushlight.kernels.cpu.task import Task

Map = tuple[tuple[float, ...], ...]  # a row for each point
_IN_REGISTERS = 36  # a larger grid of points is transformed a line at a time


class Scheme(NamedTuple):
    """Along one axis: each point's weights on a tile's source pixels, on the taps, on the results."""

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


class Squares(NamedTuple):
    """Tiles or filters, whose elements are vectors of channels, and their points."""

    lanes: int
    down: Map
    along: Map
    start: Pointer
    corners: Pointer  # the offset of each square
    row_pitch: Value
    number: Value
    points: Pointer
    point_pitch: Value  # from one square's to the next
    plane: Value  # from one point to the next

    @subroutine
    def transform(self, inward: bool) -> None:
        lanes, down, along = self[:3]
        points, pixels = (len(down), len(along)), (len(down[0]), len(along[0]))
        (height, width), (new_height, _) = (pixels, points) if inward else (points, pixels)
        lines: Any = range if len(down) * len(along) <= _IN_REGISTERS else loop
        space = stack(self.start.type, new_height * width * lanes)
        between = Matrix(space, index(width * lanes), index(lanes))
        for number in loop(self.number):
            sides = (
                Matrix(self.start + self.corners[number], self.row_pitch, index(lanes)),
                Matrix(
                    self.points + number * self.point_pitch, self.plane * len(along), self.plane
                ),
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
        self.maps = Scheme(*zip(*layout.schemes, strict=True))  # each as a pair
        self.tiles: TileSizes = read_sizes(task, TileSizes)
        self.corners = Scheme(*(read_table(task) for _ in Scheme._fields))
        self.taps = [len(each[0]) for each in self.maps.filters]
        self.source_box = task.scratch(layout.type, self.source.sizes.space)
        self.result_box = task.scratch(layout.type, self.result.sizes.space)
        sheets = (self.sizes.slab + lanes) * self.tiles.layers
        self.panel = task.scratch(layout.type, sheets * (self.taps[0] * self.taps[1] * lanes))

    def _vectors(self, piece: Piece) -> Iterator[tuple[Value, Piece]]:
        for at in loop(0, piece.size, self.lanes):
            yield at, Piece(piece.group, piece.first + at, smaller(piece.size - at, self.lanes))

    def _filter_squares(self, points: Pointer, slab: Piece) -> Squares:
        own = self.panel, self.corners.filters, index(self.taps[1] * self.lanes)
        spacing = index(self.tile.columns), self.tiles.filters_plane
        number = slab.size * self.tiles.layers
        return Squares(self.lanes, *self.maps.filters, *own, number, points, *spacing)

    def _result_squares(self, points: Pointer, block: Block) -> Squares:
        own = self.result_box, self.corners.result, self.result.edge(2).pitch
        spacing = index(self.tile.columns), self.tiles.result_plane
        return Squares(self.lanes, *self.maps.result, *own, block.pixels, points, *spacing)

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        own = self.source_box, self.corners.source, self.source.edge(2).pitch
        spacing = self.tiles.source_pitch, self.tiles.source_plane
        number = larger(block.pixels, self.tiles.source_tiles)
        for at, part in self._vectors(slab):
            self.source.read(self.source_box, *self.in_source(block, part), new & (at == 0))
            squares = Squares(self.lanes, *self.maps.source, *own, number, self.left + at, *spacing)
            squares.transform(True)

    def read_filters(self, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            self.filters.read(self.panel, part, slab)
            self._filter_squares(self.right + at, slab).transform(True)

    def write_filters(self, sums: Pointer, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            self._filter_squares(sums + at, slab).transform(False)
            self.filters.write(self.panel, part, slab)

    def read_result(self, block: Block, panel: Piece, new: Value, bias: BiasGradient) -> None:
        for at, part in self._vectors(panel):
            self.stage_result(self.result_box, block, part, new & (at == 0), bias)
            self._result_squares(self.right + at, block).transform(True)

    def write_result(self, sums: Pointer, block: Block, panel: Piece, bias: Pointer) -> None:
        for at, part in self._vectors(panel):
            self._result_squares(sums + at, block).transform(False)
            self.result.write(self.result_box, *self.in_result(block, part), bias)
