"""The register tile that all products share, and the packing and fetching that feed it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from rushlight.core.element_types import ADDRESS, BF16, BF16_PAIR, F32, I64, U8, U16, U32, Type
from rushlight.engine.cpu.matmul.factors import Sum, pointer_to, turned
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, repeat, when
from rushlight.engine.language.memory import Index, Pointer, Variable, stack
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import Value, select, smaller

LINE_BYTES = 64
TURNS_A_FETCH = 16  # of the tile's loop

# How an operand reaches the tile.
IN_PLACE, FROM_ROWS, FROM_COLUMNS, FROM_ANYWHERE = "in place", "rows", "columns", "anywhere"


class Tile(NamedTuple):
    """The block of the result that is held in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def tile_for(machine: Target, type: Type, rows: int, columns: int) -> Tile:
    lanes, parts = machine.lanes(type, F32), 1 + (type.kind == "c")
    if columns <= lanes:
        return Tile(10 // parts, 1, lanes)
    if rows == 1:
        return Tile(1, 4, lanes)
    if machine.registers < 32:
        return Tile(6 // parts, 2, lanes)
    return Tile(8 // parts, 2, lanes) if columns <= 2 * lanes else Tile(6 // parts, 4, lanes)


class Matrix(NamedTuple):
    start: Pointer
    down: Value  # stride between rows
    along: Value  # stride between columns

    def at(self, row: Value | int, column: Value | int) -> Matrix:
        return self.shifted(self.down * row + self.along * column)

    def shifted(self, offset: Value) -> Matrix:
        return self._replace(start=self.start + offset)

    def flipped(self) -> Matrix:
        return Matrix(self.start, self.along, self.down)

    def row(self, number: Value | int) -> Pointer:
        return self.start + self.down * number

    def unless(self, condition: Value, other: Matrix) -> Matrix:
        start = pointer_to(
            self.start.type, select(condition, other.start.address, self.start.address)
        )
        strides = (select(condition, *pair) for pair in zip(other[1:], self[1:], strict=True))
        return Matrix(start, *strides)


def counts(width: Value, tile: Tile) -> Iterator[Sequence[Value | None]]:
    """The `count` of each of a tile's vectors; traced once more where masks are slow."""
    partial = [width - vector * tile.lanes for vector in range(tile.vectors)]
    if target().has_masks:
        yield partial
    else:
        for whole in cases(width >= tile.columns):
            yield [None] * tile.vectors if whole else partial


_START, _PITCH, _RUNS, _RUN, _PIECES, _SHARE, _AHEAD_WORDS = range(7)


class Ahead(NamedTuple):
    """Runs of memory that will be wanted next. Tiles ask for them, a few pieces at a time.

    A piece is some cache lines of one run; the first pieces of all runs come before any second.
    """

    lines: int
    state: Pointer

    @staticmethod
    def idle(lines: int) -> Ahead:
        state = stack(I64, _AHEAD_WORDS)
        for word in range(_AHEAD_WORDS):
            state[word] = 0
        return Ahead(lines, state)

    def aim_at(self, matrix: Matrix, rows: Value, columns: Value, share: Index) -> None:
        """`share`: how many pieces each call of `fetch` asks for."""
        state, size, piece = self.state, matrix.start.type.bytes, self.lines * LINE_BYTES
        by_rows = matrix.along == 1
        state[_START], state[_RUN], state[_SHARE] = matrix.start.address.to(I64), 0, share
        state[_PITCH] = select(by_rows, matrix.down, matrix.along) * size
        state[_RUNS] = runs = select(by_rows, rows, select(matrix.down == 1, columns, 0))
        state[_PIECES] = (select(by_rows, columns, rows) * size + (piece - 1)) // piece * runs

    def fetch(self) -> None:
        state = self.state
        for _ in loop(smaller(state[_SHARE], state[_PIECES])):
            first = Pointer(U8, (state[_START] + state[_RUN] * state[_PITCH]).to(ADDRESS))
            for line in range(1, self.lines + 1):
                (first + (line * LINE_BYTES - 1)).prefetch()
            state[_PIECES] -= 1
            state[_RUN] += 1
            with when(state[_RUN] == state[_RUNS]):
                state[_RUN] = 0
                state[_START] += self.lines * LINE_BYTES

    def during(self, turns: Value) -> Iterator[Value]:
        """`loop(turns)`, fetching on the way."""
        done = Variable(0)
        with repeat() as leave_if:
            first, is_busy = done.value, self.state[_PIECES] > 0
            done.value = last = select(is_busy, smaller(first + TURNS_A_FETCH, turns), turns)
            self.fetch()
            yield from loop(first, last)
            leave_if(last >= turns)


class Fetching(Protocol):
    def during(self, turns: Value) -> Iterator[Value]: ...


def sum_products(
    tile: Tile, type: Type, steps: Iterable[tuple[Iterable[Value], Pointer]]
) -> list[list[Value]]:
    """A tile of sums. Each step of a loop gives a factor for each row, and a line of columns."""
    sums = [[Sum(type, tile.lanes) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    for scales, line in steps:
        factors = [
            (line + at).load(tile.lanes).widen() for at in range(0, tile.columns, tile.lanes)
        ]
        for scale, row_sums in zip(scales, sums, strict=True):
            for factor, total in zip(factors, row_sums, strict=True):
                total.add(scale, factor)
    return [[total.value for total in row_sums] for row_sums in sums]


def multiply(
    tile: Tile,
    left: Matrix,
    right: Matrix,
    rows: Value,
    depth: Value,
    ahead: Fetching | None = None,
) -> list[list[Value]]:
    """A tile of `left @ right`. `right` has a whole tile's adjacent columns; spare rows repeat."""
    left_rows = [left.row(smaller(rows - 1, row)) for row in range(tile.rows)]

    def scale(row: Pointer, step: Value) -> Value:
        if (row.type, right.start.type) == (BF16, BF16_PAIR):
            return (row + 2 * step).load(2).bits_as(BF16_PAIR)
        return row[step * left.along]

    turns = ahead.during(depth) if ahead else loop(depth)
    steps = (((scale(row, step) for row in left_rows), right.row(step)) for step in turns)
    return sum_products(tile, right.start.type, steps)


def pack_panel(
    how: str,
    tile: Tile,
    panel: Pointer,
    right: Matrix,
    depth: Value,
    width: Value,
    pitch: Value | None = None,
) -> None:
    """Copy `width` columns into rows of `tile.columns`. Up to a vector of spare rows is written.

    The rows are adjacent unless they have a `pitch`. A panel of pairs takes two rows of `right`
    into each of its own.
    """
    lanes, joined = tile.lanes, 1 + (panel.type is BF16_PAIR)
    down = tile.columns if pitch is None else pitch
    if how == FROM_COLUMNS:
        for first in loop(0, tile.columns, lanes):
            for step in loop(0, depth, lanes * joined):
                corner = right.start + step
                for (count,) in counts(depth - step, tile._replace(vectors=1)):
                    numbers = (smaller(first + lane, width - 1) for lane in range(lanes))
                    columns = (corner + each * right.along for each in numbers)
                    block = [load_as(panel.type, each, lanes, count) for each in columns]
                    for lane, line in enumerate(turned(block)):
                        (panel + ((step // joined + lane) * down + first)).store(line)
        return
    stride = right.along if how == FROM_ANYWHERE else None

    def copy(step: Value, rows: int, limits: Sequence[Value | None]) -> None:
        for at, count in zip(range(0, tile.columns, lanes), limits, strict=True):
            lines = [
                right.at(step + row, at).start.load(lanes, count, stride) for row in range(rows)
            ]
            if joined == 2:
                low, *high = (line.bits_as(U16).to(U32) for line in lines)
                lines = [low | high[0] << 16 if high else low]
            (panel + (step // joined * down + at)).store(lines[0])

    for limits in counts(width, tile):
        for step in loop(0, depth & -joined, joined):
            copy(step, joined, limits)
        if joined == 2:
            with when(depth & 1 == 1):
                copy(depth - 1, 1, limits)


def load_as(
    type: Type, source: Pointer, lanes: int, count: Value | None, stride: Value | None = None
) -> Value:
    if type is BF16_PAIR:
        return source.load(2 * lanes, count, stride).bits_as(type)
    return source.load(lanes, count, stride).widen()
