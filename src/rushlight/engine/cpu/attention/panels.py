"""Attention's work space: panels that have a query a lane, and copies of a block of keys.

Keys and values are only ever left operands of the register tile. The rows of one head often lie a
power of two apart, where they would share a few cache sets, so a block that is used often is copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rushlight.core.element_types import BF16_PAIR, Type
from rushlight.engine.cpu.matmul.factors import paired
from rushlight.engine.cpu.matmul.tiles import (
    FROM_COLUMNS,
    FROM_ROWS,
    Matrix,
    Tile,
    counts,
    multiply,
    pack_panel,
)
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import narrowed
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.memory import Index, Pointer
from rushlight.engine.language.values import (
    Value,
    constant,
    index,
    smaller,
    transpose,
)

_CROWDING_BYTES = 2048  # rows that lie a multiple of this apart fall into few cache sets
_REPAYING_USES, _ROWS_AHEAD = 3, 8


def lines_for(type: Type, terms: Value) -> Value:
    """The rows of a panel that hold so many terms of a sum."""
    return (terms + 1) >> 1 if type is BF16_PAIR else terms


class Panel:
    """Scratch rows, each as wide as a tile."""

    def __init__(self, start: Pointer, tile: Tile) -> None:
        self.start, self.tile = start, tile
        self.matrix = Matrix(start, index(tile.columns), index(1))

    def _places(self, row: Index) -> list[Pointer]:
        line = self.matrix.row(row)
        return [line + vector * self.tile.lanes for vector in range(self.tile.vectors)]

    def __getitem__(self, row: Index) -> list[Value]:
        return [place.load(self.tile.lanes) for place in self._places(row)]

    def __setitem__(self, row: Index, values: list[Value]) -> None:
        for place, value in zip(self._places(row), values, strict=True):
            place.store(value)

    def fill(self, row: Index, value: Value) -> None:
        self[row] = [value.broadcast(self.tile.lanes)] * self.tile.vectors

    def clear(self, rows: Value) -> None:
        for row in loop(rows):
            self.fill(row, constant(self.start.type, 0))

    def scale(self, rows: Value, factor: Value) -> None:
        for row in loop(rows):
            self[row] = [each * factor for each in self[row]]

    def read(self, source: Matrix, rows: Value, queries: Value, how: str = FROM_COLUMNS) -> None:
        """Become the transpose of `source`, which has a query a row."""
        pack_panel(how, self.tile, self.start, source.flipped(), rows, queries)

    def write(self, result: Matrix, rows: Value, queries: Value) -> None:
        """The reverse of `read`."""
        lanes = self.tile.lanes
        for first in loop(0, queries, lanes):
            for top in loop(0, rows, lanes):
                block = [self.matrix.at(top + at, first).start.load(lanes) for at in range(lanes)]
                lines = transpose(block)
                for (count,) in counts(rows - top, self.tile._replace(vectors=1)):
                    for lane in reversed(range(lanes)):  # spare lanes land on the last query first
                        line = result.row(smaller(first + lane, queries - 1))
                        (line + top).store(narrowed(lines[lane], line.type), count)

    def times(self, left: Matrix, rows: Value, depth: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Each row of `left @ self`, with its number. Spare rows repeat the last."""
        lines, height = lines_for(self.start.type, depth), self.tile.rows
        for top in loop(0, rows, height):
            sums = multiply(self.tile, left.at(top, 0), self.matrix, rows - top, lines)
            for row, values in enumerate(sums):
                yield top + row, values


class Panels:
    """Room for so many panels, with spare rows for whole tiles and transposes."""

    def __init__(self, task: Task, type: Type, tile: Tile, rows: Index, count: int = 1) -> None:
        self._tile, self._size = tile, (index(rows) + tile.lanes + tile.rows) * tile.columns
        self._start = task.scratch(type, self._size * count)

    def __getitem__(self, slot: Index) -> Panel:
        return Panel(self._start + self._size * slot, self._tile)


class Rows:
    """A block of keys or values, which is copied if that will be repaid."""

    def __init__(self, task: Task, type: Type, block: Value, width: Value) -> None:
        self._width, self._lanes = width, target().vector_bytes // type.bytes
        pitch = (width + (self._lanes - 1)) & -self._lanes | self._lanes  # an odd number of vectors
        self._copy = Matrix(task.scratch(type, block * pitch), pitch, index(1))

    def take(self, source: Matrix, keys: Value, uses: Value) -> None:
        is_crowded = source.down * source.start.type.bytes & (_CROWDING_BYTES - 1) == 0
        copies = is_crowded & (uses >= _REPAYING_USES) & (source.along == 1)
        with when(copies):
            for key in loop(keys):
                for at, count in vectors(self._width, self._lanes):
                    (source.row(key + _ROWS_AHEAD) + at).prefetch()
                    (self._copy.row(key) + at).store(
                        (source.row(key) + at).load(self._lanes, count)
                    )
        self.matrix = source.unless(copies, self._copy)

    def flipped(self) -> Matrix:
        return self.matrix.flipped()


class PairedRows:
    """A copy for sums over bfloat16 keys: each feature of a key is paired with the next key's."""

    def __init__(self, task: Task, tile: Tile, block: Value, width: Value) -> None:
        self._tile, self._width = Tile(1, 2, tile.lanes), width
        self._pitch = (width + (self._tile.columns - 1)) & -self._tile.columns | tile.lanes
        self._start = task.scratch(BF16_PAIR, lines_for(BF16_PAIR, block) * self._pitch)

    def take(self, source: Matrix, keys: Value, uses: Value) -> None:
        for at in loop(0, self._width, self._tile.columns):
            shape = keys, self._width - at, self._pitch
            pack_panel(FROM_ROWS, self._tile, self._start + at, source.at(0, at), *shape)

    def flipped(self) -> Matrix:
        return Matrix(self._start, index(1), self._pitch)


def fill_by_keys(panel: Panel, keys: Value, compute: Callable[[Value], list[Value]]) -> None:
    """Give a panel that is a factor each key's `compute(key)`, rounded if it holds pairs."""
    if panel.start.type is not BF16_PAIR:
        for key in loop(keys):
            panel[key] = compute(key)
        return
    for key in loop(0, keys & -2, 2):
        panel[key >> 1] = [*map(paired, compute(key), compute(key + 1))]
    with when(keys & 1 == 1):
        panel[keys >> 1] = [paired(each, each.like(0)) for each in compute(keys - 1)]
