"""The frame of a kernel that makes several passes over each row of an [outer, length, inner] tensor.

A row that fits its threads' registers is read from memory once. Which thread has which element
depends only on sizes, so sums are the same at any alignment.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import Any, NamedTuple

from rushlight.core.element_types import BOOL, F64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cuda import vectors
from rushlight.engine.cuda.launch import BUSY, Wide, bind
from rushlight.engine.cuda.reduce import Running
from rushlight.engine.cuda.thread import LARGEST_TEAM, WARP, State, Thread, divided, pairwise
from rushlight.engine.formulas.statistics import sums_of_products
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import Value, constant, index, select, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call, Recipe

Source = Pointer | Value  # a tensor, or a number that stands for each element
_PIECES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # so that lengths share kernels
_BYTES_IN_FLIGHT = 64  # from each thread, which is what keeps the memory busy
_HELD_BYTES = 128  # half the registers that a thread of the largest block has
_FEWEST_NEIGHBOURS = 8  # threads that read side by side, and so use whole cache lines


class Layout(NamedTuple):
    """In each turn, each of a row's `width` threads has `pieces` runs of `lanes` elements."""

    width: int
    lanes: int
    pieces: int
    held: bool  # whether one turn covers the row
    strided: bool  # whether `inner` is more than 1
    aligned: bool = False

    @property
    def team(self) -> int:
        """Short rows share a warp."""
        return max(self.width, WARP) if self.width > 1 else 1


class Turn:
    """One thread's elements of a stretch of a row. Values come as flat lists, piece after piece."""

    def __init__(self, rows: Rows, start: Value) -> None:
        self._rows, self._layout = rows, rows.layout
        width, lanes, pieces, held, *_ = rows.layout
        first, whole = start + rows.lane * lanes, _PIECES[_PIECES.index(pieces) - 1] * held
        self._positions = [first + piece * width * lanes for piece in range(pieces)]
        self._inside = [
            constant(BOOL, True) if piece < whole else at < rows.length
            for piece, at in enumerate(self._positions)
        ]
        self._loaded: dict[int, list[Value]] = {}

    def _load(self, source: Source, offset: Callable[[Value], Value]) -> list[Value]:
        """A piece past the end repeats the row's first, as a branch would hold up later loads."""
        lanes, type = self._layout.lanes, self._rows.type
        if isinstance(source, Value):
            return [source.to(type)] * (lanes * self._layout.pieces)
        if id(source) not in self._loaded:
            pairs = zip(self._inside, self._positions, strict=True)
            places = [source + offset(select(inside, at, 0)) for inside, at in pairs]
            runs = [vectors.load(place, lanes, self._layout.aligned) for place in places]
            self._loaded[id(source)] = [value.to(type) for run in runs for value in run]
        return self._loaded[id(source)]

    def read(self, source: Pointer) -> list[Value]:
        return self._load(source, self._rows.offset)

    def columns(self, source: Source) -> list[Value]:
        """The elements of a vector that is as long as a row."""
        return self._load(source, lambda at: at)

    def _runs(self, values: Sequence[Value]) -> Iterator[tuple[Value, Value, Sequence[Value]]]:
        lanes = self._layout.lanes
        runs = [values[at : at + lanes] for at in range(0, len(values), lanes)]
        return zip(self._inside, self._positions, runs, strict=True)

    def write(self, target: Pointer, values: Sequence[Value]) -> None:
        for inside, at, run in self._runs(values):
            with when(inside & self._rows.exists):
                vectors.store(target + self._rows.offset(at), run, self._layout.aligned)

    def sum(self, values: Sequence[Value]) -> Value:
        """These few are added pairwise in their own precision; the result is a float64."""
        runs = [select(inside, folded(run, add), 0) for inside, _, run in self._runs(values)]
        return folded(runs, add).to(F64)


