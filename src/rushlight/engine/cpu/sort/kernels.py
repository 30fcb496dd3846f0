"""Stable sorting and selection, on unsigned keys that order as their elements do.

NaN is the largest value, and the two zeros are equal. Few elements are ranked in registers. For
more, `pack` joins each key and its index into one word, the words are sorted, and `unpack` reads them.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from functools import partial

from rushlight.core.element_types import BOOL, I32, I64, U16, U64, Type
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.lanes import patched
from rushlight.engine.formulas.ordering import from_key, key_type, order_key
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, first_lanes, stack
from rushlight.engine.language.values import (
    Value,
    constant,
    fold,
    intrinsic,
    iota,
    larger,
    select,
    shuffle,
    smaller,
)
from rushlight.engine.language.values import pack as packed

LANES = 16  # so that a mask is a U16
_LONGEST_MOVE = 32
SHORT_ROW = 512
BLOCK = 1 << 14
Sizes = namedtuple("Sizes", "length flip first ranks bits stride result_stride")
Abreast = namedtuple("Abreast", "height down result_down")


def lowest_lane(mask: Value) -> Value:
    return intrinsic("ctpop", (mask & -mask) - 1).to(I64)


class Rows:
    """An item is a row of the input, and of the results if the kernel has them."""

    def __init__(self, task: Task, stored: Type, strided: bool, tags: int = 0) -> None:
        self.task, self.strided, self.input = task, strided, task.pointer(stored)
        self.sizes = task.read(Sizes)
        self.flip = self.sizes.flip.to(key_type(stored))  # all ones to descend
        self.index_mask = ((1 << self.sizes.bits) - 1).to(U64)
        self.grid = task.grid(2 + tags)

    def items(self) -> Iterator[Value]:
        for item in self.task.items():
            offset, self.result_offset, *self.tags = self.grid.offsets(item)
            self.row = self.input + offset
            yield item

    def load(self, at: Value, count: Value | None = None, lanes: int = LANES) -> Value:
        return (self.row + at * self.sizes.stride).load(
            lanes, count, self.sizes.stride if self.strided else None
        )

    def keys(self, at: Value, count: Value | None = None, lanes: int = LANES) -> Value:
        return order_key(self.load(at, count, lanes)) ^ self.flip

    def write(self, values: Pointer, indices: Pointer, rank: Value, index: Value) -> None:
        place = self.result_offset + rank * self.sizes.result_stride
        values[place], indices[place] = self.load(index, lanes=1), index

    def prefer_nan(self, values: Pointer, indices: Pointer) -> None:
        """Make the row's first NaN, if it has one, its only result."""
        found = Variable(self.sizes.length)
        for at, count in vectors(self.sizes.length, LANES):
            value = self.load(at, count).widen()
            mask = (value != value).bits_as(U16)
            with when(mask != 0):
                found.value = smaller(found.value, at + lowest_lane(mask))
        with when(found.value < self.sizes.length):
            self.write(values, indices, constant(I64, 0), found.value)


def _insert(kept: Variable, new: Value, later: Value) -> None:
    """Put `new` into the first of the `later` lanes, and move those up by one."""
    lanes = later.lanes
    up = [lanes, *range(lanes - 1)]
    moves = shuffle(later, up, constant(BOOL, 0, lanes))
    kept.value = select(moves, shuffle(kept.value, up, kept.value), select(later, new, kept.value))


