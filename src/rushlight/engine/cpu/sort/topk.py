"""A few ranks of a long row, found without sorting it. Keys and rows are as in `kernels`."""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.core.element_types import BOOL, I32, I64, U16, Type
from rushlight.engine.cpu.sort.kernels import LANES, SHORT_ROW, Rows, lowest_lane, rank_by_counting
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import any_lane
from rushlight.engine.formulas.ordering import key_type
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, first_lanes, stack
from rushlight.engine.language.values import (
    Value,
    constant,
    fold,
    intrinsic,
    iota,
    larger,
    pack,
    select,
    smaller,
)

_SAMPLED_ROUNDS = 24


class _Selector:
    """Holds a row's keys, and finds that of a rank by keeping one side of a pivot at a time."""

    def __init__(self, rows: Rows, type: Type) -> None:
        self.rows, self.type, self.lanes = rows, type, target().lanes(type)
        self.keys = rows.task.scratch(type, 2 * (rows.sizes.length + LANES))
        self.rest = self.keys + (rows.sizes.length + LANES)

    def fill(self) -> None:
        for at, count in vectors(self.rows.sizes.length, self.lanes):
            (self.keys + at).store(self.rows.keys(at, count, self.lanes))

    def walk(self, keys: Pointer, size: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each vector's position, its keys, and which of its lanes count."""
        for at, count in vectors(size, self.lanes):
            real = (
                constant(BOOL, 1, self.lanes) if count is None else first_lanes(count, self.lanes)
            )
            yield at, (keys + at).load(self.lanes), real

    def tally(self, keys: Pointer, size: Value, pivot: Value) -> list[Value]:
        """How many keys are below the pivot, and how many are not above it."""
        counts = [Variable(constant(self.type, 0, self.lanes)) for _ in range(2)]
        for _, own, real in self.walk(keys, size):
            for count, mask in zip(counts, (own < pivot, own <= pivot), strict=True):
                count.value = select(mask & real, count.value + 1, count.value)
        return [fold(count.value, lambda a, b: a + b).to(I64) for count in counts]

    def _guess(self, keys: Pointer, size: Value, rank: Value) -> Value:
        """From evenly spaced samples; of so few keys that all are taken, the very one."""
        spacing, taken = larger(size // LANES, 1), smaller(size, LANES)
        samples = [
            select(taken > at, keys[(spacing >> 1) + at * spacing], -1) for at in range(LANES)
        ]
        own = pack(samples)
        reached = sum(((each <= own).to(I32) for each in samples), constant(I32, 0))
        wanted = select(size <= LANES, rank, 1 + rank * (LANES - 2) // size)
        return fold(select(reached > wanted.to(I32), own, -1), smaller)

    def find(self, wanted: Value) -> tuple[Value, Value]:
        """The key of a rank, and how many equal ones come before that rank."""
        source = Variable(self.keys.address)
        size = Variable(self.rows.sizes.length)
        rank = Variable(wanted)
        low, high, pivot = (Variable(constant(self.type, each)) for each in (0, -1, 0))
        rounds = Variable(0)
        with repeat() as leave_if:
            keys = Pointer(self.type, source.value)
            # Halving the range bounds the rounds, however the samples mislead.
            middle = low.value + ((high.value - low.value) >> 1)
            guess = self._guess(keys, size.value, rank.value)
            pivot.value = select(rounds.value < _SAMPLED_ROUNDS, guess, middle)
            below, reached = self.tally(keys, size.value, pivot.value)
            is_lower, is_higher = rank.value < below, rank.value >= reached
            rank.value -= select(is_lower, 0, select(is_higher, reached, below))
            leave_if(~(is_lower | is_higher))
            high.value = select(is_lower, pivot.value - 1, high.value)
            low.value = select(is_higher, pivot.value + 1, low.value)
            kept = Variable(0)
            for _, own, real in self.walk(keys, size.value):
                inside = own - low.value <= high.value - low.value
                kept.value += (self.rest + kept.value).store_chosen(own, inside & real)
            source.value, size.value, rounds.value = self.rest.address, kept.value, rounds.value + 1
        return pivot.value, rank.value


def select_each(task: Task, stored: Type, strided: bool, nan_wins: bool, skips_nan: bool) -> None:
    """For a rank or two. With `skips_nan`, the one rank is the middle one of the row's numbers."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows = Rows(task, stored, strided)
    selector = _Selector(rows, key_type(stored))
    for _ in rows.items():
        selector.fill()
        first = rows.sizes.first
        if skips_nan:
            numbers, _ = selector.tally(
                selector.keys, rows.sizes.length, constant(selector.type, -1)
            )
            first = larger(numbers - 1, 0) >> 1
        for place in loop(rows.sizes.ranks):
            key, earlier = selector.find(first + place)
            left, at, ties = Variable(earlier), Variable(0), Variable(constant(U16, 0))
            with repeat() as leave_if:
                ties.value = ((selector.keys + at.value).load(LANES) == key).bits_as(U16)
                found = intrinsic("ctpop", ties.value).to(I64)
                leave_if(found > left.value)
                left.value, at.value = left.value - found, at.value + LANES
            for _ in loop(left.value):
                ties.value &= ties.value - 1
            rows.write(values, indices, place, at.value + lowest_lane(ties.value))
        if nan_wins:
            rows.prefer_nan(values, indices)


def select_first(task: Task, stored: Type, strided: bool) -> None:
    """For up to `SHORT_ROW` ranks from the first on: finds the last, and orders what beats it."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows = Rows(task, stored, strided)
    selector = _Selector(rows, key_type(stored))
    keys = stack(selector.type, SHORT_ROW + LANES)
    places, ties, ranked = (stack(I32, SHORT_ROW + LANES) for _ in range(3))
    for _ in rows.items():
        selector.fill()
        bar, earlier = selector.find(rows.sizes.ranks - 1)
        better, tied = Variable(0), Variable(0)
        for at, own, real in selector.walk(selector.keys, rows.sizes.length):
            index = at.to(I32) + iota(I32, selector.lanes)
            (places + better.value).store_chosen(index, (own < bar) & real)
            better.value += (keys + better.value).store_chosen(own, (own < bar) & real)
            with when((tied.value <= earlier) & any_lane(own == bar)):
                tied.value += (ties + tied.value).store_chosen(index, own == bar)
        rank_by_counting(keys, better.value, ranked)
        for place in loop(better.value):
            rows.write(values, indices, place, places[ranked[place]].to(I64))
        for place in loop(earlier + 1):
            rows.write(values, indices, better.value + place, ties[place].to(I64))
