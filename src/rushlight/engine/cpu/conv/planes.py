"""Convolution with vectors along the rows of planar images, for groups with few result channels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rushlight.core.element_types import Type
from rushlight.engine.cpu.conv.kernels import Blocks
from rushlight.engine.cpu.conv.offsets import write_out
from rushlight.engine.cpu.conv.staging import AXES, Box, Size, read_table, record_at
from rushlight.engine.cpu.conv.subroutines import subroutine
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, fma, select, shuffle, smaller


class Patch(NamedTuple):
    """What is held in registers: `vectors` of pixels, usually one below another, in each column.

    Where `taps` is more than one, a step takes that many taps down the filter, and loads each row
    of the source once for all of them.
    """

    columns: int
    vectors: int
    lanes: int
    taps: int
    stride: int  # of the source's pixels
    scatters: bool  # whether a phase's results lie apart

    @property
    def lines(self) -> int:
        """The vectors that a step loads."""
        return (self.vectors - 1) * self.line_step + self.taps

    @property
    def line_step(self) -> int:
        return self.stride if self.taps > 1 else 1


class Spacing(NamedTuple):
    line_pitch: Size  # in the source's box
    row_pitch: Size  # there too, from one result row to the next
    tap_stride: Size  # down the filter
    filter_stride: Size  # from one column to the next
    column_stride: Size  # this and the next two are in the result
    row_stride: Size
    pixel_stride: Size
    rows_a_vector: Size  # how the vectors of a patch follow each other
    pixels_a_vector: Size
    patch_height: Size
    patch_width: Size


class Sizes(NamedTuple):
    groups: Size
    block_groups: Size
    channels: Size
    columns: Size
    filters_a_group: Size
    blocks_an_image: Size
    phases: Size
    spare: Size  # how far patches read past the box


class Phase(NamedTuple):
    layer: Size  # its first result in a block
    row: Size
    pixel: Size
    first_step: Size
    steps: Size


class Sheet(NamedTuple):
    """Some columns of one phase of a block."""

    spacing: Pointer
    source: Pointer
    filters: Pointer
    result: Pointer
    bias: Pointer
    first_column: Value
    columns: Value
    height: Value
    width: Value
    steps: Pointer  # pairs of offsets: in the source and in the filters
    step_count: Value

    def _sums(self, patch: Patch, spacing: Spacing, source: Pointer) -> list[list[Value]]:
        lanes, zero = patch.lanes, constant(source.type, 0, patch.lanes)
        sums = [[Variable(zero) for _ in range(patch.vectors)] for _ in range(patch.columns)]
        filters = [self.filters + at * spacing.filter_stride for at in self._columns(patch)]
        for step in loop(0, 2 * self.step_count, 2):
            start, first = source + self.steps[step], self.steps[step + 1]
            taps = [first + tap * spacing.tap_stride for tap in range(patch.taps)]
            weights = [[each[tap].broadcast(lanes) for tap in taps] for each in filters]
            for line in range(patch.lines):
                pixels = (start + line * spacing.line_pitch).load(lanes * patch.stride)
                pixels = shuffle(pixels, range(0, pixels.lanes, patch.stride))
                for vector in range(patch.vectors):
                    tap = line - vector * patch.line_step
                    if 0 <= tap < patch.taps:
                        for totals, own in zip(sums, weights, strict=True):
                            totals[vector].value = fma(pixels, own[tap], totals[vector].value)
        return [[total.value for total in totals] for totals in sums]

    def _columns(self, patch: Patch) -> Iterator[Value]:
        return (smaller(self.columns - 1, column) for column in range(patch.columns))

    @subroutine
    def compute(self, patch: Patch) -> None:
        spacing: Spacing = record_at(self.spacing, Spacing)
        stride = spacing.pixel_stride if patch.scatters else None
        biases = [Variable(constant(self.result.type, 0)) for _ in range(patch.columns)]
        with when(self.bias.address != 0):
            for bias, column in zip(biases, self._columns(patch), strict=True):
                bias.value = self.bias[self.first_column + column]
        results = [self.result + at * spacing.column_stride for at in self._columns(patch)]
        for top in loop(0, self.height, spacing.patch_height):
            for left in loop(0, self.width, spacing.patch_width):
                corner = self.source + (top * spacing.row_pitch + left * patch.stride)
                sums = self._sums(patch, spacing, corner)
                for vector in range(patch.vectors):
                    row = top + vector * spacing.rows_a_vector
                    pixel = left + vector * spacing.pixels_a_vector
                    offset = row * spacing.row_stride + pixel * spacing.pixel_stride
                    with when((row < self.height) & (pixel < self.width)):
                        for result, totals, bias in zip(results, sums, biases, strict=True):
                            value = totals[vector] + bias.value
                            (result + offset).store(value, self.width - pixel, stride)


def correlate(task: Task, type: Type, patch: Patch) -> None:
    """An item is some groups of a block, which lies in one 2-D sheet of periods."""
    result, source, filters, bias = (task.pointer(type) for _ in range(4))
    sizes = task.read(Sizes)
    box = Box.of(task, source, patch.lanes, True, False)
    spacing, steps, phases = read_table(task), write_out(task), read_table(task)
    limits, strides, periods = (task.sizes(AXES) for _ in range(3))  # of the result
    blocks, items = Blocks(task), task.grid(2)
    column_stride, filter_stride = (
        getattr(record_at(spacing, Spacing), name) for name in ("column_stride", "filter_stride")
    )
    staged = task.scratch(type, box.sizes.space + sizes.spare)
    framed_for = Variable(-1)  # the same block of another image has the same zeros around it
    for item in task.items():
        number, first_group = items.offsets(item)
        numbers, frame = blocks[number].numbers, number % sizes.blocks_an_image
        groups = smaller(sizes.groups - first_group, sizes.block_groups)
        channels = first_group * sizes.channels, groups * sizes.channels
        box.read(staged, numbers, *channels, frame != framed_for.value)
        framed_for.value = frame
        for at in loop(sizes.phases):
            phase: Phase = record_at(phases, Phase, at)
            corner, counts = result, []
            for axis, within in enumerate((0, *phase[:3])):
                period, extent = periods[axis], blocks.extents[axis]
                start = numbers[axis] * extent * period + within
                corner += start * strides[axis]
                counts.append(smaller((limits[axis] - start + period - 1) // period, extent))
            own_steps = steps + phase.first_step, phase.steps
            for group in loop(select(counts[1] > 0, groups, 0)):
                planes = staged + group * sizes.channels * box.sizes.channel_pitch
                own = filters + (first_group + group) * sizes.filters_a_group
                for column in loop(0, sizes.columns, patch.columns):
                    first = (first_group + group) * sizes.columns + column
                    starts = planes, own + column * filter_stride, corner + first * column_stride
                    shape = sizes.columns - column, counts[2], counts[3]
                    Sheet(spacing, *starts, bias, first, *shape, *own_steps).compute(patch)
