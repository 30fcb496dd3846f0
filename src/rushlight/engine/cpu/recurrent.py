"""Recurrent layers: a cell's step alone, and whole sequences with their weights packed once.

Every tensor is contiguous. One that a cell has no use for is never touched.
However the work is cut, each element is summed in the same order.
In a bfloat16 sequence, the factors of products are bfloat16. Sums, gates and the memory are float32.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.core.dtypes import widened
from rushlight.core.element_types import BF16, BF16_PAIR, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.conv.blocks import rounded
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.factors import joined, packed_type
from rushlight.engine.cpu.matmul.tiles import (
    FROM_COLUMNS,
    FROM_ROWS,
    LINE_BYTES,
    Matrix,
    Tile,
    counts,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.cells import Cell, Course
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.language import jit
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, index, larger, select, smaller
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

_CACHED_BYTES = 16 << 20  # of a weight that stays in the last cache
_STREAMED_BYTES = 3 << 20  # of one that is fetched a panel ahead
_FEW_ROWS = 4
_NANOSECONDS_PER_BYTE = 0.0045  # of a multiply-add's operand
_SHARED_STEP_NANOSECONDS = 5000
_BLOCK_ROWS = 48
PackSizes = namedtuple("PackSizes", "depth units gates")
Sizes = namedtuple("Sizes", "units width keeps batch height span steps descends")


class _Lanes:
    """The same vector of units in any row. A row of gates has one such vector for each."""

    def __init__(self, at: Value, count: Value | None, lanes: int, units: Value) -> None:
        self.at, self._count, self._lanes, self._units = at, count, lanes, units

    def load(self, row: Pointer) -> Value:
        return (row + self.at).load(self._lanes, self._count).widen()

    def store(self, row: Pointer, value: Value) -> None:
        (row + self.at).store(narrowed(value, row.type), self._count)

    def load_gates(self, row: Pointer, gates: int) -> list[Value]:
        return [self.load(row + self._units * gate) for gate in range(gates)]

    def load_sums(self, row: Pointer, gates: int) -> list[Value]:
        """From a row of a product, in which the gates take turns a register at a time."""
        lanes, first = target().lanes(row.type), row + self.at * gates
        starts = range(0, self._lanes * gates, lanes * gates)
        return [
            joined([(first + (start + gate * lanes)).load(lanes) for start in starts])
            for gate in range(gates)
        ]

    def store_gates(self, row: Pointer, values: list[Value]) -> None:
        for gate, value in enumerate(values):
            self.store(row + self._units * gate, value)


def _across(type: Type, first: Value, last: Value, units: Value) -> Iterator[_Lanes]:
    """Two registers at a time, as one alone would wait on a cell's long chain of steps."""
    lanes = target().lanes(type)
    rest = first + ((last - first) & -2 * lanes)
    for at in loop(first, rest, 2 * lanes):
        yield _Lanes(at, None, 2 * lanes, units)
    for at in loop(rest, last, lanes):
        for (count,) in counts(last - at, Tile(1, 1, lanes)):
            yield _Lanes(at, count, lanes, units)


def _rows(task: Task, type: Type, widths: list[int]) -> Iterator[tuple[list[Pointer], _Lanes]]:
    """An item is a row of each tensor, which is so many times as wide as there are units."""
    starts, units = [task.pointer(type) for _ in widths], task.size()
    for row in task.items():
        lines = [start + row * units * width for start, width in zip(starts, widths, strict=True)]
        for unit in _across(type, index(0), units, units):
            yield lines, unit


def step_kernel(task: Task, type: Type, cell: Cell) -> None:
    gates, keeps = cell.gates, cell.gates + cell.has_bypass
    for (state, memory, kept, xs, hs, h, c), unit in _rows(
        task, type, [1, 1, keeps, gates, gates, 1, 1]
    ):
        shares = unit.load_gates(xs, gates), unit.load_gates(hs, gates)
        new, remembered, values = cell.advance(*shares, unit.load(h), unit.load(c))
        unit.store(state, new)
        unit.store_gates(kept, values)
        if cell.has_memory:
            unit.store(memory, remembered)


