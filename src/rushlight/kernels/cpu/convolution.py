"""Convolution as matrix products whose left operand is read through tables of offsets.

Vectors run along the result's channels. A block of the source, with its padding, is staged once;
the tile then broadcasts from it at `pixel offset + tap offset`, so strides, dilations and ranks
differ only in their tables. The weight's gradient is the same product with the two tables swapped.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from rushlight.compiler.control import cases, loop, vectors, when
from rushlight.compiler.memory import Pointer
from rushlight.compiler.types import ADDRESS, I64, Type
from rushlight.compiler.values import Value, index, smaller
from rushlight.kernels.cpu.matmul import Matrix, Tile, sum_products
from rushlight.kernels.cpu.staging import (
    AXES,
    Box,
    Filters,
    Mover,
    Size,
    Subroutine,
    read_sizes,
    read_table,
)
from rushlight.kernels.cpu.task import Task


class Layout(NamedTuple):
    """What a kernel is specialised on."""

    type: Type
    tile: Tile
    planar_source: bool
    planar_result: bool
    turned_filters: bool


class Sizes(NamedTuple):
    channels: Size  # of the source, in a group
    columns: Size  # the result's channels, in a group
    slab: Size  # the channels that are staged together
    block_columns: Size
    left_space: Size
    right_space: Size
    sums_space: Size
    sums_pitch: Size  # from one panel's sums to the next; zero if they are done one by one
    phases: Size


class Phase(NamedTuple):
    """One of a block's products: where it starts in the staged forms of the three tensors."""

    source: Size
    filters: Size
    result: Size
    first_step: Size
    steps_a_channel: Size


class Block(NamedTuple):
    numbers: list[Value]  # along each axis
    pixels: Value


class Piece(NamedTuple):
    """Some consecutive channels of a group."""

    group: Value
    first: Value
    count: Value


def _tile_product(
    tile: Tile,
    lanes: int,
    left: Pointer,
    right: Pointer,
    rows: Pointer,
    steps: Pointer,
    count: Value,
) -> list[list[Value]]:
    starts = [left + rows[2 * row] for row in range(tile.rows)]
    factors = (
        (((start + steps[at]).load(lanes) for start in starts), right + steps[at + 1])
        for at in loop(0, 2 * count, 2)
    )
    return sum_products(tile, left.type, factors)