def best(task: Task, stored: Type, strided: bool, nan_wins: bool) -> None:
    """Keeps a vector of the best so far in order, and skips whatever can't beat the last one wanted."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows, type = Rows(task, stored, strided), key_type(stored)
    wanted, width = rows.sizes.first + rows.sizes.ranks, LANES
    candidates, ranked = stack(type, LANES), stack(I32, width)
    for _ in rows.items():
        keys, places = Variable(constant(type, -1, width)), Variable(constant(I32, 0, width))
        bar = Variable(constant(type, -1))
        for at, count in vectors(rows.sizes.length, LANES):
            loaded = rows.keys(at, count)
            hopeful = (loaded < bar.value) | (at < wanted)
            if count is not None:
                hopeful &= first_lanes(count, LANES)
            with when(hopeful.bits_as(U16) != 0):
                pending = Variable(hopeful.bits_as(U16))
                candidates.store(loaded)
                with repeat() as leave_if:
                    lane = lowest_lane(pending.value)
                    key, index = candidates[lane], (at + lane).to(I32)
                    later = (key < keys.value) | (iota(I32, width) >= index)
                    _insert(keys, key, later)
                    _insert(places, index, later)
                    pending.value &= pending.value - 1
                    leave_if(pending.value == 0)
                bar.value = keys.value[wanted - 1]
        ranked.store(places.value)
        for rank in loop(rows.sizes.ranks):
            rows.write(values, indices, rank, ranked[rows.sizes.first + rank].to(I64))
        if nan_wins:
            rows.prefer_nan(values, indices)


def best_abreast(
    task: Task, stored: Type, strided: bool, nan_wins: bool, width: int, lanes: int, adjacent: bool
) -> None:
    """An item is `lanes` rows, each of which keeps its `width` best so far in its own lane."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows, type = Rows(task, stored, strided, 1), key_type(stored)
    abreast = task.read(Abreast)
    ranked = stack(I32, width * lanes)
    for _ in rows.items():
        count = smaller(abreast.height - rows.tags[0], lanes)
        top = rows.row
        result_top = rows.result_offset
        starts = [smaller(count - 1, lane) * abreast.down for lane in range(lanes)]
        keys = [Variable(constant(type, -1, lanes)) for _ in range(width)]
        places = [Variable(constant(I32, 0, lanes)) for _ in range(width)]
        first_nan = Variable(constant(I32, -1, lanes))
        for step in loop(rows.sizes.length):
            at = rows.sizes.length - 1 - step  # backwards, so that a tie displaces what is there
            column, index = top + at * rows.sizes.stride, at.to(I32)
            elements = (
                column.load(lanes, count) if adjacent else packed([column[s] for s in starts])
            )
            key = order_key(elements) ^ rows.flip
            for rank in reversed(range(width)):
                new, place = key, index
                if rank:
                    new = larger(key, keys[rank - 1].value)
                    place = select(key <= keys[rank - 1].value, places[rank - 1].value, index)
                places[rank].value = select(key <= keys[rank].value, place, places[rank].value)
                keys[rank].value = smaller(new, keys[rank].value)
            if nan_wins:
                first_nan.value = select(
                    elements.widen() != elements.widen(), index, first_nan.value
                )
        for rank, kept in enumerate(places):
            (ranked + rank * lanes).store(select(first_nan.value < 0, kept.value, first_nan.value))
        for wanted in loop(rows.sizes.ranks):
            for lane in loop(count):
                rows.row = top + lane * abreast.down
                rows.result_offset = result_top + lane * abreast.result_down
                found = ranked[(rows.sizes.first + wanted) * lanes + lane]
                rows.write(values, indices, wanted, found.to(I64))


def rank_by_counting(keys: Pointer, size: Value, ranked: Pointer) -> None:
    """Where each rank is among the keys, without a branch: a key's is the number that beat it."""
    type, ranks, lanes = keys.type, stack(I32, SHORT_ROW), target().lanes(keys.type)
    keys[size] = -1  # beats nothing, and lets the keys be taken in pairs
    for at in loop(0, size, lanes):
        own, places = (keys + at).load(lanes), at.to(type) + iota(type, lanes)
        end = smaller(at + lanes, size)
        counts = [Variable(constant(type, 0, lanes)) for _ in range(4)]  # so that none waits long

        def tally(count: Variable, beaten: Value) -> None:
            count.value = select(beaten, count.value + 1, count.value)

        for other in loop(0, at, 2):
            for turn in range(2):
                tally(counts[turn], keys[other + turn] <= own)
        for other in loop(at, end):
            key = keys[other]
            tally(counts[2], (key < own) | (key == own) & (other.to(type) < places))
        for other in loop(end, size, 2):
            for turn in range(2):
                tally(counts[3 * turn], keys[other + turn] < own)
        (ranks + at).store(sum((count.value for count in counts[1:]), counts[0].value))
    for at in loop(size):
        ranked[ranks[at]] = at