def step_back(task: Task, type: Type, cell: Cell) -> None:
    gates, keeps = cell.gates, cell.gates + cell.has_bypass
    for (dxs, dhs, bypass, kept, h, dh, dc), unit in _rows(
        task, type, [gates, gates, 1, keeps, 1, 1, 1]
    ):
        arriving = unit.load(dh)
        carried = unit.load(dc) if cell.has_memory else arriving.like(0)
        to_xs, to_hs, onward = cell.retreat(
            unit.load_gates(kept, keeps), unit.load(h), arriving, carried
        )
        unit.store_gates(dxs, to_xs)
        if not cell.adds_shares:
            unit.store_gates(dhs, to_hs)
        if cell.has_bypass:
            unit.store(bypass, onward)


def pack(task: Task, type: Type, vectors: int, transposes: bool) -> None:
    """An item is a panel of a product's right operand, which is the weight or its transpose.

    The gates take turns a vector at a time, so that a run of panels completes some units.
    """
    packed, weight = task.pointer(packed_type(type)), task.pointer(type)
    sizes = task.read(PackSizes)
    lanes = target().lanes(type)
    tile, depth = Tile(1, vectors, lanes), sizes.depth
    lines = _padded(depth >> (type is BF16), lanes)
    for item in task.items():
        panel, left = packed + item * lines * tile.columns, item * tile.columns
        if not transposes:
            source = Matrix(weight + left, sizes.units, index(1))
            pack_panel(FROM_ROWS, tile, panel, source, depth, sizes.units - left)
            continue
        for vector in loop(vectors):
            number = item * vectors + vector
            first, gate = number // sizes.gates * lanes, number % sizes.gates
            source = Matrix(weight, index(1), depth).at(0, gate * sizes.units + first)
            shape = depth, sizes.units - first, index(tile.columns)
            pack_panel(FROM_COLUMNS, Tile(1, 1, lanes), panel + vector * lanes, source, *shape)


def _padded(depth: Value, lanes: int) -> Value:
    return (depth + (lanes - 1)) & -lanes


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

    def across(self, size: Value) -> Iterator[_Lanes]:
        """This item's share of a row."""
        return _across(self.type, self._left, smaller(self._left + self.sizes.span, size), size)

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
        columns = _padded(smaller(self.sizes.span, size - self._left), tile.lanes) * gates
        factor = Matrix(left, depth, index(1)).at(self.top, 0)
        turns = depth >> (packed.type is BF16_PAIR)
        lines = _padded(turns, tile.lanes)  # of a panel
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

        def arriving(row: Value, unit: _Lanes, earlier: _Step = earlier, now: _Step = now) -> Value:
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


def step(call: Call, cell: Cell, back: bool) -> Launch:
    """One step of a cell, or of its gradient. The last operand has the state's shape."""
    state = call.operands[-1]
    kernel = (step_back if back else step_kernel, state.dtype.element, cell)
    nanoseconds = state.numel * cell.gates * 0.3
    return bind(call, kernel, state.shape[1:], items=state.shape[0], nanoseconds=nanoseconds)


def _tile(rows: int, lanes: int) -> Tile:
    roomy = jit.host().registers >= 32
    if rows <= 2:
        return Tile(rows, 8 if roomy else 4, lanes)
    # Each strip of rows reads the whole weight again, from the L2 cache at best.
    shapes = ((6, 4), (8, 2), (5, 4), (4, 4)) if roomy else ((6, 2), (5, 2), (4, 3))
    return Tile(*min(shapes, key=lambda shape: rounded(rows, shape[0])), lanes)


