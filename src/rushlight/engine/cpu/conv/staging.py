"""Moves pieces of a convolution's tensors to and from a thread's scratch space."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight.core.element_types import BF16_PAIR, BOOL, F32
from rushlight.engine.cpu.conv.offsets import write_out
from rushlight.engine.cpu.conv.subroutines import subroutine
from rushlight.engine.cpu.matmul.tiles import Ahead, Matrix, Tile, counts
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import (
    Value,
    constant,
    index,
    larger,
    select,
    smaller,
    transpose,
)

AXES = 4  # batch, depth, height, width
_CHAINS = 4  # of additions that overlap
_PIECES_A_FETCH = 2
Size = Any  # an int in the planner, a Value in the kernel


def record_at(table: Pointer, cls: Any, number: Value | int = 0) -> Any:
    """One of the named tuples of sizes that fill a table."""
    fields = len(cls._fields)
    return cls(*(table[number * fields + at] for at in range(fields)))


def read_table(task: Task) -> Pointer:
    """A table that follows its own length."""
    return task.table(task.size())


def _rows(start: Pointer, down: Value) -> Matrix:
    return Matrix(start, down, index(1))


def _copy_rows(into: Matrix, source: Matrix, rows: Value, length: Value, lanes: int) -> None:
    for row in loop(rows):
        for at, count in vectors(length, lanes):
            (into.row(row) + at).store((source.row(row) + at).load(lanes, count), count)


def bias_at(bias: Pointer, first: Value, count: Value | None, lanes: int) -> Value:
    """Zeros, if the pointer is null."""
    added = Variable(constant(bias.type.widened, 0, lanes))
    with when(bias.address != 0):
        added.value = (bias + first).load(lanes, count).widen()
    return added.value


def _terms(source: Pointer, lanes: int) -> Value:
    """A vector of numbers, or of the sums of pairs."""
    words = source.load(lanes)
    if source.type is not BF16_PAIR:
        return words
    total: Value = (words << 16).bits_as(F32) + (words >> 16 << 16).bits_as(F32)
    return total


class Runs(NamedTuple):
    """Equally spaced runs of adjacent elements, in each of up to a vector of a tensor's channels.

    In the scratch space, each position in a run is a vector of the channels.
    """

    lanes: int
    own: Pointer
    staged: Pointer
    places: Pointer  # in the scratch space, of each position
    channels: Value
    channel_stride: Value
    length: Value
    runs: Value
    stride: Value  # between runs, in the tensor
    pitch: Value  # and in the scratch space

    def _squares(self) -> Iterator[tuple[list[Pointer], Iterator[Pointer], Value | None]]:
        """Each square's rows in the tensor, its columns in the scratch space, and their number."""
        lanes, last = self.lanes, self.channels - 1
        rows = [self.own + smaller(last, lane) * self.channel_stride for lane in range(lanes)]
        for run in loop(self.runs):
            start = self.staged + run * self.pitch
            for at in loop(0, self.length, lanes):
                for (count,) in counts(self.length - at, Tile(1, 1, lanes)):
                    offset, places = run * self.stride + at, self.places + at
                    columns = (start + places[lane] for lane in range(lanes))
                    yield [row + offset for row in rows], columns, count

    @subroutine
    def turn_in(self) -> None:
        """Zeros go to the places that follow a run's last, up to a whole square."""
        for rows, columns, count in self._squares():
            turned = transpose([row.load(self.lanes, count) for row in rows])
            for column, values in zip(columns, turned, strict=True):
                column.store(values)

    @subroutine
    def turn_out(self, bias: Pointer, first: Value) -> None:
        added = bias_at(bias, first, self.channels, self.lanes)
        for rows, columns, count in self._squares():
            turned = transpose([column.load(self.lanes) + added for column in columns])
            for row, values in reversed([*zip(rows, turned, strict=True)]):  # spare lanes go first
                row.store(values, count)


class Edge(NamedTuple):
    """One axis of a box. That of block `n` starts at `n * step + shift`."""

    size: Size  # of the tensor
    stride: Size
    step: Size
    shift: Size
    extent: Size
    pitch: Size  # the stride in the scratch space


class BoxSizes(NamedTuple):
    channel_stride: Size
    channel_pitch: Size
    joins_rows: Size  # whether the rows follow each other in the tensor, and make one run
    space: Size  # the elements of scratch space


class _Overlap(NamedTuple):
    """Where a box meets its image: the corner in the tensor and in the scratch space."""

    own: Pointer
    staged: Pointer
    sizes: list[Value]