def folded(values: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    return pairwise([[value] for value in values], combine)[0]


class Rows:
    """type: what elements are read as. `lane` is the thread's number among those of its row."""

    def __init__(self, thread: Thread, layout: Layout, type: Type) -> None:
        self.thread, self.layout, self.type = thread, layout, type
        self.count, self.length, self._inner = thread.sizes(3)
        self._neighbour, self.lane = divided(thread.lane, index(layout.width))

    def numbers(self) -> Iterator[Value]:
        """The launch's items for this thread. The last may be too large, to fill a warp."""
        for item in self.thread.items():
            yield item * (self.layout.team // self.layout.width) + self._neighbour

    def enter(self, row: Value) -> Value:
        """For a row that doesn't exist, the last is read again, and nothing is written."""
        self.exists, row = row < self.count, smaller(row, self.count - 1)
        self.origin = row * self.length
        if self.layout.strided:
            outer, column = divided(row, self._inner)
            self.origin = outer * self.length * self._inner + column
        self._first = Turn(self, index(0))
        return row

    def items(self) -> Iterator[Value]:
        return map(self.enter, self.numbers())

    def offset(self, position: Value) -> Value:
        return self.origin + (position * self._inner if self.layout.strided else position)

    def turns(self) -> Iterator[Turn]:
        """One pass over the row. A held row's passes share a Turn, which loads each tensor once."""
        width, lanes, pieces, held, *_ = self.layout
        if held:
            return iter([self._first])
        return (Turn(self, start) for start in loop(0, self.length, width * lanes * pieces))

    def across(self, state: State, combine: Callable[..., Any]) -> State:
        return self.thread.across_team(state, combine, self.layout.width)

    def sums(self, terms: Callable[[Turn], Sequence[Sequence[Value]]], count: int = 1) -> State:
        """The row's sums, in float64, of `count` kinds of term."""
        running = Running(((F64, 0),) * count, sums_of_products)
        for turn in self.turns():
            running.absorb(*map(turn.sum, terms(turn)))
        return self.across(running.state, sums_of_products)


def layout_for(spec: Spec, length: int, inner: int = 1, kept: int = 1) -> Layout:
    """kept: how many values the kernel keeps for each element: 1, 2 or 4."""
    stored, is_large = spec.dtype.element, spec.numel >= vectors.MANY
    lanes = vectors.lanes_for(stored.bytes, [length]) if is_large and inner == 1 else 1
    runs = length // lanes
    # The pieces that a thread can hold, and those that it should. Four values need a smaller block.
    most = _HELD_BYTES // min(kept, 2) // (stored.widened.bytes * lanes)
    usual = min(_BYTES_IN_FLIGHT // (stored.bytes * lanes), most, 16 if is_large else 4)
    widest = LARGEST_TEAM if kept <= 2 else LARGEST_TEAM // 2
    if inner > 1 and (length <= most or (inner >= WARP and spec.numel >= length * BUSY // WARP)):
        widest = 1  # neighbouring threads take neighbouring rows
    width = 1
    while width < widest and width < runs:
        # Two blocks that fit a multiprocessor take turns to wait, so the largest is a last resort.
        pieces = usual if 2 * width < LARGEST_TEAM else most
        if width >= _FEWEST_NEIGHBOURS and width * pieces >= runs:
            break
        width *= 2
    if width * most < runs:
        return Layout(width, lanes, min(usual, most // 2), False, inner > 1)
    pieces = next(each for each in _PIECES[1:] if width * each >= runs)
    return Layout(width, lanes, pieces, True, inner > 1)


def by_rows(
    call: Call,
    kernel: Recipe,
    layout: Layout,
    count: int,
    length: int,
    inner: int = 1,
    *more: int,
    items: int | None = None,
) -> Launch:
    """The kernel takes the layout first, and `more` sizes last. By default each row is an item."""
    items = count if items is None else items
    items = -(-items // (layout.team // layout.width)) if length else 0
    wide = None
    if layout.lanes > 1:
        held = map(stored_as, (*call.results, *call.operands))
        alignments = [vectors.alignment(each, layout.lanes) for each in held]
        wide = Wide((kernel[0], layout._replace(aligned=True), *kernel[1:]), items, alignments)
    narrow, sizes = (kernel[0], layout, *kernel[1:]), [count, length, inner, *more]
    return bind(call, narrow, sizes, items=items, team=layout.team, wide=wide)
