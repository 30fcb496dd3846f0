"""Depthwise convolution of planar 2-D images, read and written where they lie.

Vectors run along the rows, and masks stand in for the padding. A *strip* is a few rows of one
plane's result, whose sums share each line that is loaded.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from rushlight.core.element_types import F32, U32, U64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.conv.blocks import Axis, Problem, pieces, rounded
from rushlight.engine.cpu.conv.regrouping import adding_shares
from rushlight.engine.cpu.conv.staging import bias_at
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.matmul.tiles import LINE_BYTES, Tile, counts
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    iota,
    select,
    shuffle,
    smaller,
    totals,
)
from rushlight.engine.runtime.program import Call

_MOST_TAPS = 7  # along an axis; the kernels unroll them
_SHORTEST = 6  # smaller planes fill too little of a strip
_LONGEST = 1 << 24  # masks count in 32 bits
_IMAGES_A_SHARE, _MOST_SHARES, _ENOUGH_ITEMS = 8, 32, 64
_AHEAD_BYTES = 2048
_NANOSECONDS_A_PRODUCT = 0.25  # of vectors
Extent = namedtuple("Extent", "source result shift")
Sizes = namedtuple("Sizes", "channels strips")
Shares = namedtuple("Shares", "strips number bias_size")


class Pattern(NamedTuple):
    """The part of an `Axis` that a kernel is specialised on."""

    kernel: int
    step: int
    phases: tuple[tuple[tuple[int, int], ...], ...]

    def uses(self, periods: int) -> dict[int, list[tuple[int, int]]]:
        """For each position in the source, the results that read it, each with its tap."""
        found: dict[int, list[tuple[int, int]]] = {}
        for result, (period, taps) in enumerate(product(range(periods), self.phases)):
            for tap, at in taps:
                found.setdefault(period * self.step + at, []).append((result, tap))
        return dict(sorted(found.items()))


class Strip(NamedTuple):
    down: Pattern
    along: Pattern
    periods: int  # down the result
    lanes: int

    @property
    def rows(self) -> int:
        return self.periods * len(self.down.phases)

    @property
    def taps(self) -> int:
        return self.down.kernel * self.along.kernel


class _Lines(NamedTuple):
    corner: Pointer  # of the first, even if that is padding
    rows: dict[int, Pointer]  # by position


def _fetch(start: Pointer, width: Value, left: Value, rows: int, columns: int) -> None:
    """Asks for a share of the memory after a strip: the processor can't foresee so many short rows."""
    ahead = start + ((width + left) * rows + _AHEAD_BYTES // start.type.bytes)
    for at in range(0, rows * columns, LINE_BYTES // start.type.bytes):
        (ahead + at).prefetch()


class _Source:
    def __init__(self, task: Task, start: Pointer, lanes: int) -> None:
        self.start, self.height, self.width = start, task.read(Extent), task.read(Extent)
        self.zeros = task.scratch(start.type, self.width.source + lanes)
        for at in loop(0, self.width.source, lanes):
            (self.zeros + at).store(constant(start.type, 0, lanes))

    def lines(self, strip: Strip, plane: Value, period: Value) -> _Lines:
        """The rows that the strip from that period on reads."""
        height, width, found = self.height, self.width, {}
        top = period * strip.down.step + height.shift
        corner = self.start + (plane * height.source + top) * width.source
        for at in strip.down.uses(strip.periods):
            is_real = (top + at).to(U64) < height.source.to(U64)
            address = select(is_real, (corner + at * width.source).address, self.zeros.address)
            found[at] = Pointer(self.start.type, address)
        return _Lines(corner, found)

    def terms(
        self, strip: Strip, lines: _Lines, left: Value, wanted: Value | None = None
    ) -> Iterator[tuple[Value, int, int, int]]:
        """Vectors of the source, each with the row and the phase that it goes to, and its tap.

        They are for the periods from `left` on. Lanes after the `wanted` ones hold zeros.
        """
        step, across = strip.along.step, strip.along.uses(1)
        span = strip.lanes * step
        _fetch(lines.corner, self.width.source, left * step, strip.periods * strip.down.step, span)
        for start in sorted({at - at % step for at in across}):
            first = left * step + self.width.shift + start
            mask = first.to(U32) + iota(U32, span) < self.width.source.to(U32)
            if wanted is not None:
                mask &= iota(U32, span) < (wanted * step).to(U32)
            for line, rows in strip.down.uses(strip.periods).items():
                loaded = (lines.rows[line] + first).load_where(mask).widen()
                for at in range(step):
                    for (phase, tap), (row, above) in product(across.get(start + at, ()), rows):
                        values = shuffle(loaded, range(at, span, step))
                        yield values, row, phase, above * strip.along.kernel + tap


def correlate_kernel(task: Task, type: Type, strip: Strip) -> None:
    """An item is a strip."""
    result, start, filters, bias = (task.pointer(type) for _ in range(4))
    sizes, lanes, phases = task.read(Sizes), strip.lanes, len(strip.along.phases)
    source = _Source(task, start, lanes)
    height, width = source.height.result, source.width.result
    # Spare rows go here. Behind a branch, the compiler would sum one row after another.
    nowhere = stack(type, lanes * phases)
    interleaved = [phase * lanes + lane for lane in range(lanes) for phase in range(phases)]
    for item in task.items():
        plane, number = item // sizes.strips, item % sizes.strips
        channel, top = plane % sizes.channels, number * strip.rows
        lines = source.lines(strip, plane, number * strip.periods)
        own, into = filters + channel * strip.taps, result + (plane * height + top) * width
        added = bias_at(bias, channel, None, 1).broadcast(lanes)
        for left in loop(0, width, lanes * phases):
            _fetch(into, width, left, strip.rows, lanes * phases)
            sums = [[added] * phases for _ in range(strip.rows)]
            for values, row, phase, tap in source.terms(strip, lines, left // phases):
                sums[row][phase] = fma(values, own[tap].widen(), sums[row][phase])
            for (count,) in counts(width - left, Tile(1, 1, lanes * phases)):
                for row, (first, *others) in enumerate(sums):
                    own_row = (into + (row * width + left)).address
                    place = Pointer(type, select(top + row < height, own_row, nowhere.address))
                    place.store(shuffle(first, interleaved, *others), count)


def weight_gradient_kernel(task: Task, type: Type, strip: Strip) -> None:
    """An item is a channel in one share of the batch's strips, which has a weight of its own."""
    weights, biases, start, gradient = (task.pointer(type) for _ in range(4))
    sizes, lanes = task.read(Sizes), strip.lanes
    source, shares = _Source(task, start, lanes), task.read(Shares)
    height, width = source.height.result, source.width.result
    zero = constant(type, 0, lanes)

    def add(part: Strip, plane: Value, top: Value, into: list[Variable]) -> None:
        lines, own = source.lines(part, plane, top), gradient + (plane * height + top) * width
        sums = [Variable(zero) for _ in into]  # short sums round less
        for left in loop(0, width, lanes):
            _fetch(own, width, left, part.rows, lanes)
            wanted = smaller(width - left, lanes)
            factors = [(own + (row * width + left)).load(lanes, wanted) for row in range(part.rows)]
            sums[-1].value += sum(factors[1:], factors[0])
            for values, row, _, tap in source.terms(part, lines, left, wanted):
                sums[tap].value = fma(values, factors[row], sums[tap].value)
        for total, each in zip(into, sums, strict=True):
            total.value += each.value

    for item in task.items():
        share, channel = item // sizes.channels, item % sizes.channels
        found = [Variable(zero) for _ in range(strip.taps + 1)]  # the last is the bias's
        for number in loop(*(shares.strips * at // shares.number for at in (share, share + 1))):
            plane = number // sizes.strips * sizes.channels + channel
            top = number % sizes.strips * strip.rows
            with when(top + strip.rows <= height):
                add(strip, plane, top, found)
            # A spare row's zeros would make NaN of an inf that is in none of the tap's products.
            for row in loop(select(top + strip.rows <= height, height, top), height):
                add(strip._replace(periods=1), plane, row, found)
        for first in range(0, strip.taps, lanes):
            some = [each.value for each in found[first : min(first + lanes, strip.taps)]]
            spare = [zero] * ((1 << (len(some) - 1).bit_length()) - len(some))
            summed = shuffle(totals(some + spare), range(len(some)))
            (weights + (item * strip.taps + first)).store(summed)
        with when(shares.bias_size > 0):
            biases[item] = totals([found[-1].value])


def suits(problem: Problem) -> bool:
    is_flat = problem.axes[1].is_pointwise and problem.axes[1].source == 1
    is_planar = problem.source.planar and problem.result.planar
    if not (problem.depthwise and is_flat and is_planar and problem.weight.dtype.is_floating_point):
        return False
    lanes, width = host().lanes(problem.weight.dtype.element, F32), problem.axes[3].periods
    if 4 * width < 3 * rounded(width, lanes) and problem.columns >= lanes:
        return False  # vectors along the channels would be fuller
    return all(
        axis.kernel <= _MOST_TAPS
        and axis.step * axis.period <= 2
        and axis.periods >= _SHORTEST
        and axis.source + axis.result + axis.reach < _LONGEST
        for axis in problem.axes[2:]
    )


def _pattern(axis: Axis) -> Pattern:
    return Pattern(axis.kernel, axis.step, tuple(map(tuple, axis.phases)))


def _describe(problem: Problem) -> tuple[Strip, list[int], int, float]:
    """The strip, the sizes that both kernels read, a channel's strips, and a guess at the time."""
    batch, _, height, width = problem.axes
    lanes = host().lanes(problem.weight.dtype.element, F32)
    periods = min((8, 7), key=lambda count: rounded(height.periods, count))
    periods = pieces(periods, height.period * width.period)
    strips = pieces(height.periods, periods)
    words = [*Sizes(problem.columns, strips)]
    for axis in (height, width):
        words += Extent(axis.source, axis.result, axis.shift)
    vectors = batch.result * problem.columns * height.periods * pieces(width.periods, lanes)
    nanoseconds = vectors * problem.taps * _NANOSECONDS_A_PRODUCT
    strip = Strip(_pattern(height), _pattern(width), periods, lanes)
    return strip, words, batch.result * strips, nanoseconds


def correlate(call: Call, problem: Problem) -> Launch:
    strip, words, strips, nanoseconds = _describe(problem)
    kernel = (correlate_kernel, problem.weight.dtype.element, strip)
    return bind(call, kernel, words, items=strips * problem.columns, nanoseconds=nanoseconds)


def weight_gradient(call: Call, problem: Problem) -> Launch:
    strip, words, strips, nanoseconds = _describe(problem)
    shares = min(pieces(problem.axes[0].result, _IMAGES_A_SHARE), _MOST_SHARES)
    shares = min(max(shares, pieces(_ENOUGH_ITEMS, problem.columns)), strips)
    kernel = (weight_gradient_kernel, problem.weight.dtype.element, strip)
    words += Shares(strips, shares, call.results[1].numel)
    items = shares * problem.columns
    return adding_shares(
        call, shares, lambda each: bind(each, kernel, words, items=items, nanoseconds=nanoseconds)
    )