def indirect_product(
    tile: Tile,
    broadcasts: bool,
    left: Pointer,
    right: Pointer,
    sums: Pointer,
    _: Pointer,
    *sizes: Value,
) -> None:
    """`sums[row] (+)= left[row + step] * right[step]`, given tables of the rows and the steps.

    Half tiles finish the rows, so their table repeats its last entry a few times.
    """
    rows, steps = (Pointer(I64, address.to(ADDRESS)) for address in sizes[:2])
    row_count, step_count, adds = sizes[2:5]
    half, lanes = tile._replace(rows=tile.rows // 2), 1 if broadcasts else tile.lanes
    whole = (row_count + (half.rows - 1)) // tile.rows * tile.rows
    for part, start, stop in ((tile, index(0), whole), (half, whole, row_count)):
        for row in loop(start, stop, part.rows):
            own = rows + 2 * row
            totals = [*chain(*_tile_product(part, lanes, left, right, own, steps, step_count))]
            lines = [sums + own[2 * at + 1] for at in range(part.rows)]
            places = [line + at for line in lines for at in range(0, tile.columns, tile.lanes)]
            for adding in cases(adds != 0):
                pairs = zip(totals, places, strict=True)
                # All are loaded before any is stored, since rows may repeat.
                values = [a + place.load(tile.lanes) for a, place in pairs] if adding else totals
                for value, place in zip(values, places, strict=True):
                    place.store(value)


class Direct:
    """How the operands reach the tile, and how the sums leave it."""

    turns_source = False
    broadcasts = True

    def __init__(
        self, task: Task, layout: Layout, source: Pointer, filters: Pointer, result: Pointer
    ) -> None:
        self.type, self.tile = layout.type, layout.tile
        self.product = Subroutine(task)
        self.mover = mover = Mover(task, layout.type, layout.tile)
        self.sizes: Sizes = read_sizes(task, Sizes)
        self.source = Box(task, source, mover, layout.planar_source, self.turns_source)
        self.result = Box(task, result, mover, layout.planar_result, True)
        self.filters = Filters(task, filters, mover, layout.turned_filters)
        self.totals, self.extents = task.sizes(AXES), task.sizes(AXES)
        self.blocks = task.grid(AXES)
        # Pairs of offsets: in the source and the result, and in the source and the filters.
        self.pixels, self.steps = read_table(task), read_table(task)
        self.phase_table = read_table(task)
        self.left = task.scratch(self.type, self.sizes.left_space)
        self.right = task.scratch(self.type, self.sizes.right_space)
        self.sums = task.scratch(self.type, self.sizes.sums_space)

    def block(self, number: Value) -> Block:
        numbers, pixels = self.blocks.offsets(number), index(1)
        for at, total, extent in zip(numbers, self.totals, self.extents, strict=True):
            pixels *= smaller(total - at * extent, extent)
        return Block(numbers, pixels)

    def slab(self, group: Value, first: Value) -> Piece:
        return Piece(group, first, smaller(self.sizes.channels - first, self.sizes.slab))

    def panels(self, group: Value, start: Value) -> Iterator[tuple[Piece, Pointer, Value]]:
        """Each panel's columns, its sums, and whether it is the item's first."""
        sizes, width = self.sizes, self.tile.columns
        stop = smaller(start + sizes.block_columns, sizes.columns)
        for first in loop(start, stop, width):
            sums = self.sums + (first - start) // width * sizes.sums_pitch
            yield Piece(group, first, smaller(stop - first, width)), sums, first == start

    def phases(self) -> Iterator[Phase]:
        fields = len(Phase._fields)
        for number in loop(self.sizes.phases):
            yield Phase(*(self.phase_table[number * fields + at] for at in range(fields)))

    def source_channel(self, slab: Piece) -> Value:
        channel: Value = slab.group * self.sizes.channels + slab.first
        return channel

    def result_channel(self, panel: Piece) -> Value:
        channel: Value = panel.group * self.sizes.columns + panel.first
        return channel

    def _panel(self, start: Pointer, panel: Piece, slab: Piece) -> tuple[Matrix, Pointer]:
        corner = self.filters.corner(panel.group, panel.first, slab.first)
        return Matrix(start, index(self.tile.columns), index(1)), corner

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        self.source.read(self.left, block.numbers, self.source_channel(slab), slab.count, new)

    def read_for_panel(self, block: Block, panel: Piece, new: Value) -> None:
        """Stage what the source holds for this panel alone."""

    def read_filters(self, panel: Piece, slab: Piece) -> Pointer:
        self.filters.read(*self._panel(self.right, panel, slab), panel.count, slab.count)
        return self.right

    def write_filters(self, sums: Pointer, panel: Piece, slab: Piece) -> None:
        self.filters.write(*self._panel(sums, panel, slab), panel.count, slab.count)

    def read_result(self, block: Block, panel: Piece, new: Value) -> None:
        self.result.read(self.right, block.numbers, self.result_channel(panel), panel.count, new)

    def write_result(self, sums: Pointer, block: Block, panel: Piece, bias: Pointer) -> None:
        self.result.write(sums, block.numbers, self.result_channel(panel), panel.count, bias)

    def multiply(
        self,
        operands: tuple[Pointer, Pointer, Pointer],
        rows: tuple[Pointer, Value],
        steps: tuple[Pointer, Value],
        adds: Value,
    ) -> None:
        """See `indirect_product`. Each table comes with its length."""
        tables = [each[0].address.to(I64) for each in (rows, steps)]
        self.product((*operands, operands[2]), (*tables, rows[1], steps[1], adds.to(I64), 0))


class Depthwise(Direct):
    """Each column has a source channel of its own, so the left operand is a vector too."""

    turns_source = True
    broadcasts = False

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        pass

    def read_for_panel(self, block: Block, panel: Piece, new: Value) -> None:
        self.source.read(self.left, block.numbers, panel.first, panel.count, new)


def _read_bias(into: Pointer, bias: Pointer, first: Value, width: Value, lanes: int) -> None:
    with when(bias.address != 0):
        for at, count in vectors(width, lanes):
            (into + at).store((bias + (first + at)).load(lanes, count))


def correlate(task: Task, method: type[Direct], layout: Layout) -> None:
    """The output or the input's gradient. An item is a block of pixels and of columns."""
    result, source, filters, bias = (task.pointer(layout.type) for _ in range(4))
    job = method(task, layout, source, filters, result)
    sizes, tile, items = job.sizes, layout.tile, task.grid(3)
    own_bias = job.mover.bias
    for item in task.items():
        number, group, start = items.offsets(item)
        block = job.block(number)
        for channel in loop(0, sizes.channels, sizes.slab):
            slab = job.slab(group, channel)
            job.read_slab(block, slab, channel == 0)
            for panel, sums, is_first in job.panels(group, start):
                job.read_for_panel(block, panel, is_first)
                right = job.read_filters(panel, slab)
                for phase in job.phases():
                    operands = job.left + phase.source, right + phase.filters, sums + phase.result
                    steps = job.steps + phase.first_step, phase.steps_a_channel * slab.count
                    job.multiply(operands, (job.pixels, block.pixels), steps, channel > 0)
                with when(channel + sizes.slab >= sizes.channels):
                    _read_bias(own_bias, bias, job.result_channel(panel), panel.count, tile.lanes)
                    job.write_result(sums, block, panel, own_bias)


def weight_gradient(task: Task, method: type[Direct], layout: Layout) -> None:
    """An item is a slab and a block of columns, summed over one share of the blocks of pixels.

    Each share has a weight of its own in the result.
    """
    weights, source, gradient = (task.pointer(layout.type) for _ in range(3))
    job = method(task, layout, source, weights, gradient)
    blocks, shares, weight_size = task.sizes(3)
    items = task.grid(4)
    for item in task.items():
        share, group, start, channel = items.offsets(item)
        slab = job.slab(group, channel)
        first, stop = (blocks * each // shares for each in (share, share + 1))
        job.filters.start = weights + share * weight_size
        for number in loop(first, stop):
            block = job.block(number)
            job.read_slab(block, slab, number >= 0)
            for panel, sums, is_first in job.panels(group, start):
                job.read_for_panel(block, panel, is_first)
                job.read_result(block, panel, is_first)
                for phase in job.phases():
                    left, right = job.left + phase.source, job.right + phase.result
                    rows = job.steps + phase.first_step, phase.steps_a_channel * slab.count
                    operands = left, right, sums + phase.filters
                    job.multiply(operands, rows, (job.pixels, block.pixels), number > first)
                with when(number == stop - 1):
                    job.write_filters(sums, panel, slab)
