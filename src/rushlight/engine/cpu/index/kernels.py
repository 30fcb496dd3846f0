"""Moves elements between `values`, which strides walk, and a `table`, where indices choose."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from rushlight.core.element_types import BOOL, F16, I64, U16, U64, Type
from rushlight.engine.cpu.map.kernels import CONSTANT, CONTIGUOUS, STRIDED
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, index, pack, select, smaller

Combine = Callable[[Value, Value], Value]
# From the values, the table, the lanes and their count, to where a vector goes and what it holds.
Transfer = Callable[[Pointer, Pointer, int, Value | None], tuple[Pointer, Value]]

_BATCH = 256
_OWNED_RUN_BITS = 4  # neighbouring rows have one owner, so that threads share few cache lines
_UNROLL = 8
_INDICES_AHEAD = 256
Sizes = namedtuple("Sizes", "owners rows_ahead overhang")
Cut = namedtuple("Cut", "columns rows width height repeats")  # width and height are a tile's
CheckSizes = namedtuple("CheckSizes", "operand low span columns width stride")


class Layout(NamedTuple):
    """A cell is the neighbouring elements that move together: a short row, or just one."""

    element: Type
    parts: int  # how many of `element` make one number
    lanes: int  # how many of `element` make a cell
    overhangs: bool  # whether a cell is longer, and moves as two vectors that overlap
    long_cells: bool  # whether it moves as any number of vectors instead; only for reading
    by_rows: bool  # whether the indices choose long, gapless rows of the table instead
    fills: bool  # whether one value stands for a whole cell or row
    indices: tuple[Type, ...]
    wraps: bool  # whether negative indices count from the end
    guards: bool  # whether the result exists already, so that a bad index must not change it
    # For an unrolled loop: each operand's step along the columns, then the table's for each index.
    steps: tuple[str, ...] = ()
    unravels: bool = False  # whether the one index counts a strided table's elements, row by row


def outside(position: Value, size: Value) -> Value:
    return position.to(U64) >= size.to(U64)


def _any(mask: Value) -> Value:
    return mask if mask.lanes == 1 else mask.bits_as(Type("lanes", "u", mask.lanes)) != 0


def _advanced(offsets: Sequence[Value], strides: Sequence[Value], turns: Value) -> list[Value]:
    return [offset + turns * stride for offset, stride in zip(offsets, strides, strict=True)]


def _unrolled(size: Value) -> Iterator[int]:
    """The lengths of runs that add up to `size`."""
    for _ in loop(size >> _UNROLL.bit_length() - 1):
        yield _UNROLL
    for length in (4, 2, 1):
        with when(size & length != 0):
            yield length


class _Cursors:
    """Pointers that move on by their strides. Offsets from a counter would not fit in registers."""

    def __init__(self, pointers: Sequence[Pointer], strides: Sequence[Value]) -> None:
        self._types, self._strides = [pointer.type for pointer in pointers], strides
        self._addresses = [Variable(pointer.address) for pointer in pointers]

    def peek(self) -> list[Pointer]:
        return [*map(Pointer, self._types, [each.value for each in self._addresses])]

    def take(self) -> list[Pointer]:
        pointers = self.peek()
        for address, pointer, stride in zip(self._addresses, pointers, self._strides, strict=True):
            address.value = (pointer + stride).address
        return pointers


def _known(step: str, stride: Value) -> Value:
    return stride if step == STRIDED else index(int(step == CONTIGUOUS))


class _Walk:
    """An item is a tile, repeated over the dimensions along which it may meet a place again.

    Lists of offsets and strides have the values' first, then the table's, then each index's.
    """

    def __init__(
        self, task: Task, layout: Layout, values: Pointer, table: Pointer, transfer: Transfer
    ) -> None:
        self.task, self.layout, self.transfer = task, layout, transfer
        self.values, self.table = values, table
        self.indices = [task.pointer(type) for type in layout.indices]
        self.operands = len(self.indices) + 2
        self.sizes = task.read(Sizes)
        self.along, self.down = task.sizes(self.operands), task.sizes(self.operands)
        self.bounds = [task.sizes(2) for _ in self.indices]
        if layout.unravels:
            self.nearest, self.levels = task.sizes(2)
            self.carries = task.table(self.levels * 2)
        if layout.steps:
            self.along = [*map(_known, layout.steps, self.along)]
            for bound, step in zip(self.bounds, layout.steps[self.operands :], strict=True):
                bound[1] = _known(step, bound[1])

    def guard(self) -> None:
        """Checks the first so many of each index, before anything is written."""
        for chooser, (size, _) in zip(self.indices, self.bounds, strict=True):
            low = -size if self.layout.wraps else index(0)
            _check_run(self.task, chooser, self.task.size(), None, low, size - low)

    def run(self) -> None:
        task, move = self.task, self.move_rows if self.layout.by_rows else self.move_cells
        if self.layout.guards:
            self.guard()
        cut = task.read(Cut)
        tiles, repeated = task.grid(self.operands + 3), task.grid(self.operands)
        for item in task.items():
            *corners, first_column, first_row, self.owner = tiles.offsets(item)
            width = smaller(cut.width, cut.columns - first_column)
            height = smaller(cut.height, cut.rows - first_row)
            for repeat in loop(cut.repeats):
                origins = [a + b for a, b in zip(corners, repeated.offsets(repeat), strict=True)]
                move(origins, height, width)

    def position(self, at: int, chooser: Pointer, may_wrap: bool = True) -> Value:
        """What one of the indices says, checked and counted from the front."""
        size, position = self.bounds[at][0], chooser.load().to(I64)
        if self.layout.wraps and may_wrap:
            position = select(position < 0, position + size, position)
        self.task.refuse_if(outside(position, size))
        return self.unravelled(position) if self.layout.unravels else position

    def unravelled(self, position: Value) -> Value:
        """Steps along the innermost dimension, and jumps for each carry into an outer one."""
        place = Variable(position * self.nearest)
        for level in loop(self.levels):
            period, jump = self.carries[level * 2], self.carries[level * 2 + 1]
            place.value += (position.to(U64) // period.to(U64)).to(I64) * jump
        return place.value

    def look_up(self, offsets: Sequence[Value]) -> tuple[Value, Value]:
        """The place in the table, and the sum of the indices."""
        place, key = offsets[1], index(0)
        for at, (_, stride) in enumerate(self.bounds):
            position = self.position(at, self.indices[at] + offsets[2 + at])
            place, key = place + position * stride, key + position
        return place, key

    def move_cell(self, values: Pointer, table: Pointer) -> None:
        layout = self.layout
        if layout.long_cells:
            for at in loop(0, self.sizes.overhang, layout.lanes):
                (values + at).store((table + at).load(layout.lanes))
            (values + self.sizes.overhang).store((table + self.sizes.overhang).load(layout.lanes))
            return
        moves = [self.transfer(values, table, layout.lanes, None)]
        if layout.overhangs:
            further = values if layout.fills else values + self.sizes.overhang
            moves.append(self.transfer(further, table + self.sizes.overhang, layout.lanes, None))
        for destination, value in moves:
            destination.store(value)

    def move_cells(self, origins: Sequence[Value], height: Value, width: Value) -> None:
        steps, bases = self.layout.steps, (self.values, self.table, *self.indices)
        still = [at for at, step in enumerate(steps[2 : self.operands]) if step == CONSTANT]
        moving = [at for at in range(len(self.indices)) if at not in still]
        rows = _Cursors([a + b for a, b in zip(bases, origins, strict=True)], self.down)
        for _ in loop(height):
            starts = rows.take()
            for at in still:
                starts[1] += self.position(at, starts[2 + at]) * self.bounds[at][1]
            cells, following = _Cursors(starts, self.along), None
            if steps and steps[1] == CONSTANT:  # which will be met in no foreseeable order
                following = _Cursors([starts[1] + self.down[1]], [index(_UNROLL)])
            for length in _unrolled(width) if steps else (1 for _ in loop(width)):
                choosers = cells.peek()[2:]
                if length == _UNROLL:
                    early = [choosers[at] + _INDICES_AHEAD for at in moving]
                    for pointer in early + (following.take() if following else []):
                        pointer.prefetch()
                for may_wrap in self.signs(choosers, moving) if length == _UNROLL else [True]:
                    for _ in range(length):
                        values, table, *choosers = cells.take()
                        for at in moving:
                            table += self.position(at, choosers[at], may_wrap) * self.bounds[at][1]
                        self.move_cell(values, table)

    def signs(self, choosers: Sequence[Pointer], moving: Sequence[int]) -> Iterable[bool]:
        """Whether one of the next few indices may be negative; a run without any is quicker."""
        steps = {self.layout.steps[2 + at] for at in moving}
        if not self.layout.wraps or steps != {CONTIGUOUS}:
            return [True]
        return cases(_any(reduce(or_, [choosers[at].load(_UNROLL) < 0 for at in moving])))

    def move_rows(self, origins: Sequence[Value], height: Value, width: Value) -> None:
        """Lists a batch of the owner's rows first, so that later ones can be fetched early."""
        layout, lanes = self.layout, target().vector_bytes // self.layout.element.bytes
        sources, places = stack(I64, _BATCH), stack(I64, _BATCH)
        for first in loop(0, height, _BATCH):
            listed = Variable(0)
            for row in loop(first, smaller(first + _BATCH, height)):
                starts = _advanced(origins, self.down, row)
                place, key = self.look_up(starts)
                sources[listed.value], places[listed.value] = starts[0], place
                is_own = (key >> _OWNED_RUN_BITS) & (self.sizes.owners - 1) == self.owner
                listed.value += is_own.to(I64)
            for row in loop(listed.value):
                ahead = smaller(row + self.sizes.rows_ahead, listed.value - 1)
                values, table = self.values + sources[row], self.table + places[row]
                early = self.values + sources[ahead], self.table + places[ahead]
                for at, count in vectors(width * layout.lanes, lanes):
                    for pointer in early:
                        (pointer + at).prefetch()
                    source = values if layout.fills else values + at
                    destination, value = self.transfer(source, table + at, lanes, count)
                    destination.store(value, count)