def _shared_block(
    batch: int, units: int, gates: int, lanes: int, team: int
) -> tuple[Tile, int, int]:
    """The tile, and an item's rows and units. Rows are cut too if there are too few panels."""
    stacks = -(-batch // _BLOCK_ROWS)
    tile = _tile(-(-batch // stacks), lanes)
    if team > 2 and (tile.vectors == 3 or units < team * tile.columns):
        tile = tile._replace(vectors=2)  # narrower panels share out evenly
    whole_panels = tile.columns // math.gcd(tile.vectors, gates)  # in units
    span = rounded(-(-units // team), whole_panels)
    strips = -(-batch // tile.rows)
    stacks = max(stacks, min(team // -(-units // span), strips))
    return tile, min(-(-strips // stacks) * tile.rows, batch), span


def _packer(
    name: str, weight: Spec, tile: Tile, transposes: bool, gates: int
) -> tuple[Launch, Spec]:
    depth, columns = weight.shape[::-1] if transposes else weight.shape
    units = columns // gates
    panels = -(-rounded(units, tile.lanes) * gates // tile.columns)
    lines = rounded(depth // 2 if weight.dtype.element is BF16 else depth, tile.lanes)
    packed = weight.fresh(widened(weight.dtype), (panels, lines, tile.columns))  # a pair is as wide
    kernel = (pack, weight.dtype.element, tile.vectors, transposes)
    call, sizes = Call(name, [packed], [weight]), PackSizes(depth, units, gates)
    return bind(call, kernel, sizes, items=panels, nanoseconds=packed.nbytes / 30), packed


def sequence(call: Call, course: Course, back: bool, keeps: bool) -> Launch | None:
    """All steps, in place. None for 16-bit floats, unless they can be multiplied in whole pairs.

    The last operands are the recurrent weight, the projection's, and the row at which each step
    starts, followed by the number of all rows.
    """
    *others, weight, projection, starts = call.operands
    cell, batch, units, team = course.cell, course.batch, course.units, threads.count()
    type, projects = weight.dtype.element, bool(course.projection)
    lanes, has_pairs = jit.host().lanes(type), type is BF16 and jit.host().multiplies_pairs
    if type.kind == "h" and (not has_pairs or units % 2 or course.projection % 2):
        return None
    # Few rows leave the multipliers waiting for the weight.
    step_time = (
        weight.nbytes * (batch + 2) * _NANOSECONDS_PER_BYTE + batch * units * cell.gates * 0.3
    )
    # Threads that share the units must meet after every step, so they share rows if they can.
    few_rows = batch < team * (_FEW_ROWS if weight.nbytes < _CACHED_BYTES else 3 * _FEW_ROWS)
    splits = team > 1 and few_rows and step_time > _SHARED_STEP_NANOSECONDS and not projects
    if splits:
        tile, height, span = _shared_block(batch, units, 1 if back else cell.gates, lanes, team)
    else:
        height = -(-batch // rounded(-(-batch // _BLOCK_ROWS), team))
        tile, span = _tile(height, lanes), rounded(units, lanes)
    items = -(-batch // height) * -(-units // span)

    pack, packed = _packer(call.name, weight, tile, not back, 1 if back else cell.gates)
    pack_projection, packed_projection = (
        _packer(call.name, projection, tile, not back, 1) if projects else (None, projection)
    )
    # The first step forward, and the last one back, has no rows: it moves the initial state.
    first, last = back - 1, course.steps + back
    width, descends = course.projection or units, course.reverse != back
    streams = weight.nbytes > _STREAMED_BYTES and height > tile.rows
    run = bind(
        call._replace(operands=[*others, packed, packed_projection, starts, int, int]),
        (backward if back else forward, Form(type, tile, cell, projects, streams)),
        Sizes(units, width, keeps, batch, height, span, course.steps, descends),
        items=items,
        nanoseconds=max(step_time, 8000) if splits else step_time * course.steps,
    )

    def launch(*tensors: Tensor) -> Any:
        *others, weight, projection, starts = tensors
        others += pack(weight), pack_projection(projection) if pack_projection else projection
        if not splits:
            return run(*others, starts, first, last)
        for number in range(first, last):
            run(*others, starts, number, number + 1)
        return others[0]

    return composed(call, launch)
