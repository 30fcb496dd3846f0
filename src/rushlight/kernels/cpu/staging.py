"""Moves pieces of a convolution's tensors to and from a thread's scratch space."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.control import call, define, finish, loop, vectors, when
from rushlight.compiler.memory import Pointer, stack
from rushlight.compiler.types import ADDRESS, I64, Type
from rushlight.compiler.values import Value, constant, index, larger, select, smaller, transpose
from rushlight.kernels.cpu.matmul import Matrix, Tile, counts
from rushlight.kernels.cpu.task import Task

AXES = 4  # batch, depth, height, width
Size = Any  # an int in the planner, a Value in the kernel


def read_sizes(task: Task, cls: Any) -> Any:
    return cls(*task.sizes(len(cls._fields)))


def read_table(task: Task) -> Pointer:
    """A table that follows its own length."""
    return task.table(task.size())


def subroutine(body: Callable[..., None], type: Type, *parameters: Any) -> None:
    """A function of four pointers and six sizes that kernels share, and call by its address.

    Compiled apart, it is compiled once, and its loops get the registers to themselves.
    """
    arguments = define(None, *[ADDRESS] * 4, *[I64] * 6)
    body(*parameters, *(Pointer(type, each) for each in arguments[:4]), *arguments[4:])
    finish()


class Subroutine:
    def __init__(self, task: Task) -> None:
        self.address = task.size().to(ADDRESS)

    def __call__(self, pointers: Sequence[Pointer], sizes: Sequence[Value | int]) -> None:
        call(self.address, None, *(each.address for each in pointers), *map(index, sizes))


def _copy_rows(into: Matrix, source: Matrix, rows: Value, length: Value, lanes: int) -> None:
    for row in loop(rows):
        for at, count in vectors(length, lanes):
            (into.row(row) + at).store((source.row(row) + at).load(lanes, count), count)


class Runs(NamedTuple):
    """Equally spaced runs of adjacent elements, in each of up to a vector of a tensor's channels."""

    channels: Value
    channel_stride: Value
    length: Value
    runs: Value
    stride: Value  # between runs, in the tensor
    pitch: Value  # and in the scratch space


def _squares(
    lanes: int, own: Pointer, staged: Pointer, places: Pointer, sizes: Runs
) -> Iterator[tuple[list[Pointer], Iterator[Pointer], Value | None]]:
    """The rows of each square in the tensor, its columns in the scratch space, and their number."""
    rows = [own + smaller(sizes.channels - 1, lane) * sizes.channel_stride for lane in range(lanes)]
    for run in loop(sizes.runs):
        start = staged + run * sizes.pitch
        for at in loop(0, sizes.length, lanes):
            for (count,) in counts(sizes.length - at, Tile(1, 1, lanes)):
                offset, table = run * sizes.stride + at, places.cast(I64) + at
                columns = (start + table[lane] for lane in range(lanes))
                yield [row + offset for row in rows], columns, count


def turn_in(
    lanes: int, own: Pointer, staged: Pointer, places: Pointer, _: Pointer, *sizes: Value
) -> None:
    """Gather each position's channels into a vector. Up to `lanes` spare places get zeros."""
    for rows, columns, count in _squares(lanes, own, staged, places, Runs(*sizes)):
        turned = transpose([row.load(lanes, count) for row in rows])
        for column, values in zip(columns, turned, strict=True):
            column.store(values)


def turn_out(
    lanes: int, own: Pointer, staged: Pointer, places: Pointer, bias: Pointer, *sizes: Value
) -> None:
    """The reverse of `turn_in`, adding a vector."""
    added = bias.load(lanes)
    for rows, columns, count in _squares(lanes, own, staged, places, Runs(*sizes)):
        turned = transpose([column.load(lanes) + added for column in columns])
        for row, values in reversed([*zip(rows, turned, strict=True)]):  # spare lanes go first
            row.store(values, count)


class Mover:
    """What boxes and filters share. `bias` holds a tile's width of zeros until it is filled."""

    def __init__(self, task: Task, type: Type, tile: Tile) -> None:
        self.lanes = tile.lanes
        self.turn_in, self.turn_out = Subroutine(task), Subroutine(task)
        self.bias = stack(type, tile.columns)
        self.bias.store(constant(type, 0, tile.columns))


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


