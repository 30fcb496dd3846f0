"""Visits the true elements of a contiguous mask, its hits. No plan depends on how many there are.

A census is the mask, the number of hits in each of its blocks, and their total. The other launches
take one, and have `int` as the result of their Call. What has an entry for each hit reaches a
kernel as a bare address, since its size is not known to the plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from rushlight.core import dtypes
from rushlight.core.element_types import ADDRESS, BOOL, F64, I64, U32, U64, UNSIGNED, Type
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cpu.launch import allocator, bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, cases, loop, repeat, vectors, when
from rushlight.engine.language.memory import Pointer, Variable, shift_lanes
from rushlight.engine.language.values import Value, constant, intrinsic, iota, smaller
from rushlight.engine.planning.conjugated import resolved
from rushlight.engine.runtime.program import Call

BLOCK = 1 << 14
_RARE = 24  # elements to a hit
_ITEM_BYTES = 1 << 16


def _words(mask: Pointer, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
    """Each run of 64 elements: where it starts, and a bit for each."""
    for at, count in vectors(stop, 64, start):
        yield at, (mask + at).load(64, count).bits_as(I64)


def _count(mask: Pointer, start: Value, stop: Value) -> Value:
    count = Variable(0)
    for _, bits in _words(mask, start, stop):
        count.value += intrinsic("ctpop", bits)
    return count.value


def tally_kernel(task: Task) -> None:
    counts, mask, size = task.pointer(I64), task.pointer(BOOL), task.size()
    for block in task.items():
        counts[block] = _count(mask, block * BLOCK, smaller((block + 1) * BLOCK, size))


def _sum(counts: Pointer, blocks: Value) -> Variable:
    hits = Variable(0)
    for block in loop(blocks):
        hits.value += counts[block]
    return hits


def total_kernel(task: Task) -> None:
    result, counts = task.pointer(I64), task.pointer(I64)
    result.store(_sum(counts, task.size()).value)


class _Hits:
    """An item is a span of the mask. `number` counts the hits before those being visited."""

    def __init__(self, task: Task) -> None:
        self._task, self._mask, counts = task, task.pointer(BOOL), task.pointer(I64)
        self.total, self._size, self._span = task.number(int), task.size(), task.size()
        first = task.begin * self._span
        self.number = _sum(counts, first // BLOCK)
        self.number.value += _count(self._mask, first & -BLOCK, first)

    def _bounds(self, item: Value) -> tuple[Value, Value]:
        return item * self._span, smaller((item + 1) * self._span, self._size)

    def ways(self, suits_vectors: Value | bool) -> Iterable[bool]:
        """Whether to visit them `by_vectors`, which pays unless they are rare."""
        if suits_vectors is False or not target().has_masks:
            return [False]
        return cases((self.total * _RARE >= self._size) & suits_vectors)

    def _tallied(self, bits: Value) -> Value:
        found = intrinsic("ctpop", bits).to(I64)
        # Another thread may have changed the mask since it was counted.
        self._task.refuse_if(self.number.value + found > self.total)
        return found

    def each(self, item: Value) -> Iterator[Value]:
        """Each one's position in the mask."""
        for start, word in _words(self._mask, *self._bounds(item)):
            self._tallied(word)
            bits = Variable(word)
            with when(word != 0), repeat() as leave_if:
                yield start + call("llvm.cttz.i64", I64, bits.value, constant(BOOL, 1))
                self.number.value += 1
                bits.value &= bits.value - 1
                leave_if(bits.value == 0)

    def by_vectors(self, item: Value, lanes: int) -> Iterator[tuple[Value, Any, Value, Value]]:
        """Each vector of the mask: its position, its `count`, itself, and its number of hits."""
        start, stop = self._bounds(item)
        for at, count in vectors(stop, lanes, start):
            mask = (self._mask + at).load(lanes, count)
            found = self._tallied(mask.bits_as(UNSIGNED[lanes // 8]).to(U64))
            yield at, count, mask, found
            self.number.value += found


def move(task: Task, word: Type, has_rows: bool, packs: bool) -> None:
    """Copies each hit's row of a whole tensor to the next packed row, or the other way."""
    whole, hits = task.pointer(word), _Hits(task)
    packed, packed_stride = Pointer(word, task.number(int).to(ADDRESS)), task.number(int)
    width = task.size()

    def move_vectors(item: Value) -> None:
        lanes = target().lanes(word, U32)
        for at, count, mask, found in hits.by_vectors(item, lanes):
            near = packed + hits.number.value
            if packs:
                near.store(shift_lanes("compress", (whole + at).load(lanes, count), mask), found)
            else:
                (whole + at).store_where(mask, shift_lanes("expand", near.load(lanes, found), mask))

    def move_each(item: Value) -> None:
        lanes = target().lanes(word)
        for position in hits.each(item):
            near = packed + hits.number.value * packed_stride
            far = whole + (position * width if has_rows else position)
            to, source = (near, far) if packs else (far, near)
            if has_rows:
                for at, count in vectors(width, lanes):
                    (to + at).store((source + at).load(lanes, count), count)
            else:
                to.store(source.load())

    for by_vectors in hits.ways(not has_rows and packed_stride == 1):
        for item in task.items():
            (move_vectors if by_vectors else move_each)(item)


def coordinates_kernel(task: Task, ndim: int) -> None:
    """Writes all the hits' first coordinates, then all their second, and so on.

    An item's flat positions go where its last coordinates belong, and are then taken apart.
    """
    hits = _Hits(task)
    result = Pointer(I64, task.number(int).to(ADDRESS))
    *columns, last = (result + hits.total * dim for dim in range(ndim))
    sizes, lanes = task.sizes(ndim)[1:], target().lanes(I64)
    for item in task.items():
        first = hits.number.value
        for by_vectors in hits.ways(True):
            if by_vectors:
                for at, _, mask, found in hits.by_vectors(item, lanes):
                    positions = shift_lanes("compress", iota(I64, lanes) + at, mask)
                    (last + hits.number.value).store(positions, found)
            else:
                for position in hits.each(item):
                    last[hits.number.value] = position
        for at, count in vectors(hits.number.value, lanes, first) if sizes else ():
            rest = (last + at).load(lanes, count).to(F64)
            for column, size in zip([last, *columns[:0:-1]], sizes[::-1], strict=True):
                # The half keeps rounding errors from reaching an integer, up to 2**50 elements.
                quotient = intrinsic("floor", (rest + 0.5) * (1 / size.to(F64)))
                (column + at).store(rest - quotient * size.to(F64), count)
                rest = quotient
            (columns[0] + at).store(rest, count)


def _counts(mask: Spec) -> Any:
    """A lone block has none before it, so a number stands in for the counts."""
    return mask.fresh(dtypes.int64, [_blocks(mask)]) if _blocks(mask) > 1 else int


def _blocks(mask: Spec) -> int:
    return max(-(-mask.numel // BLOCK), 1)


@planner
def _result(dtype: dtypes.dtype, hits: int, row: Shape, by_columns: bool) -> tuple[Any, ...]:
    """A result's spec, and the allocator of a size that nearby numbers of hits share."""
    spec = Spec(dtype, (hits, *row), (1, hits or 1) if by_columns else None)
    grain = 1 << max(spec.nbytes.bit_length() - 4, 6)
    return spec, spec.nbytes, allocator(Spec(dtypes.uint8, [-(-spec.nbytes // grain) * grain]))


def _allocate(dtype: dtypes.dtype, hits: int, row: Shape, by_columns: bool) -> Tensor:
    """A tensor of so many rows, without a new plan for each number of them."""
    spec, nbytes, new = _result(dtype, hits, row, by_columns)
    result: Tensor = new()
    result._spec, result._storage.nbytes = spec, nbytes
    return result


def census(call: Call) -> Launch:
    (mask,) = call.operands
    counts = _counts(mask)
    tally = bind(
        Call(call.name, [counts], [mask]),
        (tally_kernel,),
        [mask.numel],
        items=_blocks(mask),
        nanoseconds=mask.numel * 0.02,
    )
    if counts is int:
        return lambda mask: (mask, 0, tally(mask))
    total = bind(Call(call.name, [int], [counts]), (total_kernel,), [counts.numel])
    return lambda mask: (mask, counts := tally(mask), total(counts))


def _mover(name: str, whole: Spec, mask: Spec, packs: bool) -> tuple[Launch, int]:
    """The launch, and the words in a row."""
    word, counts = UNSIGNED[min(whole.dtype.itemsize, 8)], _counts(mask)
    width = math.prod(whole.shape[mask.ndim :]) * whole.dtype.itemsize // word.bytes
    operands = [mask, counts, int, int, int]
    span = max(min(_ITEM_BYTES // (width * word.bytes or 1), BLOCK), 1)
    launch = bind(
        Call(name, [], [whole, *operands]) if packs else Call(name, [whole], operands, True),
        (move, word, width != 1, packs),
        [mask.numel, span, width],
        items=-(-mask.numel // span),
        nanoseconds=mask.numel * (0.3 * (width != 1) + 0.05 + 0.02 * width * word.bytes),
    )
    return launch, width


def pack(call: Call) -> Launch:
    """The rows of a contiguous tensor at which the mask over its leading dimensions is true."""
    whole, mask = call.operands
    launch, width = _mover(call.name, whole, mask, True)
    dtype, row = whole.dtype, whole.shape[mask.ndim :]

    def run(whole: Tensor, mask: Tensor, counts: Any, hits: int) -> Tensor:
        result = _allocate(dtype, hits, row, False)
        launch(whole, mask, counts, hits, result._storage.address, width)
        return result

    return run


def unpack(call: Call) -> Launch:
    """The reverse of `pack`, from contiguous values: enough rows, or one that `repeats`."""
    (whole,), (mask,) = call.results, call.operands
    launch, width = _mover(call.name, whole, mask, False)

    def run(
        whole: Tensor, mask: Tensor, counts: Any, hits: int, values: Tensor, repeats: bool
    ) -> Tensor:
        values = resolved(values)
        owner = values._storage.owner  # another thread may move the storage meanwhile
        address = address_of(values)
        if -values._spec.nbytes < address - address_of(whole) < whole._spec.nbytes:
            address = address_of(owner := values.clone())
        launch(whole, mask, counts, hits, address, 0 if repeats else width)
        del owner
        return whole

    return run


def coordinates(call: Call) -> Launch:
    """A row for each hit, laid out by columns."""
    (mask,) = call.operands
    counts, row = _counts(mask), (mask.ndim,)
    launch = bind(
        Call(call.name, [], [mask, counts, int, int]),
        (coordinates_kernel, mask.ndim),
        [mask.numel, BLOCK, *mask.shape],
        items=_blocks(mask) if mask.ndim else 0,
        nanoseconds=mask.numel * 0.15 * mask.ndim,
    )

    def run(mask: Tensor, counts: Any, hits: int) -> Tensor:
        result = _allocate(dtypes.int64, hits, row, True)
        launch(mask, counts, hits, result._storage.address)
        return result

    return run