class Box(NamedTuple):
    """The part of an image tensor that a block of the work touches, with zeros around the image.

    A `planar` tensor has adjacent pixels, any other adjacent channels. In the scratch space,
    channels are adjacent if they are in the tensor, or if the box is `turned`.
    """

    start: Pointer
    table: Pointer  # the edges and the sizes
    places: Pointer  # of a run
    lanes: int
    planar: bool
    turned: bool

    @staticmethod
    def of(task: Task, start: Pointer, lanes: int, planar: bool, turned: bool) -> Box:
        table = task.table(AXES * len(Edge._fields) + len(BoxSizes._fields))
        places = write_out(task) if planar and turned else table
        return Box(start, table, places, lanes, planar, turned)

    def edge(self, axis: int) -> Edge:
        edge: Edge = record_at(self.table, Edge, axis)
        return edge

    @property
    def sizes(self) -> BoxSizes:
        sizes: BoxSizes = record_at(self.table + AXES * len(Edge._fields), BoxSizes)
        return sizes

    def _overlap(self, scratch: Pointer, block: tuple[Value, ...], channel: Value) -> _Overlap:
        corner, sizes = self.start + channel * self.sizes.channel_stride, []
        for edge, number in zip(map(self.edge, range(AXES)), block, strict=True):
            origin = number * edge.step + edge.shift
            low = larger(origin, 0)
            sizes.append(smaller(origin + edge.extent, edge.size) - low)
            corner += low * edge.stride
            scratch += (low - origin) * edge.pitch
        return _Overlap(corner, scratch, sizes)

    def corner(self, block: tuple[Value, ...], channel: Value) -> Pointer:
        """In the tensor, for a box that is used where it lies."""
        return self._overlap(self.start, block, channel).own

    def _sheets(self, overlap: _Overlap, channels: Value) -> Iterator[tuple[_Overlap, Value]]:
        """Each 2-D sheet of as many channels as move together, and the first of those."""
        batch, depth, sizes = self.edge(0), self.edge(1), self.sizes
        together = channels if not self.planar else self.lanes if self.turned else 1
        for image in loop(overlap.sizes[0]):
            for first in loop(0, channels, together):
                for layer in loop(overlap.sizes[1]):
                    own = image * batch.stride + layer * depth.stride + first * sizes.channel_stride
                    staged = image * batch.pitch + layer * depth.pitch + first * sizes.channel_pitch
                    yield _Overlap(overlap.own + own, overlap.staged + staged, overlap.sizes), first

    def _runs(self, sheet: _Overlap, channels: Value) -> Runs:
        height, sizes, (rows, width) = self.edge(2), self.sizes, sheet.sizes[2:]
        joins = sizes.joins_rows != 0
        shape = select(joins, rows, 1) * width, select(joins, 1, rows)
        spacing = sizes.channel_stride, *shape, height.stride, height.pitch
        return Runs(self.lanes, sheet.own, sheet.staged, self.places, channels, *spacing)

    def _pixels(self, sheet: _Overlap) -> Iterator[tuple[Matrix, Matrix]]:
        """Each row as a matrix of pixels and channels, in the tensor and in the scratch space."""
        height, width = self.edge(2), self.edge(3)
        for row in loop(sheet.sizes[2]):
            yield (
                _rows(sheet.own + row * height.stride, width.stride),
                _rows(sheet.staged + row * height.pitch, width.pitch),
            )

    def runs(
        self, block: tuple[Value, ...], channel: Value, channels: Value
    ) -> Iterator[tuple[Pointer, Value, Value, Value]]:
        """The box in the tensor, as sets of runs: their corner, number, spacing and length."""
        overlap, sizes = self._overlap(self.start, block, channel), self.sizes
        (images, layers, rows, width), height = overlap.sizes, self.edge(2)
        joins = height.stride == width * self.edge(3).stride
        pixels = select(joins, rows, 1) * width
        for image in loop(select((rows > 0) & (width > 0), images, 0)):
            for layer in loop(layers):
                sheet = overlap.own + (image * self.edge(0).stride + layer * self.edge(1).stride)
                for row in loop(select(joins, 1, rows)):
                    corner = sheet + row * height.stride
                    if self.planar:
                        yield corner, channels, sizes.channel_stride, pixels
                    else:
                        yield corner, pixels, self.edge(3).stride, channels

    @subroutine
    def read(
        self,
        scratch: Pointer,
        block: tuple[Value, ...],
        channel: Value,
        channels: Value,
        new: Value,
    ) -> None:
        """`new`: whether the scratch space last held another block, so that the zeros are gone."""
        overlap, lanes, height = self._overlap(scratch, block, channel), self.lanes, self.edge(2)
        rows, width = overlap.sizes[2:]
        sticks_out = constant(BOOL, False)
        for axis, size in enumerate(overlap.sizes):
            sticks_out |= size < self.edge(axis).extent
        with when(new & sticks_out):
            for at in loop(0, self.sizes.space, lanes):
                (scratch + at).store(constant(scratch.type, 0, lanes))
        with when((rows > 0) & (width > 0)):
            for sheet, first in self._sheets(overlap, channels):
                if not self.planar:
                    for source, into in self._pixels(sheet):
                        _copy_rows(into, source, width, channels, lanes)
                elif self.turned:
                    self._runs(sheet, channels - first).turn_in()
                else:
                    into = _rows(sheet.staged, height.pitch)
                    source = _rows(sheet.own, height.stride)
                    _copy_rows(into, source, rows, width, lanes)

    @subroutine
    def write(
        self,
        scratch: Pointer,
        block: tuple[Value, ...],
        channel: Value,
        channels: Value,
        bias: Pointer,
    ) -> None:
        """The box must be turned. The bias, which may be null, has all of the tensor's channels."""
        lanes = self.lanes
        for sheet, first in self._sheets(self._overlap(scratch, block, channel), channels):
            if self.planar:
                self._runs(sheet, channels - first).turn_out(bias, channel + first)
                continue
            for into, source in self._pixels(sheet):
                for at, count in vectors(channels, lanes):
                    added = bias_at(bias, channel + at, channels - at, lanes)
                    for pixel in loop(sheet.sizes[3]):
                        biased = (source.row(pixel) + at).load(lanes) + added
                        (into.row(pixel) + at).store(biased, count)

    @subroutine
    def add_up(self, scratch: Pointer, into: Pointer, channels: Value, adds: Value) -> None:
        """Each channel's sum over a turned box, added to what `into` holds if `adds`."""
        lanes, pitch = self.lanes, self.edge(3).pitch
        end = self.edge(0).extent * self.edge(0).pitch
        for at in loop(0, channels, lanes):
            totals = [Variable(constant(into.type, 0, lanes)) for _ in range(_CHAINS)]
            whole = end - end % (_CHAINS * pitch)
            for start in loop(at, whole, _CHAINS * pitch):
                for turn, total in enumerate(totals):
                    total.value += _terms(scratch + (start + turn * pitch), lanes)
            for start in loop(at + whole, end, pitch):
                totals[0].value += _terms(scratch + start, lanes)
            before = (into + at).load(lanes, select(adds, channels - at, 0))
            (into + at).store(sum((each.value for each in totals), before), channels - at)


