"""Moves pieces of a convolution's tensors to and from a thread's scratch space."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.control import loop, vectors, when
from rushlight.compiler.memory import Pointer
from rushlight.compiler.values import Value, constant, larger, smaller, transpose
from rushlight.kernels.cpu.matmul import Matrix, Tile, counts
from rushlight.kernels.cpu.task import Task

AXES = 4  # batch, depth, height, width
Place = Callable[[Value], Pointer]
Size = Any  # an int in the planner, a Value in the kernel


def read_sizes(task: Task, cls: Any) -> Any:
    return cls(*task.sizes(len(cls._fields)))


def read_table(task: Task) -> Pointer:
    """A table that follows its own length."""
    return task.table(task.size())


def _copy_rows(into: Matrix, source: Matrix, rows: Value, length: Value, lanes: int) -> None:
    for row in loop(rows):
        for at, count in vectors(length, lanes):
            (into.row(row) + at).store((source.row(row) + at).load(lanes, count), count)


def _squares(length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    for at in loop(0, length, lanes):
        for (count,) in counts(length - at, Tile(1, 1, lanes)):
            yield at, count


def _turn_in(place: Place, source: Matrix, rows: Value, length: Value, lanes: int) -> None:
    """Each column of the first rows becomes a vector. Up to `lanes` spare ones become zeros."""
    lines = [source.row(smaller(rows - 1, lane)) for lane in range(lanes)]
    for at, count in _squares(length, lanes):
        for lane, column in enumerate(transpose([(s + at).load(lanes, count) for s in lines])):
            place(at + lane).store(column)


def _turn_out(
    into: Matrix, column: Callable[[Value], Value], rows: Value, length: Value, lanes: int
) -> None:
    lines = [into.row(smaller(rows - 1, lane)) for lane in range(lanes)]
    for at, count in _squares(length, lanes):
        turned = transpose([column(at + lane) for lane in range(lanes)])
        for line, values in reversed([*zip(lines, turned, strict=True)]):  # spare lanes go first
            (line + at).store(values, count)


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
    rows_in_run: Size  # rows that follow each other in the tensor are moved as one run
    space: Size  # the elements of scratch space


class Box:
    """The part of an image tensor that a block of the work touches, with zeros around the image.

    A `planar` tensor has adjacent pixels, any other adjacent channels. In the scratch space,
    channels are adjacent if they are in the tensor, or if the box is `turned`.
    """

    def __init__(self, task: Task, start: Pointer, lanes: int, planar: bool, turned: bool) -> None:
        self.start, self.lanes, self.planar, self.turned = start, lanes, planar, turned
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

    def _runs(
        self, own: Pointer, staged: Pointer, sizes: list[Value]
    ) -> Iterator[tuple[Matrix, Pointer, Value]]:
        """Each run as a matrix, its start in the scratch space, and its number of pixels."""
        height, width = self.edges[2:]
        down = self.sizes.channel_stride if self.planar else width.stride
        for row in loop(0, sizes[2], self.sizes.rows_in_run):
            length = smaller(sizes[2] - row, self.sizes.rows_in_run) * sizes[3]
            yield Matrix(own + row * height.stride, down, down), staged + row * height.pitch, length

    def read(
        self, scratch: Pointer, block: Sequence[Value], channel: Value, channels: Value, new: Value
    ) -> None:
        """`new`: whether the scratch space last held another block, so that the zeros are gone."""
        corner, inside, sizes = self._clip(scratch, block, channel)
        lanes, (height, width) = self.lanes, self.edges[2:]
        sticks_out = constant(new.type, False)
        for edge, size in zip(self.edges, sizes, strict=True):
            sticks_out |= size < edge.extent
        with when(new & sticks_out):
            for at in loop(0, self.sizes.space, lanes):
                (scratch + at).store(constant(scratch.type, 0, lanes))
        with when(sizes[3] > 0):
            for own, staged, first in self._sheets(corner, inside, sizes, channels):
                if self.planar and not self.turned:
                    into = Matrix(staged, height.pitch, height.pitch)
                    _copy_rows(into, Matrix(own, height.stride, height.stride), *sizes[2:], lanes)
                    continue
                for run, start, length in self._runs(own, staged, sizes):
                    if self.planar:
                        _turn_in(self._placer(start), run, channels - first, length, lanes)
                    else:
                        into = Matrix(start, width.pitch, width.pitch)
                        _copy_rows(into, run, length, channels, lanes)

    def _placer(self, start: Pointer) -> Place:
        return lambda at: start + self.places[at]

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
            for run, start, length in self._runs(own, staged, sizes):
                if self.planar:
                    column = _biased(self._placer(start), (bias + first).load(lanes))
                    _turn_out(run, column, channels - first, length, lanes)
                    continue
                for pixel in loop(length):
                    line = start + pixel * self.edges[3].pitch
                    for at, count in vectors(channels, lanes):
                        biased = (line + at).load(lanes) + (bias + at).load(lanes)
                        (run.row(pixel) + at).store(biased, count)


def _biased(place: Place, bias: Value) -> Callable[[Value], Value]:
    return lambda at: place(at).load(bias.lanes) + bias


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
    pitch: Size


class Filters:
    """The weight as panels: a row for each channel and tap, a column for each result channel.

    Unless they are `turned`, the columns are adjacent in the weight, and a run is one element.
    """

    def __init__(self, task: Task, start: Pointer, lanes: int, turned: bool) -> None:
        self.start, self.lanes, self.turned = start, lanes, turned
        self.sizes: FilterSizes = read_sizes(task, FilterSizes)

    def corner(self, group: Value, column: Value, channel: Value) -> Pointer:
        sizes = self.sizes
        within = column * sizes.column_stride + channel * sizes.channel_stride
        return self.start + (group * sizes.group_stride + within)

    def _runs(
        self, panel: Matrix, corner: Pointer, width: Value, depth: Value
    ) -> Iterator[tuple[Place, Matrix, Value, Value]]:
        sizes = self.sizes
        length = sizes.length + sizes.length_a_channel * depth
        for first in loop(0, width, self.lanes):
            for line in loop(sizes.lines + sizes.lines_a_channel * depth):
                start = corner + (first * sizes.column_stride + line * sizes.line_stride)
                rows = panel.at(line * sizes.line_pitch, first)._replace(
                    down=panel.down * sizes.pitch
                )
                yield rows.row, Matrix(start, sizes.column_stride, length), width - first, length

    def read(self, panel: Matrix, corner: Pointer, width: Value, depth: Value) -> None:
        sizes = self.sizes
        if self.turned:
            for place, run, columns, length in self._runs(panel, corner, width, depth):
                _turn_in(place, run, columns, length, self.lanes)
        else:
            source = Matrix(corner, sizes.line_stride, width)
            _copy_rows(panel, source, sizes.lines_a_channel * depth, width, self.lanes)

    def write(self, panel: Matrix, corner: Pointer, width: Value, depth: Value) -> None:
        for place, run, columns, length in self._runs(panel, corner, width, depth):
            _turn_out(run, _loader(place, self.lanes), columns, length, self.lanes)


def _loader(place: Place, lanes: int) -> Callable[[Value], Value]:
    return lambda at: place(at).load(lanes)
