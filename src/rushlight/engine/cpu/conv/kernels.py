"""Convolution as matrix products whose left operand is read through tables of offsets.

Vectors run along the result's channels, its *columns*. A block of the source, with its padding, is
staged once; the tile then broadcasts from it at `pixel offset + tap offset`, so strides, dilations
and ranks differ only in their tables. The weight's gradient swaps the two tables.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from rushlight.core.element_types import BF16, BF16_PAIR, BOOL, F32, Type
from rushlight.engine.cpu.conv.offsets import write_out
from rushlight.engine.cpu.conv.staging import (
    AXES,
    Box,
    Filters,
    Piece,
    Size,
    read_table,
    record_at,
)
from rushlight.engine.cpu.conv.subroutines import subroutine
from rushlight.engine.cpu.epilogue import Finished, reporting
from rushlight.engine.cpu.matmul.tiles import Ahead, Tile, sum_products
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import cases, loop, when
from rushlight.engine.language.memory import Pointer, stack
from rushlight.engine.language.values import Value, constant, index, select, smaller

Shares = namedtuple("Shares", "blocks number weight_size bias_size")


class Layout(NamedTuple):
    """What a kernel is specialised on."""

    type: Type
    tile: Tile
    planar_source: bool
    planar_result: bool
    turned_filters: bool
    fetches: bool = False  # whether the filters are asked for before they are needed

    @property
    def summed(self) -> Type:
        return F32 if self.type is BF16_PAIR else self.type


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
    """The results of a block that share their taps: where they start, and their steps."""

    result: Size
    first_step: Size
    steps_a_channel: Size


class Pairs(NamedTuple):
    """A table of pairs of offsets: one in the left operand, one in another."""

    table: Pointer
    length: Value


class BiasGradient(NamedTuple):
    start: Pointer
    wanted: Value
    adds: Value


class Block(NamedTuple):
    numbers: tuple[Value, ...]  # along each axis
    pixels: Value


class Blocks:
    def __init__(self, task: Task) -> None:
        self.totals, self.extents = task.sizes(AXES), task.sizes(AXES)
        self.grid = task.grid(AXES)

    def __getitem__(self, number: Value) -> Block:
        numbers, pixels = self.grid.offsets(number), index(1)
        for at, total, extent in zip(numbers, self.totals, self.extents, strict=True):
            pixels *= smaller(total - at * extent, extent)
        return Block(tuple(numbers), pixels)


def _tile_product(
    tile: Tile, lanes: int, starts: list[Pointer], right: Pointer, steps: Pairs, ahead: Ahead | None
) -> list[Value]:
    pairs = (steps.table + 2 * at for at in (ahead.during if ahead else loop)(steps.length))
    factors = (
        (((start + pair[0]).load(lanes) for start in starts), right + pair[1]) for pair in pairs
    )
    return [*chain(*sum_products(tile, right.type, factors))]


@subroutine
def _multiply(
    tile: Tile,
    lanes: int,
    ahead: Ahead | None,
    operands: tuple[Pointer, ...],
    rows: Pairs,
    steps: Pairs,
    adds: Value,
    bias: Pointer | None = None,
) -> None:
    """`sums[row] (+)= left[row + step] * right[step]`, with `lanes` of the left at a time.

    Half tiles finish the rows, and spare rows repeat the last.
    """
    left, right, sums = operands
    half, columns = tile._replace(rows=tile.rows // 2), range(0, tile.columns, tile.lanes)
    whole = rows.length - rows.length % tile.rows
    for part, start, stop in ((tile, index(0), whole), (half, whole, rows.length)):
        for row in loop(start, stop, part.rows):
            numbers = [row + at for at in range(part.rows)]
            if part is half:
                numbers = [smaller(number, rows.length - 1) for number in numbers]
            own = [rows.table + 2 * number for number in numbers]
            totals = _tile_product(
                part, lanes, [left + pair[0] for pair in own], right, steps, ahead
            )
            places = [sums + (pair[1] + at) for pair in own for at in columns]
            for adding in cases(adds):
                biases = [] if adding or bias is None else [bias + at for at in columns]
                values = totals
                if before := places if adding else biases * part.rows:  # all are loaded first
                    values = [a + b.load(tile.lanes) for a, b in zip(totals, before, strict=True)]
                for value, place in zip(values, places, strict=True):
                    place.store(value)


class Direct:
    """How the operands reach the tile, and how the sums leave it."""

    turns_source = False

    def __init__(
        self, task: Task, layout: Layout, source: Pointer, filters: Pointer, result: Pointer
    ) -> None:
        self.tile, lanes = layout.tile, layout.tile.lanes
        self.sizes = task.read(Sizes)
        self.source = Box.of(task, source, lanes, layout.planar_source, self.turns_source)
        self.result = Box.of(task, result, lanes, layout.planar_result, True)
        self.filters = Filters(filters, read_table(task), lanes, layout.turned_filters)
        self.blocks = Blocks(task)
        # Pairs of offsets: in the source and the result, and in the source and the filters.
        self.pixels, self.steps = write_out(task), write_out(task)
        self.phase_table = read_table(task)
        self.left = task.scratch(layout.type, self.sizes.left_space)
        self.right = task.scratch(layout.type, self.sizes.right_space)
        self.sums = task.scratch(layout.summed, self.sizes.sums_space)
        self.ahead = Ahead.idle(4) if layout.fetches else None

    def slab(self, group: Value, first: Value) -> Piece:
        return Piece(group, first, smaller(self.sizes.channels - first, self.sizes.slab))

    def panels(self, group: Value, start: Value) -> Iterator[tuple[Piece, Pointer, Value]]:
        """Each panel's columns, its sums, and whether it is the item's first."""
        sizes, width = self.sizes, self.tile.columns
        stop = smaller(start + sizes.block_columns, sizes.columns)
        for first in loop(start, stop, width):
            sums = self.sums + (first - start) // width * sizes.sums_pitch
            yield Piece(group, first, smaller(stop - first, width)), sums, first == start

    def phases(self, slab: Piece) -> Iterator[tuple[Phase, Pairs]]:
        for number in loop(self.sizes.phases):
            phase = record_at(self.phase_table, Phase, number)
            yield phase, Pairs(self.steps + phase.first_step, phase.steps_a_channel * slab.size)

    def in_source(self, block: Block, slab: Piece) -> tuple[tuple[Value, ...], Value, Value]:
        return block.numbers, slab.group * self.sizes.channels + slab.first, slab.size

    def in_result(self, block: Block, panel: Piece) -> tuple[tuple[Value, ...], Value, Value]:
        return block.numbers, panel.group * self.sizes.columns + panel.first, panel.size

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        self.source.read(self.left, *self.in_source(block, slab), new)

    def read_for_panel(self, block: Block, panel: Piece, new: Value) -> None:
        """Stage what the source holds for this panel alone."""

    def aim_after(self, start: Value, panel: Piece, slab: Piece) -> None:
        """At the filters that the item, whose columns begin at `start`, will read next."""
        if self.ahead:
            stop = smaller(start + self.sizes.block_columns, self.sizes.columns)
            wraps = panel.first + panel.size == stop
            first = select(wraps, start, panel.first + panel.size)
            columns = Piece(panel.group, first, smaller(stop - first, self.tile.columns))
            channel = slab.first + select(wraps, slab.size, 0)
            self.filters.aim(self.ahead, columns, self.slab(slab.group, channel))

    def read_result(self, block: Block, panel: Piece, new: Value, bias: BiasGradient) -> None:
        numbers, channel, channels = self.in_result(block, panel)
        self.result.read(self.right, numbers, channel, channels, new)
        with when(bias.wanted):
            self.result.add_up(self.right, bias.start + channel, channels, bias.adds)

    def multiply(self, *arguments: Any) -> None:
        _multiply(self.tile, 1, self.ahead, *arguments)

    def add_products(
        self, sums: Pointer, block: Block, panel: Piece, slab: Piece, bias: Pointer
    ) -> None:
        """Add a slab's part of a panel of the result, and after the last slab, write that."""
        for phase, steps in self.phases(slab):
            operands = self.left, self.right, sums + phase.result
            self.multiply(operands, Pairs(self.pixels, block.pixels), steps, slab.first > 0)
        with when(slab.first + slab.size == self.sizes.channels):
            self.result.write(sums, *self.in_result(block, panel), bias)


