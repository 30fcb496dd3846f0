"""Brings a vector's worth of signals into a buffer, runs the stages on it, and writes them out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight.core.element_types import ADDRESS, F32, F64, I32, I64, Type
from rushlight.engine.cpu.fft.stages import Complex, Stage, untangled
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer
from rushlight.engine.language.values import (
    Value,
    constant,
    larger,
    select,
    shuffle,
    smaller,
    transpose,
)

# How signals lie in memory: each in a run of its own, or side by side as real or complex numbers.
ROWS, REAL_COLUMNS, COLUMNS = range(3)
_AHEAD = 8  # rows of columns; the processor's own prefetching stops at each page


class Side(NamedTuple):
    """The signals that are read, or those that are written. Strides count floats."""

    floats: Any  # of one signal
    places: Any  # the address of a table with each one's place in the buffer
    stride: Any  # from one row to the next


class Sizes(NamedTuple):
    signals: Any  # along the dimension that the lanes take
    space: Any
    stages: Any
    steps: Any  # their address
    scale: Any  # the bits of a float64
    weights: Any  # the address of what the source's columns are multiplied by


def _table(address: Value, type: Type) -> Pointer:
    return Pointer(type, address.to(ADDRESS))


def _load_pairs(start: Pointer, count: Value | None = None) -> Complex:
    lanes = target().lanes(F32)
    both = start.load(2 * lanes, None if count is None else 2 * count)
    return Complex(*(shuffle(both, range(part, 2 * lanes, 2)) for part in (0, 1)))


def _store_pairs(start: Pointer, numbers: Complex, count: Value | None = None) -> None:
    lanes = numbers.real.lanes
    both = shuffle(
        numbers.real, [at // 2 + at % 2 * lanes for at in range(2 * lanes)], numbers.imag
    )
    start.store(both, None if count is None else 2 * count)


def _rows(first: Pointer, side: Side, signals: Value) -> list[Pointer]:
    """Spare lanes have the last signal's row."""
    lanes = range(target().lanes(F32))
    return [first + smaller(signals - 1, lane) * side.stride for lane in lanes]


def _turned(block: list[Value]) -> list[Value]:
    """`transpose`. For eight lanes, it starts with the shuffles that AVX2 has instructions for."""
    if len(block) != 8:
        return transpose(block)
    steps = (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    )
    block = list(block)
    for gap, low, shift in steps:
        for top in (top for top in range(8) if not top & gap):
            a, b, high = block[top], block[top + gap], [lane + shift for lane in low]
            block[top], block[top + gap] = shuffle(a, low, b), shuffle(a, high, b)
    return [block[at] for at in (0, 2, 1, 3, 4, 6, 5, 7)]


