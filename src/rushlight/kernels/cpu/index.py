"""Moves elements between `values`, which strides walk, and a `table`, where indices choose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop, vectors
from rushlight.compiler.memory import Pointer, Variable, stack
from rushlight.compiler.types import BOOL, I64, U64, Type
from rushlight.compiler.values import Value, constant, index, iota, select, smaller
from rushlight.kernels.cpu.map import CONSTANT, CONTIGUOUS
from rushlight.kernels.cpu.task import Task

Combine = Callable[[Value, Value], Value]
Move = Callable[[Pointer, Pointer, int, Value | None], None]  # values, table, lanes, count

_OWNED_RUN_BITS = 4  # neighbouring rows have one owner, so that threads share few cache lines
_BATCH, _UNROLL = 256, 8
ONE_LOOKUP = "one lookup"  # a step: strided, and the indices stand still along the columns


class Layout(NamedTuple):
    element: Type
    parts: int  # how many of `element` make one of the tensor's elements
    indices: tuple[Type, ...]
    wraps: bool  # whether negative indices count from the end
    by_rows: bool  # whether the indices choose whole contiguous rows of the table
    step: str  # of the values along the columns; without `by_rows`, of the indices too


def _outside(position: Value, size: Value) -> Value:
    return position.to(U64) >= size.to(U64)


def _any(mask: Value) -> Value:
    return mask if mask.lanes == 1 else mask.bits_as(Type("lanes", "u", mask.lanes)) != 0


class _Walk:
    """An item is a tile, repeated over the dimensions along which it may meet a place again.

    Lists of offsets and strides have the values' first, then the table's, then each index's.
    """

    def __init__(self, task: Task, layout: Layout, values: Pointer, table: Pointer) -> None:
        self.task, self.layout, self.values, self.table = task, layout, values, table
        self.indices = [task.pointer(type) for type in layout.indices]
        self.operands = len(self.indices) + 2
        self.owners, self.rows_ahead = task.sizes(2)
        self.along, self.down = task.sizes(self.operands), task.sizes(self.operands)
        self.bounds = [task.sizes(2) for _ in self.indices]

    def run(self, move: Move) -> None:
        task = self.task
        columns, rows, tile_columns, tile_rows, repeats = task.sizes(5)
        tiles, repeated = task.grid(self.operands + 3), task.grid(self.operands)
        for item in task.items():
            *corners, first_column, first_row, owner = tiles.offsets(item)
            width = smaller(tile_columns, columns - first_column)
            height = smaller(tile_rows, rows - first_row)
            for repeat in loop(repeats):
                origins = [a + b for a, b in zip(corners, repeated.offsets(repeat), strict=True)]
                if self.layout.by_rows:
                    self.move_rows(move, origins, height, width, owner)
                    continue
                for row in loop(height):
                    mover = self.move_batches if self.layout.step == CONTIGUOUS else self.move_each
                    mover(move, _advanced(origins, self.down, row), width)

    def look_up(
        self, offsets: Sequence[Value], lanes: int = 1, count: Value | None = None
    ) -> tuple[Value, Value]:
        """The place in the table, and the sum of the indices."""
        place, key = offsets[1], index(0)
        for chooser, at, (size, stride) in zip(self.indices, offsets[2:], self.bounds, strict=True):
            position = (chooser + at).load(lanes, count).to(I64)
            if self.layout.wraps:
                position = select(position < 0, position + size, position)
            self.task.refuse_if(_any(_outside(position, size)))
            place, key = place + position * stride, key + position
        return place, key

    def move_each(self, move: Move, starts: Sequence[Value], width: Value) -> None:
        first = self.look_up(starts)[0] if self.layout.step == ONE_LOOKUP else None
        for column in loop(width):
            here = _advanced(starts, self.along, column)
            place = self.look_up(here)[0] if first is None else first + column * self.along[1]
            move(self.values + here[0], self.table + place, self.layout.parts, None)

    def move_batches(self, move: Move, starts: Sequence[Value], width: Value) -> None:
        """Finds a batch of places with vectors, then moves their elements one by one."""
        lanes, places = target().lanes(I64), stack(I64, _BATCH)
        ramp = iota(I64, lanes) * self.along[1]
        for first in loop(0, width, _BATCH):
            size = smaller(width - first, _BATCH)
            for at, count in vectors(size, lanes):
                column = first + at
                here = [start + column for start in starts]
                here[1] = ramp + (starts[1] + column * self.along[1])
                (places + at).store(self.look_up(here, lanes, count)[0])
                # The table's next row will be met in no order that the processor could foresee.
                (self.table + (starts[1] + self.down[1] + column)).prefetch()
            values, unrolled = self.values + (starts[0] + first), size & -_UNROLL
            for start, stop, step in ((0, unrolled, _UNROLL), (unrolled, size, 1)):
                for at in loop(start, stop, step):
                    for chooser, origin in zip(self.indices, starts[2:], strict=True):
                        (chooser + (origin + first + _BATCH) + at).prefetch()
                    for further in range(step):
                        move(values + at + further, self.table + (places + at)[further], 1, None)

    def move_rows(
        self, move: Move, origins: Sequence[Value], height: Value, width: Value, owner: Value
    ) -> None:
        """Lists a batch of the owner's rows first, so that later ones can be fetched early."""
        layout, lanes = self.layout, target().lanes(self.layout.element)
        sources, places = stack(I64, _BATCH), stack(I64, _BATCH)
        for first in loop(0, height, _BATCH):
            listed = Variable(0)
            for row in loop(first, smaller(first + _BATCH, height)):
                starts = _advanced(origins, self.down, row)
                place, key = self.look_up(starts)
                sources[listed.value], places[listed.value] = starts[0], place
                listed.value += ((key >> _OWNED_RUN_BITS) & (self.owners - 1) == owner).to(I64)
            for row in loop(listed.value):
                ahead = smaller(row + self.rows_ahead, listed.value - 1)
                values, table = self.values + sources[row], self.table + places[row]
                early = self.values + sources[ahead], self.table + places[ahead]
                for at, count in vectors(width * layout.parts, lanes):
                    for pointer in early:
                        (pointer + at).prefetch()
                    move(
                        values if layout.step == CONSTANT else values + at, table + at, lanes, count
                    )