def gather(task: Task, layout: Layout) -> None:
    def transfer(
        values: Pointer, table: Pointer, lanes: int, count: Value | None
    ) -> tuple[Pointer, Value]:
        return values, table.load(lanes, count)

    values, table = task.pointer(layout.element), task.pointer(layout.element)
    _Walk(task, layout, values, table, transfer).run()


def scatter(task: Task, layout: Layout, combine: Combine | None, scale: Combine | None) -> None:
    """With `scale`, a factor precedes the indices, and each value is `scale(value, factor)`."""

    def transfer(
        values: Pointer, table: Pointer, lanes: int, count: Value | None
    ) -> tuple[Pointer, Value]:
        value = values.load().broadcast(lanes) if layout.fills else values.load(lanes, count)
        if scale:
            factors = (
                pack([factor[lane % layout.parts] for lane in range(lanes)])
                if lanes > 1
                else factor[0]
            )
            value = scale(value.widen(), factors).to(value.type)
        if not combine:
            return table, value
        old = table.load(lanes, count)
        if lanes == 1 and old.type is F16:
            # Converted alone, a half would be merged into a register, and wait for its last use.
            pair = (each.bits_as(U16).to(U64).bits_as(old.type).widen() for each in (old, value))
            return table, combine(*pair).to(old.type).bits_as(U64).to(U16).bits_as(old.type)
        return table, combine(old.widen(), value.widen())

    table, values = task.pointer(layout.element), task.pointer(layout.element)
    if scale:
        given = task.pointer(layout.element)
        factor = [given[part].widen() for part in range(layout.parts)]
    _Walk(task, layout, values, table, transfer).run()


def _check_run(
    task: Task, indices: Pointer, length: Value, stride: Value | None, low: Value, span: Value
) -> None:
    lanes = target().lanes(I64)
    bad = Variable(constant(BOOL, 0, lanes))
    for at, count in vectors(length, lanes):
        positions = (indices + (at if stride is None else at * stride)).load(lanes, count, stride)
        bad.value |= outside(positions.to(I64) - low, span)
    task.refuse_if(_any(bad.value))


def check(task: Task, type: Type, strided: bool) -> None:
    """Refuses unless every index lies in [low, low + span)."""
    sizes, tiles = task.read(CheckSizes), task.grid(2)
    indices = Pointer(type, task.remaining_pointers()[sizes.operand])
    for item in task.items():
        corner, first_column = tiles.offsets(item)
        length = smaller(sizes.width, sizes.columns - first_column)
        stride = sizes.stride if strided else None
        _check_run(task, indices + corner, length, stride, sizes.low, sizes.span)