def _columns(side: Side, parts: int, signals: Value) -> Iterator[tuple[Value, Value | None]]:
    """Each row's number, and a `count` for its accesses."""
    for is_whole in cases(signals == target().lanes(F32)):
        for row in loop(side.floats // parts):
            yield row, None if is_whole else signals


def _read(
    buffer: Pointer, first: Pointer, side: Side, how: int, signals: Value, weights: Pointer | None
) -> None:
    lanes, places = target().lanes(F32), _table(side.places, I32)
    if how == ROWS:
        rows = _rows(first, side, signals)
        for at, count in vectors(side.floats, lanes):
            columns = _turned([(row + at).load(lanes, count) for row in rows])
            for lane, column in enumerate(columns):
                (buffer + places[at + lane]).store(column)
        return
    parts = 1 + (how == COLUMNS)
    for at, count in _columns(side, parts, signals):
        row = first + at * side.stride
        (row + _AHEAD * side.stride + (parts * lanes - 1)).prefetch()
        if how == REAL_COLUMNS:
            (buffer + places[at]).store(row.load(lanes, count))
            continue
        numbers = _load_pairs(row, count)
        if weights:
            numbers = numbers.times(*_load_pairs(weights + at * 2 * lanes))
        for part, vector in enumerate(numbers):
            (buffer + places[2 * at + part]).store(vector)


def _write(
    buffer: Pointer, first: Pointer, side: Side, how: int, signals: Value, scale: Value
) -> None:
    lanes, places = target().lanes(F32), _table(side.places, I32)

    def found(at: Value) -> Value:
        return (buffer + places[at]).load(lanes) * scale

    if how == ROWS:
        rows = _rows(first, side, signals)
        for at, count in vectors(side.floats, lanes):
            runs = _turned([found(at + lane) for lane in range(lanes)])
            for row, run in zip(rows[::-1], runs[::-1], strict=True):  # spare lanes go first
                (row + at).store(run, count)
                if count is not None:  # a masked store waits long for memory
                    (row + (at + 4 * lanes * side.stride)).prefetch()
        return
    parts = 1 + (how == COLUMNS)
    for at, count in _columns(side, parts, signals):
        row = first + at * side.stride
        (row + _AHEAD * side.stride + (parts * lanes - 1)).prefetch()
        if how == REAL_COLUMNS:
            row.store(found(at), count)
        else:
            _store_pairs(row, Complex(found(2 * at), found(2 * at + 1)), count)


def transform(task: Task, reads: int, writes: int, is_weighted: bool) -> None:
    """An item is a vector's worth of signals. Its weights lie together, a row after another."""
    result, source, lanes = task.pointer(F32), task.pointer(F32), target().lanes(F32)
    sizes, written, read, grid = task.read(Sizes), task.read(Side), task.read(Side), task.grid(3)
    buffer, scale = task.scratch(F32, sizes.space), sizes.scale.bits_as(F64).to(F32)
    for item in task.items():
        in_result, in_source, block = grid.offsets(item)
        signals = smaller(sizes.signals - block, lanes)
        weights = _table(sizes.weights, F32) + block * read.floats if is_weighted else None
        _read(buffer, source + in_source, read, reads, signals, weights)
        for at in loop(sizes.stages):
            words = _table(sizes.steps, I64) + at * len(Stage._fields)
            code, turns, span, *tables = (words[field] for field in range(len(Stage._fields)))
            addresses = (table.to(ADDRESS) for table in tables)
            call(code.to(ADDRESS), None, buffer.address, turns, span, *addresses)
        _write(buffer, result + in_result, written, writes, signals, scale)


class Untangling(NamedTuple):
    half: Any  # of the real signal's length
    run: Any  # the low frequencies of an item, in whole vectors
    factors: Any  # their address


def untangle(task: Task, is_inverse: bool) -> None:
    """`stages.untangle` with vectors along one signal, of four vectors' worth of pairs or more."""
    result, source, lanes = task.pointer(F32), task.pointer(F32), target().lanes(F32)
    (half, run, factors), grid = task.read(Untangling), task.grid(3)

    def flipped(numbers: Complex) -> Complex:
        return Complex(*(shuffle(part, range(lanes)[::-1]) for part in numbers))

    for item in task.items():
        in_result, in_source, start = grid.offsets(item)
        made, given, zero = result + in_result, source + in_source, constant(F32, 0)
        with when(start == 0):  # the first and the last frequency are real
            first, last = given[0], given[2 * half if is_inverse else 1]
            if is_inverse:
                made[0], made[1] = first + last, first - last
            else:
                made[0], made[1] = 2 * (first + last), zero
                made[2 * half], made[2 * half + 1] = 2 * (first - last), zero
        # The last item takes the rest too, so a vector that passes the middle stays within it.
        middle = half // 2
        stop = select(start + 2 * run > middle, middle, start + run)
        for at in loop(start + 1, stop + 1, lanes):
            low, high = 2 * at, 2 * (half - at - (lanes - 1))
            numbers = _load_pairs(given + low), flipped(_load_pairs(given + high))
            lows, highs = untangled(*numbers, *_load_pairs(_table(factors, F32) + low))
            _store_pairs(made + high, flipped(highs))
            _store_pairs(made + low, lows)


# What `modulate` reads or writes, if that is not just complex numbers. A spectrum is a real signal's.
PLAIN, FROM_REALS, FROM_SPECTRUM, TO_REALS, TO_SPECTRUM = range(5)


class Modulation(NamedTuple):
    given: Any  # the numbers that are read from a row
    made: Any  # and those written, of which the rest are zeros
    run: Any  # the numbers of an item, in whole vectors
    factors: Any  # their address
    last_real: Any  # the highest frequency of a spectrum that has no imaginary part


def modulate(task: Task, how: int) -> None:
    """Multiplies each row's numbers by a table's."""
    result, source, lanes = task.pointer(F32), task.pointer(F32), target().lanes(F32)
    sizes, grid, zero = task.read(Modulation), task.grid(3), constant(F32, 0)
    factors, zeros = _table(sizes.factors, F32), zero.broadcast(lanes)
    for item in task.items():
        in_result, in_source, start = grid.offsets(item)
        made, given = result + in_result, source + in_source
        stop = smaller(start + sizes.run, sizes.made)
        for step, count in vectors(larger(smaller(stop, sizes.given) - start, 0), lanes):
            at = start + step
            if how == FROM_REALS:
                numbers = Complex((given + at).load(lanes, count), zeros)
            else:
                numbers = _load_pairs(given + 2 * at, count)
            numbers = numbers.times(*_load_pairs(factors + 2 * at, count))
            if how == TO_REALS:
                (made + at).store(numbers.real, count)
            else:
                _store_pairs(made + 2 * at, numbers, count)
        padding = smaller(larger(start, sizes.given), stop)
        for step, count in vectors(2 * (stop - padding), lanes):
            (made + (2 * padding + step)).store(zeros, count)
        if how == FROM_SPECTRUM:
            with when(start == 0):
                made[0], made[1] = given[0] * factors[0], zero
        if how == TO_SPECTRUM:
            for real in (0, sizes.last_real):
                with when((start <= real) & (stop > real)):
                    made[2 * real + 1] = zero
