"""Moves elements between `values`, which strides walk, and a `table`, where indices choose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop, vectors, when
from rushlight.compiler.memory import Pointer, Variable
from rushlight.compiler.types import BOOL, I64, U64, Type
from rushlight.compiler.values import Value, constant, fold, index, select, smaller
from rushlight.kernels.cpu.map import CONSTANT, STRIDED
from rushlight.kernels.cpu.task import Task

Combine = Callable[[Value, Value], Value]
Move = Callable[[Pointer, Pointer, int, Value | None], None]  # values, table, lanes, count

_OWNED_RUN_BITS = 4  # neighbouring rows have one owner, so that threads share few cache lines


class Layout(NamedTuple):
    element: Type
    parts: int  # how many of `element` make one of the tensor's elements
    indices: tuple[Type, ...]
    wraps: bool  # whether negative indices count from the end
    step: str  # of the values along a whole row that the indices choose; STRIDED if there is none


def _outside(position: Value, size: Value) -> Value:
    return position.to(U64) >= size.to(U64)


def _walk(task: Task, layout: Layout, values: Pointer, table: Pointer, move: Move) -> None:
    """An item is a tile, repeated over the dimensions along which it may meet a place again."""
    indices = [task.pointer(type) for type in layout.indices]
    operands = len(indices) + 2
    columns, rows, tile_columns, tile_rows, repeats, owners = task.sizes(6)
    column_strides, row_strides = task.sizes(operands), task.sizes(operands)
    bounds = [task.sizes(2) for _ in indices]
    tiles, repeated = task.grid(operands + 3), task.grid(operands)

    def look_up(offsets: Sequence[Value]) -> tuple[Value, Value]:
        """The place in the table, and the sum of the indices."""
        place, key = offsets[1], index(0)
        for chooser, offset, (size, stride) in zip(indices, offsets[2:], bounds, strict=True):
            position = chooser[offset].to(I64)
            if layout.wraps:
                position = select(position < 0, position + size, position)
            task.refuse_if(_outside(position, size))
            place, key = place + position * stride, key + position
        return place, key

    for item in task.items():
        *corners, first_column, first_row, owner = tiles.offsets(item)
        width = smaller(tile_columns, columns - first_column)
        for repeat in loop(repeats):
            origins = [a + b for a, b in zip(corners, repeated.offsets(repeat), strict=True)]
            for row in loop(smaller(tile_rows, rows - first_row)):
                starts = [at + row * down for at, down in zip(origins, row_strides, strict=True)]
                if layout.step == STRIDED:
                    for column in loop(width):
                        here = [a + column * b for a, b in zip(starts, column_strides, strict=True)]
                        move(values + here[0], table + look_up(here)[0], layout.parts, None)
                    continue
                place, key = look_up(starts)
                lanes = target().lanes(layout.element)
                with when((key >> _OWNED_RUN_BITS) & (owners - 1) == owner):
                    for at, count in vectors(width * layout.parts, lanes):
                        along = starts[0] if layout.step == CONSTANT else starts[0] + at
                        move(values + along, table + (place + at), lanes, count)


def gather(task: Task, layout: Layout) -> None:
    def move(values: Pointer, table: Pointer, lanes: int, count: Value | None) -> None:
        values.store(table.load(lanes, count), count)

    values, table = task.pointer(layout.element), task.pointer(layout.element)
    _walk(task, layout, values, table, move)


def scatter(task: Task, layout: Layout, combine: Combine | None) -> None:
    def move(values: Pointer, table: Pointer, lanes: int, count: Value | None) -> None:
        constant = layout.step == CONSTANT
        value = values.load().broadcast(lanes) if constant else values.load(lanes, count)
        if combine:
            value = combine(table.load(lanes, count).widen(), value.widen())
        table.store(value, count)

    table, values = task.pointer(layout.element), task.pointer(layout.element)
    _walk(task, layout, values, table, move)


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
        task.refuse_if(fold(bad.value, Value.__or__))