class Depthwise(Direct):
    """Each column has a source channel of its own, so the left operand is a vector too."""

    turns_source = True

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        pass

    def read_for_panel(self, block: Block, panel: Piece, new: Value) -> None:
        self.source.read(self.left, *self.in_result(block, panel), new)

    def multiply(self, *arguments: Any) -> None:
        _multiply(self.tile, self.tile.lanes, None, *arguments)


class Unstaged(Direct):
    """For channels last: it sums in the result itself, and reads the source there if it can."""

    def __init__(self, task: Task, layout: Layout, *tensors: Pointer) -> None:
        super().__init__(task, layout, *tensors)
        self.zeros = stack(layout.type, self.tile.columns)
        self.zeros.store(constant(layout.type, 0, self.tile.columns))

    def read_slab(self, block: Block, slab: Piece, new: Value) -> None:
        staged = self.sizes.left_space > 0
        with when(staged):
            super().read_slab(block, slab, new)
        own = self.source.corner(*self.in_source(block, slab)[:2])
        self.slab_start = Pointer(own.type, select(staged, self.left.address, own.address))

    def add_products(
        self, sums: Pointer, block: Block, panel: Piece, slab: Piece, bias: Pointer
    ) -> None:
        numbers, channel, _ = self.in_result(block, panel)
        line = select(bias.address != 0, (bias + channel).address, self.zeros.address)
        operands = self.slab_start, self.right, self.result.corner(numbers, channel)
        for _, steps in self.phases(slab):
            rows = Pairs(self.pixels, block.pixels)
            self.multiply(operands, rows, steps, slab.first > 0, Pointer(bias.type, line))


