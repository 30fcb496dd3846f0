"""Whole sequences, forward and backward. However the work is cut, each sum has the same order.

In bfloat16, the factors of products are bfloat16. Sums, gates and the memory are float32.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rushlight.core.element_types import BF16_PAIR, I64, Type
from rushlight.engine.cpu.matmul.factors import packed_type
from rushlight.engine.cpu.matmul.tiles import (
    LINE_BYTES,
    Matrix,
    Tile,
    multiply,
)
from rushlight.engine.cpu.recurrent.cells import Units, across
from rushlight.engine.cpu.recurrent.packing import padded
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.cells import Cell
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, index, larger, select, smaller

Sizes = namedtuple("Sizes", "units width keeps batch height span steps descends")


class _Step(NamedTuple):
    start: Value  # its first row among those of all steps
    rows: Value
    slot: Value  # its first row in the tensors that hold all steps only for a backward pass


def _either(condition: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(chosen.type, select(condition, chosen.address, otherwise.address))


class _Streaming(NamedTuple):
    """Has each of the first strips of rows ask for a share of the panel that comes next."""

    panel: Pointer
    strip: Value
    tile: Tile

    def during(self, turns: Value) -> Iterator[Value]:
        step = select(self.strip < self.tile.vectors, index(self.tile.lanes), 0)
        start = self.panel + self.strip * turns * step
        for turn in loop(turns):
            (start + turn * step).prefetch()
            yield turn


class Form(NamedTuple):
    """What a sequence's kernel is specialised on."""

    type: Type
    tile: Tile
    cell: Cell
    projects: bool
    streams: bool