class Box:
    """The part of an image tensor that a block of the work touches, with zeros around the image.

    A `planar` tensor has adjacent pixels, any other adjacent channels. In the scratch space,
    channels are adjacent if they are in the tensor, or if the box is `turned`.
    """

    def __init__(
        self, task: Task, start: Pointer, mover: Mover, planar: bool, turned: bool
    ) -> None:
        self.start, self.mover, self.lanes = start, mover, mover.lanes
        self.planar, self.turned = planar, turned
        self.sizes: BoxSizes = read_sizes(task, BoxSizes)
        self.edges: list[Edge] = [read_sizes(task, Edge) for _ in range(AXES)]
        self.places = read_table(task)  # in the scratch space, of each pixel of a run

    def _clip(
        self, scratch: Pointer, block: Sequence[Value], channel: Value
    ) -> tuple[Pointer, Pointer, list[Value]]:
        """Where the box meets the image: the corner in each, and the sizes."""
        corner, sizes = self.start + channel * self.sizes.channel_stride, []
        for edge, number in zip(self.edges, block, strict=True):
            origin = number * edge.step + edge.shift
            low = larger(origin, 0)
            sizes.append(smaller(origin + edge.extent, edge.size) - low)
            corner += low * edge.stride
            scratch += (low - origin) * edge.pitch
        return corner, scratch, sizes

    def _sheets(
        self, corner: Pointer, scratch: Pointer, sizes: list[Value], channels: Value
    ) -> Iterator[tuple[Pointer, Pointer, Value]]:
        """The corners of each 2-D sheet, for as many channels as move together, and the first."""
        batch, depth = self.edges[:2]
        together = channels if not self.planar else self.lanes if self.turned else 1
        for image in loop(sizes[0]):
            for first in loop(0, channels, together):
                for layer in loop(sizes[1]):
                    own = image * batch.stride + layer * depth.stride
                    staged = image * batch.pitch + layer * depth.pitch
                    own += first * self.sizes.channel_stride
                    yield corner + own, scratch + (staged + first * self.sizes.channel_pitch), first

    def _runs(self, channels: Value, sizes: list[Value]) -> Runs:
        height, joins = self.edges[2], self.sizes.joins_rows != 0
        length, runs = select(joins, sizes[2], 1) * sizes[3], select(joins, 1, sizes[2])
        return Runs(channels, self.sizes.channel_stride, length, runs, height.stride, height.pitch)

    def _rows(self, own: Pointer, staged: Pointer, rows: Value) -> Iterator[tuple[Matrix, Matrix]]:
        """Each row as a matrix of pixels and channels, in the tensor and in the scratch space."""
        height, width = self.edges[2:]
        for row in loop(rows):
            yield (
                Matrix(own + row * height.stride, width.stride, index(1)),
                Matrix(staged + row * height.pitch, width.pitch, index(1)),
            )

    def read(
        self, scratch: Pointer, block: Sequence[Value], channel: Value, channels: Value, new: Value
    ) -> None:
        """`new`: whether the scratch space last held another block, so that the zeros are gone."""
        corner, inside, sizes = self._clip(scratch, block, channel)
        lanes, height = self.lanes, self.edges[2]
        sticks_out = constant(new.type, False)
        for edge, size in zip(self.edges, sizes, strict=True):
            sticks_out |= size < edge.extent
        with when(new & sticks_out):
            for at in loop(0, self.sizes.space, lanes):
                (scratch + at).store(constant(scratch.type, 0, lanes))
        with when((sizes[2] > 0) & (sizes[3] > 0)):
            for own, staged, first in self._sheets(corner, inside, sizes, channels):
                if not self.planar:
                    for source, into in self._rows(own, staged, sizes[2]):
                        _copy_rows(into, source, sizes[3], channels, lanes)
                elif self.turned:
                    runs = self._runs(channels - first, sizes)
                    self.mover.turn_in((own, staged, self.places, own), runs)
                else:
                    source = Matrix(own, height.stride, index(1))
                    into = Matrix(staged, height.pitch, index(1))
                    _copy_rows(into, source, sizes[2], sizes[3], lanes)

    def write(
        self,
        scratch: Pointer,
        block: Sequence[Value],
        channel: Value,
        channels: Value,
        bias: Pointer,
    ) -> None:
        """The box must be turned. `bias` is readable in whole vectors."""
        corner, inside, sizes = self._clip(scratch, block, channel)
        lanes = self.lanes
        for own, staged, first in self._sheets(corner, inside, sizes, channels):
            if self.planar:
                runs = self._runs(channels - first, sizes)
                self.mover.turn_out((own, staged, self.places, bias + first), runs)
                continue
            for into, source in self._rows(own, staged, sizes[2]):
                for pixel in loop(sizes[3]):
                    for at, count in vectors(channels, lanes):
                        biased = (source.row(pixel) + at).load(lanes) + (bias + at).load(lanes)
                        (into.row(pixel) + at).store(biased, count)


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
    line_pitch: Size  # in rows of the panel


class Filters:
    """The weight as panels: a row for each channel and tap, a column for each result channel.

    Unless they are `turned`, the columns are adjacent in the weight, and a run is one element.
    """

    def __init__(self, task: Task, start: Pointer, mover: Mover, turned: bool) -> None:
        self.start, self.mover, self.turned = start, mover, turned
        self.sizes: FilterSizes = read_sizes(task, FilterSizes)
        self.places = read_table(task)  # in the panel, of each element of a run

    def corner(self, group: Value, column: Value, channel: Value) -> Pointer:
        sizes = self.sizes
        within = column * sizes.column_stride + channel * sizes.channel_stride
        return self.start + (group * sizes.group_stride + within)

    def _turn(
        self, how: Subroutine, panel: Matrix, corner: Pointer, width: Value, depth: Value
    ) -> None:
        sizes = self.sizes
        length = sizes.length + sizes.length_a_channel * depth
        lines = sizes.lines + sizes.lines_a_channel * depth
        spacing = sizes.line_stride, sizes.line_pitch * panel.down
        for first in loop(0, width, self.mover.lanes):
            own, staged = corner + first * sizes.column_stride, panel.start + first
            runs = Runs(width - first, sizes.column_stride, length, lines, *spacing)
            how((own, staged, self.places, self.mover.bias), runs)

    def read(self, panel: Matrix, corner: Pointer, width: Value, depth: Value) -> None:
        if self.turned:
            self._turn(self.mover.turn_in, panel, corner, width, depth)
        else:
            source = Matrix(corner, self.sizes.line_stride, index(1))
            _copy_rows(panel, source, self.sizes.lines_a_channel * depth, width, self.mover.lanes)

    def write(self, panel: Matrix, corner: Pointer, width: Value, depth: Value) -> None:
        self._turn(self.mover.turn_out, panel, corner, width, depth)