@reporting
def correlate(task: Task, method: type[Direct], layout: Layout) -> None:
    """The output or the input's gradient. An item is a block of pixels and of columns."""
    stored, finished = BF16 if layout.type is BF16_PAIR else layout.type, Finished(task)
    result, source, filters, bias = map(task.pointer, (stored, layout.type, layout.type, stored))
    job = method(task, layout, source, filters, result)
    sizes, items = job.sizes, task.grid(3)
    for item in task.items():
        number, group, start = items.offsets(item)
        block = job.blocks[number]
        for channel in loop(0, sizes.channels, sizes.slab):
            slab = job.slab(group, channel)
            job.read_slab(block, slab, channel == 0)
            for panel, sums, is_first in job.panels(group, start):
                job.read_for_panel(block, panel, is_first)
                job.aim_after(start, panel, slab)
                job.filters.read(job.right, panel, slab)
                job.add_products(sums, block, panel, slab, bias)
                with when(finished.is_wanted & (slab.first + slab.size == sizes.channels)):
                    for runs in job.result.runs(*job.in_result(block, panel)):
                        finished.report(*runs)


def weight_gradient(task: Task, method: type[Direct], layout: Layout, stored: Type) -> None:
    """An item is a slab and a block of columns, summed over one share of the blocks of pixels.

    Each share has a weight of its own in the first result, and perhaps a bias in the second.
    """
    weights, biases, source, gradient = map(
        task.pointer, (stored, layout.summed, layout.type, layout.type)
    )
    job = method(task, layout, source, weights, gradient)
    shares = task.read(Shares)
    items = task.grid(4)
    for item in task.items():
        share, group, start, channel = items.offsets(item)
        slab = job.slab(group, channel)
        first, stop = (shares.blocks * each // shares.number for each in (share, share + 1))
        job.filters = job.filters._replace(start=weights + share * shares.weight_size)
        for number in loop(first, stop):
            block = job.blocks[number]
            wanted = (shares.bias_size > 0) & (channel == 0)
            bias = BiasGradient(biases + share * shares.bias_size, wanted, number > first)
            job.read_slab(block, slab, constant(BOOL, True))
            for panel, sums, is_first in job.panels(group, start):
                job.read_for_panel(block, panel, is_first)
                job.read_result(block, panel, is_first, bias)
                for _, rows in job.phases(slab):
                    operands = job.left, job.right, sums
                    job.multiply(operands, rows, Pairs(job.pixels, block.pixels), number > first)
                with when(number == stop - 1):
                    job.filters.write(sums, panel, slab)