class _Job:
    """An item is a block of rows and of units, taken through the steps from `first` to `last`.

    Rows are independent. Blocks of units are not, so with several a launch takes one step.
    """

    def __init__(self, task: Task, form: Form, types: list[Type]) -> None:
        type, tile, cell, _, self._streams = form
        self.task, self.type, self.tile = task, type, tile
        self.tensors = [*map(task.pointer, types)]
        self._starts = task.pointer(I64)  # of each step, and the end of the last
        self._first, self._last = task.number(int), task.number(int)
        self.sizes = task.read(Sizes)
        self._pitch = self.sizes.span * cell.gates + tile.columns * (cell.gates + 1)
        self._products = task.scratch(type.widened, self._pitch * (self.sizes.height + tile.rows))

    def _step(self, turn: Value) -> _Step:
        """The one that is worked on at that turn. Turns before and after all steps have no rows."""
        sizes = self.sizes
        exists = (turn >= 0) & (turn < sizes.steps)
        number = select(exists, select(sizes.descends != 0, sizes.steps - 1 - turn, turn), 0)
        start = self._starts[number]
        slot = select(sizes.keeps != 0, start, (number & 1) * sizes.batch)
        return _Step(start, select(exists, self._starts[number + 1] - start, 0), slot)

    def steps(self) -> Iterator[list[_Step]]:
        """Each step between its neighbours."""
        stacks = (self.sizes.batch + self.sizes.height - 1) // self.sizes.height
        for item in self.task.items():
            self.top = item % stacks * self.sizes.height
            self._left = item // stacks * self.sizes.span
            self._bottom = smaller(self.top + self.sizes.height, self.sizes.batch)
            for number in loop(self._first, self._last):
                self._is_odd = number & 1 == 1
                yield [self._step(number + at) for at in (-1, 0, 1)]

    def rows(self, stop: Value, start: Value | None = None) -> Iterator[Value]:
        """This item's share of a range of rows."""
        return loop(
            self.top if start is None else larger(start, self.top), smaller(stop, self._bottom)
        )

    def across(self, size: Value) -> Iterator[Units]:
        """This item's share of a row."""
        return across(self.type, self._left, smaller(self._left + self.sizes.span, size), size)

    def copy(self, into: Pointer, source: Pointer, size: Value) -> None:
        for unit in self.across(size):
            unit.store(into, unit.load(source))

    def multiply(
        self,
        left: Pointer,
        rows: Value,
        depth: Value,
        packed: Pointer,
        size: Value,
        gates: int = 1,
        needed: Sequence[tuple[Pointer, int]] = (),
    ) -> None:
        """Compute this item's share of a product, whose rows have `gates` times `size` columns.

        needed: matrices, so many times `size` wide, to fetch meanwhile from another core's cache.
        """
        tile, height = self.tile, smaller(rows, self._bottom) - self.top
        columns = padded(smaller(self.sizes.span, size - self._left), tile.lanes) * gates
        factor = Matrix(left, depth, index(1)).at(self.top, 0)
        turns = depth >> (packed.type is BF16_PAIR)
        lines = padded(turns, tile.lanes)  # of a panel
        # Every other step goes backward, starting on the panels that the last left in the cache.
        final = (columns - 1) // tile.columns * tile.columns
        for turn in loop(0, columns, tile.columns):
            column = select(self._is_odd, final - turn, turn)
            start = packed + (self._left * gates + column) * lines
            panel = Matrix(start, index(tile.columns), index(1))
            for top in loop(0, height, tile.rows):
                for matrix, times in needed:
                    for row in self.rows(smaller(self.top + top + tile.rows, rows), self.top + top):
                        line = matrix + (row * size + self._left + column // gates) * times
                        for at in range(
                            0, tile.columns * times // gates, LINE_BYTES // matrix.type.bytes
                        ):
                            (line + at).prefetch()
                ahead = None
                if self._streams:
                    onward = start + select(self._is_odd, -lines, lines) * tile.columns
                    ahead = _Streaming(onward, top // tile.rows, tile)
                block = multiply(tile, factor.at(top, 0), panel, height - top, turns, ahead)
                for down, sums in enumerate(block):
                    line = self._products + ((top + down) * self._pitch + column)
                    for vector, values in enumerate(sums):
                        (line + vector * tile.lanes).store(values)

    def product(self, row: Value, gates: int = 1) -> Pointer:
        """A row of the latest product, placed as if it had all its columns."""
        return self._products + ((row - self.top) * self._pitch - self._left * gates)


def forward(task: Task, form: Form) -> None:
    """`gates` comes with the inputs' shares. It leaves, with `extra`, as what the cell keeps.

    `before` gets each row's earlier state, and `inner` its new one ahead of the projection.
    """
    type, _, cell, projects, _ = form
    wide, packed = type.widened, packed_type(type)
    types = [wide, wide, type, type, type, type, wide, type, wide, type, packed, packed]
    job = _Job(task, form, types)
    gates, extra, before, inner, output, last, memory, h0, c0, bias, weight, projection = (
        job.tensors
    )
    units, width = job.sizes.units, job.sizes.width
    for earlier, now, later in job.steps():

        def onward(row: Value, later: _Step = later) -> Pointer:
            return _either(row < later.rows, before + later.slot * width, last) + row * width

        needed = [(gates + now.start * units * cell.gates, cell.gates)]
        needed += [] if projects else [(output + now.start * units, 1)]
        job.multiply(before + now.slot * width, now.rows, width, weight, units, cell.gates, needed)
        for row in job.rows(now.rows):
            line, slot = gates + (now.start + row) * units * cell.gates, now.slot + row
            carried = _either(row < earlier.rows, memory, c0) + row * units
            for unit in job.across(units):
                sums = unit.load_sums(job.product(row, cell.gates), cell.gates)
                hs = [a + b for a, b in zip(sums, unit.load_gates(bias, cell.gates), strict=True)]
                h = None if projects else unit.load(before + slot * units)
                c = unit.load(carried) if cell.has_memory else None
                state, remembered, kept = cell.advance(unit.load_gates(line, cell.gates), hs, h, c)
                if cell.has_memory:
                    unit.store(memory + row * units, remembered)
                if projects:
                    unit.store(inner + slot * units, state)
                else:
                    unit.store(output + (now.start + row) * units, state)
                    unit.store(onward(row), state)
                with when(job.sizes.keeps != 0):
                    unit.store_gates(line, kept[: cell.gates])
                    if cell.has_bypass:
                        unit.store(extra + slot * units, kept[-1])
        if projects:
            job.multiply(inner + now.slot * units, now.rows, units, projection, width)
            for row in job.rows(now.rows):
                job.copy(output + (now.start + row) * width, job.product(row), width)
                job.copy(onward(row), job.product(row), width)
        for row in job.rows(later.rows, now.rows):  # these sequences begin at the next step
            job.copy(onward(row), h0 + row * width, width)


def backward(task: Task, form: Form) -> None:
    """The steps come in the opposite order. `dprojected` gets each row's state's whole gradient."""
    type, _, cell, projects, _ = form
    wide, packed = type.widened, packed_type(type)
    types = [type, type, type, wide, wide, wide, wide, type, type, wide, wide, packed, packed]
    job = _Job(task, form, types)
    dxs, dhs, dprojected, dh0, bypass, gates, extra, before, *operands = job.tensors
    doutput, dlast, dmemory, weight, projection = operands
    units, width, depth = job.sizes.units, job.sizes.width, job.sizes.units * cell.gates
    dhs = dxs if cell.adds_shares else dhs
    for earlier, now, _ in job.steps():

        def arriving(row: Value, unit: Units, earlier: _Step = earlier, now: _Step = now) -> Value:
            recurrent = _either(row < earlier.rows, job.product(row), dlast + row * width)
            return unit.load(recurrent) + unit.load(doutput + (now.start + row) * width)

        needed = (
            [] if projects else [(each + now.start * depth, cell.gates) for each in (gates, dxs)]
        )
        job.multiply(dhs + earlier.start * depth, earlier.rows, depth, weight, width, 1, needed)
        for row in job.rows(earlier.rows, now.rows):  # these sequences have no further step
            job.copy(dh0 + row * width, job.product(row), width)
        if projects:
            for row in job.rows(now.rows):
                for unit in job.across(width):
                    unit.store(dprojected + (now.start + row) * width, arriving(row, unit))
            job.multiply(dprojected + now.start * width, now.rows, width, projection, units)
        for row in job.rows(now.rows):
            at = now.start + row
            carried = _either(row < earlier.rows, bypass, dmemory) + row * units
            for unit in job.across(units):
                kept = unit.load_gates(gates + at * depth, cell.gates)
                kept += [unit.load(extra + at * units)] if cell.has_bypass else []
                h = None if projects else unit.load(before + at * units)
                dh = unit.load(job.product(row)) if projects else arriving(row, unit)
                to_xs, to_hs, onward = cell.retreat(kept, h, dh, unit.load(carried))
                unit.store_gates(dxs + at * depth, to_xs)
                if not cell.adds_shares:
                    unit.store_gates(dhs + at * depth, to_hs)
                if cell.has_bypass:
                    unit.store(bypass + row * units, onward)
