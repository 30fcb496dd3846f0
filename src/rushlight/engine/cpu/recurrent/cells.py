"""A cell's step alone, and the walk across a row of units that sequences share with it."""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.core.element_types import Type
from rushlight.engine.cpu.matmul.factors import joined
from rushlight.engine.cpu.matmul.tiles import (
    Tile,
    counts,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.cells import Cell
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, index


class Units:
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


def across(type: Type, first: Value, last: Value, units: Value) -> Iterator[Units]:
    """Two registers at a time, as one alone would wait on a cell's long chain of steps."""
    lanes = target().lanes(type)
    rest = first + ((last - first) & -2 * lanes)
    for at in loop(first, rest, 2 * lanes):
        yield Units(at, None, 2 * lanes, units)
    for at in loop(rest, last, lanes):
        for (count,) in counts(last - at, Tile(1, 1, lanes)):
            yield Units(at, count, lanes, units)


def _rows(task: Task, type: Type, widths: list[int]) -> Iterator[tuple[list[Pointer], Units]]:
    """An item is a row of each tensor, which is so many times as wide as there are units."""
    starts, units = [task.pointer(type) for _ in widths], task.size()
    for row in task.items():
        lines = [start + row * units * width for start, width in zip(starts, widths, strict=True)]
        for unit in across(type, index(0), units, units):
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
