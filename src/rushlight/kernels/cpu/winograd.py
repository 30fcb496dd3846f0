"""Winograd's 3×3 convolution: a 4×4 tile of results from 36 products instead of 144.

Filters and tiles are treated as polynomials in two variables, and evaluated at six points along
each. Every pair of points is then one matrix product over the channels, a Phase.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from rushlight.compiler.control import loop
from rushlight.compiler.memory import Pointer
from rushlight.compiler.values import Value, fma, index, smaller
from rushlight.kernels.cpu.convolution import Block, Direct, Layout, Piece
from rushlight.kernels.cpu.matmul import Matrix
from rushlight.kernels.cpu.staging import read_table
from rushlight.kernels.cpu.task import Task

TAPS, TILE, POINTS = 3, 4, 6

# The points are 0, ±_NEAR, ±_FAR and infinity. These lose fewer digits than ±1 and ±2.
_NEAR, _FAR = 0.625, 1.5
_A, _B = _NEAR**2, _FAR**2
_SCALES = (1 / (_A * _B), *[0.5 / (_A * (_A - _B))] * 2, *[0.5 / (_B * (_B - _A))] * 2, 1.0)

Square = list[list[Value]]


def _evaluate(terms: Sequence[Value]) -> list[Value]:
    """A polynomial of three or four terms, at the points."""
    values = [terms[0]]
    for point in (_NEAR, _FAR):
        even = fma(terms[2], point**2, terms[0])
        odd = fma(terms[3], point**2, terms[1]) if len(terms) == TILE else terms[1]
        values += (fma(odd, point, even), fma(odd, -point, even))
    return [*values, terms[-1]]


def _gather(terms: int, values: Sequence[Value]) -> list[Value]:
    """The transpose of `_evaluate`."""
    zero, near, minus_near, far, minus_far, infinity = values
    even, odd = (near + minus_near, far + minus_far), (near - minus_near, far - minus_far)
    found = [zero + even[0] + even[1]]
    for power in range(1, terms):
        a, b = odd if power % 2 else even
        rest = fma(b, _FAR**power, infinity) if power == terms - 1 else b * _FAR**power
        found.append(fma(a, _NEAR**power, rest))
    return found


def _spread(d: Sequence[Value]) -> list[Value]:
    """The transpose of interpolation, but for the factors in `_SCALES`."""
    values = [fma(d[0], _A * _B, fma(d[2], -(_A + _B), d[4]))]
    for point, other in ((_NEAR, _B), (_FAR, _A)):
        even, odd = fma(d[2], -other, d[4]), fma(d[1], -other, d[3])
        values += (fma(odd, point, even), fma(odd, -point, even))
    return [*values, fma(d[1], _A * _B, fma(d[3], -(_A + _B), d[5]))]


def _transform(
    change: Callable[[Sequence[Value]], list[Value]],
    size: int,
    load: Callable[[int, int], Value],
) -> Iterator[tuple[int, int, Value]]:
    """Apply `change` down the columns of a square, then along its rows."""
    columns = [change([load(row, column) for row in range(size)]) for column in range(size)]
    for row, values in enumerate(zip(*columns, strict=True)):
        for column, value in enumerate(change(values)):
            yield row, column, value


class Winograd(Direct):
    """A "pixel" of the tables is a tile. Boxes and panels are staged a vector wide."""

    turns_source = True

    def __init__(
        self, task: Task, layout: Layout, source: Pointer, filters: Pointer, result: Pointer
    ) -> None:
        super().__init__(task, layout, source, filters, result)
        self.lanes = lanes = self.tile.lanes
        self.source_plane, self.filters_plane, self.result_plane = task.sizes(3)
        self.tap_step = task.size()  # -1 flips the filters
        self.corners = read_table(task)  # of each tile, in the source's box and in the result's
        self.source_box = task.scratch(self.type, self.source.sizes.space)
        self.result_box = task.scratch(self.type, self.result.sizes.space)
        self.taps = task.scratch(self.type, (self.sizes.slab + lanes) * (TAPS * TAPS * lanes))

    def _vectors(self, piece: Piece) -> Iterator[tuple[Value, Piece]]:
        for at in loop(0, piece.count, self.lanes):
            yield at, Piece(piece.group, piece.first + at, smaller(piece.count - at, self.lanes))

    def _points(self, start: Pointer, plane: Value) -> Matrix:
        return Matrix(start, plane * POINTS, plane)

    def _pixels(self, start: Pointer, row_pitch: Value) -> Matrix:
        return Matrix(start, row_pitch, index(self.lanes))

    def _filter(self, channel: Value) -> Matrix:
        step = self.tap_step * self.lanes
        middle = self.taps + (channel * (TAPS * TAPS) + TAPS * TAPS // 2) * self.lanes
        return Matrix(middle, step * TAPS, step).at(-1, -1)

    def _change(
        self,
        change: Callable[[Sequence[Value]], list[Value]],
        size: int,
        source: Matrix,
        into: Matrix,
    ) -> None:
        """The scales go with the filters, where they are applied least often."""

        def load(row: int, column: int) -> Value:
            value = source.at(row, column).start.load(self.lanes)
            return value * (_SCALES[row] * _SCALES[column]) if change is _to_taps else value

        for row, column, value in _transform(change, size, load):
            scaled = value * (_SCALES[row] * _SCALES[column]) if size == TAPS else value
            into.at(row, column).start.store(scaled)

    def _taps(self, part: Piece, slab: Piece) -> tuple[Matrix, Pointer, Value, Value]:
        corner = self.filters.corner(part.group, part.first, slab.first)
        return Matrix(self.taps, index(self.lanes), index(1)), corner, part.count, slab.count

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        box, pitch = self.source_box, self.source.edges[2].pitch
        for at, part in self._vectors(slab):
            channel = self.source_channel(part)
            self.source.read(box, block.numbers, channel, part.count, new & (at == 0))
            for tile in loop(block.pixels):
                pixels = self._pixels(box + self.corners[2 * tile], pitch)
                points = self._points(self.left + (self.pixels[2 * tile] + at), self.source_plane)
                self._change(_spread, POINTS, pixels, points)

    def transform_filters(self, into: Pointer, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            self.filters.read(*self._taps(part, slab))
            for channel in loop(slab.count):
                points = self._points(into + (channel * self.tile.columns + at), self.filters_plane)
                self._change(_evaluate, TAPS, self._filter(channel), points)

    def read_filters(self, panel: Piece, slab: Piece) -> Pointer:
        self.transform_filters(self.right, panel, slab)
        return self.right

    def write_filters(self, sums: Pointer, panel: Piece, slab: Piece) -> None:
        for at, part in self._vectors(panel):
            for channel in loop(slab.count):
                points = self._points(sums + (channel * self.tile.columns + at), self.filters_plane)
                self._change(_to_taps, POINTS, points, self._filter(channel))
            self.filters.write(*self._taps(part, slab))

    def _result_tiles(self, start: Pointer, block: Block) -> Iterator[tuple[Matrix, Matrix]]:
        for tile in loop(block.pixels):
            corner = self.result_box + self.corners[2 * tile + 1]
            yield (
                self._pixels(corner, self.result.edges[2].pitch),
                self._points(start + tile * self.tile.columns, self.result_plane),
            )

    def read_result(self, block: Block, panel: Piece, new: Value) -> None:
        for at, part in self._vectors(panel):
            channel = self.result_channel(part)
            self.result.read(self.result_box, block.numbers, channel, part.count, new & (at == 0))
            for pixels, points in self._result_tiles(self.right + at, block):
                self._change(_evaluate, TILE, pixels, points)

    def write_result(self, sums: Pointer, block: Block, panel: Piece, bias: Pointer) -> None:
        for at, part in self._vectors(panel):
            for pixels, points in self._result_tiles(sums + at, block):
                self._change(_to_pixels, POINTS, points, pixels)
            channel = self.result_channel(part)
            self.result.write(self.result_box, block.numbers, channel, part.count, bias + at)

    def prepared(self, start: Pointer, panel: Piece, slab: Piece) -> Pointer:
        """Where `prepare` puts the transformed filters of a panel and a slab."""
        sizes, width = self.sizes, self.tile.columns
        panels = (sizes.columns + (width - 1)) // width
        slabs = (sizes.channels + sizes.slab - 1) // sizes.slab
        number = (panel.group * slabs + slab.first // sizes.slab) * panels + panel.first // width
        return start + number * self.filters_plane * (POINTS * POINTS)


_to_taps, _to_pixels = partial(_gather, TAPS), partial(_gather, TILE)


class Prepared(Winograd):
    """Takes the filters from `prepare`, which pays where many blocks share them."""

    def read_filters(self, panel: Piece, slab: Piece) -> Pointer:
        return self.prepared(self.filters.start, panel, slab)


def prepare(task: Task, layout: Layout) -> None:
    """An item is a panel and a slab of the filters."""
    into, filters = task.pointer(layout.type), task.pointer(layout.type)
    job = Winograd(task, layout, filters, filters, into)
    items = task.grid(3)
    for item in task.items():
        group, column, channel = items.offsets(item)
        panel = Piece(group, column, smaller(job.sizes.columns - column, layout.tile.columns))
        slab = job.slab(group, channel)
        job.transform_filters(job.prepared(into, panel, slab), panel, slab)