class Piece(NamedTuple):
    """Some consecutive channels of a group."""

    group: Value
    first: Value
    size: Value


class FilterSizes(NamedTuple):
    """A slab of the weight is `lines` runs of `length` elements for each column of the panel.

    Each of the two counts is a constant plus so much for each channel of the slab.
    """

    group_stride: Size
    column_stride: Size
    channel_stride: Size
    line_stride: Size
    lines: Size
    lines_a_channel: Size
    length: Size
    length_a_channel: Size
    line_pitch: Size


class Filters(NamedTuple):
    """The weight as panels: a row for each channel and tap, a column for each result channel.

    Unless they are `turned`, the columns are adjacent in the weight, and a run is one element.
    """

    start: Pointer
    table: Pointer  # the sizes, and the places of a run
    lanes: int
    turned: bool

    def _runs(self, panel: Pointer, columns: Piece, slab: Piece) -> Iterator[Runs]:
        sizes: FilterSizes = record_at(self.table, FilterSizes)
        corner = self.start + (slab.group * sizes.group_stride + slab.first * sizes.channel_stride)
        length = sizes.length + sizes.length_a_channel * slab.size
        lines = sizes.lines + sizes.lines_a_channel * slab.size
        shape = sizes.column_stride, length, lines, sizes.line_stride, sizes.line_pitch
        for at in loop(0, columns.size, self.lanes):
            own = corner + (columns.first + at) * sizes.column_stride
            places = self.table + len(sizes)
            yield Runs(self.lanes, own, panel + at, places, columns.size - at, *shape)

    def aim(self, ahead: Ahead, columns: Piece, slab: Piece) -> None:
        sizes: FilterSizes = record_at(self.table, FilterSizes)
        own = self.start + slab.group * sizes.group_stride
        corner = Matrix(own, sizes.column_stride, sizes.channel_stride).at(
            columns.first, slab.first
        )
        by_columns = corner.down > corner.along
        runs = _rows(corner.start, larger(corner.down, corner.along))
        length = select(by_columns, slab.size * corner.along, columns.size * corner.down)
        ahead.aim_at(runs, select(by_columns, columns.size, slab.size), length, _PIECES_A_FETCH)

    @subroutine
    def read(self, panel: Pointer, columns: Piece, slab: Piece) -> None:
        for runs in self._runs(panel, columns, slab):
            if self.turned:
                runs.turn_in()
                continue
            for line in loop(runs.runs):
                values = (runs.own + line * runs.stride).load(self.lanes, runs.channels)
                (runs.staged + line * runs.pitch).store(values)

    @subroutine
    def write(self, panel: Pointer, columns: Piece, slab: Piece) -> None:
        for runs in self._runs(panel, columns, slab):
            runs.turn_out(Pointer(panel.type, constant(panel.address.type, 0)), index(0))