def _advanced(offsets: Sequence[Value], strides: Sequence[Value], turns: Value) -> list[Value]:
    return [offset + turns * stride for offset, stride in zip(offsets, strides, strict=True)]


def gather(task: Task, layout: Layout) -> None:
    def move(values: Pointer, table: Pointer, lanes: int, count: Value | None) -> None:
        values.store(table.load(lanes, count), count)

    values, table = task.pointer(layout.element), task.pointer(layout.element)
    _Walk(task, layout, values, table).run(move)


def scatter(task: Task, layout: Layout, combine: Combine | None) -> None:
    def move(values: Pointer, table: Pointer, lanes: int, count: Value | None) -> None:
        constant = layout.step == CONSTANT
        value = values.load().broadcast(lanes) if constant else values.load(lanes, count)
        if combine:
            value = combine(table.load(lanes, count).widen(), value.widen())
        table.store(value, count)

    table, values = task.pointer(layout.element), task.pointer(layout.element)
    _Walk(task, layout, values, table).run(move)


def check(task: Task, type: Type, strided: bool) -> None:
    """Refuses unless every index lies in [low, low + span)."""
    indices, lanes = task.pointer(type), target().lanes(I64)
    low, span, columns, tile_columns, stride = task.sizes(5)
    tiles = task.grid(2)
    for item in task.items():
        corner, first_column = tiles.offsets(item)
        bad = Variable(constant(BOOL, 0, lanes))
        for at, count in vectors(smaller(tile_columns, columns - first_column), lanes):
            run = indices + (corner + (at * stride if strided else at))
            positions = run.load(lanes, count, stride if strided else None).to(I64)
            bad.value |= _outside(positions - low, span)
        task.refuse_if(_any(bad.value))