def compare_all(task: Task, stored: Type, strided: bool, nan_wins: bool) -> None:
    """For short rows."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows = Rows(task, stored, strided)
    keys, ranked = stack(key_type(stored), SHORT_ROW + 1), stack(I32, SHORT_ROW)
    for _ in rows.items():
        for at, count in vectors(rows.sizes.length, LANES):
            (keys + at).store(rows.keys(at, count))
        rank_by_counting(keys, rows.sizes.length, ranked)
        for place in loop(rows.sizes.ranks):
            rows.write(values, indices, place, ranked[rows.sizes.first + place].to(I64))
        if nan_wins:
            rows.prefer_nan(values, indices)


def _key_range(rows: Rows, length: Value) -> tuple[Value, Value]:
    first = rows.keys(constant(I64, 0), lanes=1).broadcast(LANES)
    low, high = Variable(first), Variable(first)
    for at, count in vectors(length, LANES):
        keys = rows.keys(at, count)
        keys = keys if count is None else select(first_lanes(count, LANES), keys, first)
        low.value, high.value = smaller(low.value, keys), larger(high.value, keys)
    return fold(low.value, smaller).to(U64), fold(high.value, larger).to(U64)


def count_values(task: Task, stored: Type, strided: bool) -> None:
    """A whole sort of integers, by counting each value. Refuses a row whose range is too wide."""
    values, indices = task.pointer(stored), task.pointer(I64)
    rows, most = Rows(task, stored, strided), task.size()
    buckets, starts = task.scratch(U16, rows.sizes.length + LANES), task.scratch(I64, most)
    lanes = target().lanes(stored)
    for _ in rows.items():
        low, high = _key_range(rows, smaller(rows.sizes.length, 4 * LANES))  # to give up early
        task.refuse_if(high - low >= most.to(U64))
        low, high = _key_range(rows, rows.sizes.length)
        task.refuse_if(high - low >= most.to(U64))
        for bucket in loop((high - low).to(I64) + 1):
            starts[bucket] = 0
        for at, count in vectors(rows.sizes.length, LANES):
            own = rows.keys(at, count) - low.to(rows.flip.type)
            # Another thread may have changed the row.
            (buckets + at).store(smaller(own, (high - low).to(own.type)))
        for at in loop(rows.sizes.length):
            starts[buckets[at].to(I64)] += 1
        next_start = Variable(rows.result_offset)
        for bucket in loop((high - low).to(I64) + 1):
            start, size = next_start.value, starts[bucket]
            starts[bucket], next_start.value = start, start + size * rows.sizes.result_stride
            value = from_key((low + bucket.to(U64)).to(rows.flip.type) ^ rows.flip, stored)
            for dense in cases(rows.sizes.result_stride == 1):
                for at, count in vectors(size, lanes if dense else 1):
                    place = values + (start + at * rows.sizes.result_stride)
                    place.store(value.broadcast(lanes if dense else 1), count)
        for at in loop(rows.sizes.length):
            counter = starts + buckets[at].to(I64)
            position = counter[0]
            counter[0], indices[position] = position + rows.sizes.result_stride, at
            (indices + (position + 8)).prefetch()


def pack(task: Task, stored: Type, strided: bool, fits: bool) -> None:
    """Unless any key `fits` beside an index, a row's lose as many low bits as their range demands."""
    words, dropped, lows = (task.pointer(U64) for _ in range(3))
    rows = Rows(task, stored, strided)
    bits = rows.sizes.bits.to(U64)
    for item in rows.items():
        low, shift = constant(U64, 0), Variable(constant(U64, 0))
        if not fits:
            low, high = _key_range(rows, rows.sizes.length)
            with repeat() as leave_if:
                leave_if((high - low) >> shift.value <= constant(U64, -1) >> bits)
                shift.value += 1
        dropped[item], lows[item] = shift.value, low
        for at, count in vectors(rows.sizes.length, LANES):
            keys = (rows.keys(at, count).to(U64) - low) >> shift.value
            index = (at.to(U64) + iota(U64, LANES)) & rows.index_mask
            (words + (item * rows.sizes.length + at)).store(keys << bits | index, count)


def repair(task: Task, stored: Type, strided: bool) -> None:
    """Orders neighbours that differ only in dropped bits. Refuses if there are long runs of them."""
    everything = task.pointer(U64)
    rows = Rows(task, stored, strided)

    def key_of(word: Value) -> Value:
        return rows.keys((word & rows.index_mask).to(I64), lanes=1)

    for item in rows.items():
        words = everything + item * rows.sizes.length
        for at in loop(1, rows.sizes.length):
            word, place = words[at], Variable(at)
            with repeat() as leave_if:
                before = words[place.value - 1]
                leave_if(before ^ word > rows.index_mask)
                leave_if(key_of(before) <= key_of(word))
                words[place.value], words[place.value - 1] = before, word
                place.value -= 1
                task.refuse_if(at - place.value > _LONGEST_MOVE)
                leave_if(place.value == 0)


def unpack(task: Task, stored: Type, strided: bool) -> None:
    """An item is a block of a row's ranks. Values come from whole keys, or else from the input."""
    values, indices = task.pointer(stored), task.pointer(I64)
    everything, dropped, lows = (task.pointer(U64) for _ in range(3))
    rows, lanes = Rows(task, stored, strided, 2), target().lanes(U64)
    for _ in rows.items():
        row, begin = rows.tags
        words = everything + (row * rows.sizes.length + rows.sizes.first)
        end = smaller(begin + BLOCK, rows.sizes.ranks)
        for quick in cases((dropped[row] == 0) & (rows.sizes.result_stride == 1)):
            for rank, count in vectors(end, lanes if quick else 1, begin):
                word = (words + rank).load(lanes if quick else 1, count)
                index = (word & rows.index_mask).to(I64)
                if not quick:
                    rows.write(values, indices, rank, index)
                    continue
                key = ((word >> rows.sizes.bits.to(U64)) + lows[row]).to(rows.flip.type) ^ rows.flip
                value, place = from_key(key, stored), rows.result_offset + rank
                if stored.kind in "fh":
                    lost = ~(abs(value.widen()) > 0)
                    value = patched(
                        value, lost, partial(rows.row.gather, index * rows.sizes.stride, lost)
                    )
                (values + place).store(value, count)
                (indices + place).store(index, count)
