"""Multiplies rows of floats by a matrix of int8, which `planning/quantized.py` describes.

One kernel rounds each row to 128 levels that span its own range. Another sums the products of
levels and weights. Those sums are exact, so every processor gives the same bits.
"""

from __future__ import annotations

from collections import namedtuple
from itertools import chain, pairwise
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32, I8, I16, I32
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language import byte_products, jit
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import (
    Value,
    constant,
    fold,
    larger,
    shuffle,
    smaller,
)
from rushlight.engine.planning.quantized import (
    DEPTH_PADDING,
    HIGHEST_LEVEL,
    LOWEST_LEVEL,
    PANEL,
    RUNS,
)
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

# A rounded row is 32-bit words: these three, its levels, then the starts for each length of run.
_SCALE, _ZERO, _START, _HEADER = range(4)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_BLOCK_WORDS = 64 << 10  # of rounded rows, which stay in the second cache while panels pass
_AHEAD = 1024  # words between the weights that are read and those that are prefetched
_BAND_BYTES = 128 << 10  # prefetching starts afresh in each band of strips
_PIECES = 8  # for each thread, so that all finish together

Rounding = namedtuple("Rounding", "depth steps")
Sizes = namedtuple("Sizes", "rows columns steps blocks bands")


class Tile(NamedTuple):
    """The sums that are held in registers. Its columns make a strip."""

    rows: int
    columns: int
    lanes: int
    is_narrow: bool  # whether a run is summed in 16 bits

    @staticmethod
    def of(cpu: Target) -> Tile:
        lanes = cpu.lanes(I32)
        is_narrow = lanes > 4 and not cpu.multiplies_bytes
        rows = {4: 4, 8: 3 if is_narrow else 6, 16: 8}[lanes]  # narrow sums need wide ones too
        return Tile(rows, max(2 * lanes, PANEL), lanes, is_narrow)

    @property
    def heights(self) -> tuple[int, ...]:
        """Rows that don't fill a tile take the lowest of these that holds them."""
        return (1, self.rows // 2, self.rows) if self.rows > 4 else (1, self.rows)


class Strip(NamedTuple):
    """The weights of a tile's columns. Each tile also fetches its share of the next strip's."""

    weights: Pointer
    steps: Value
    longest: Value  # the longest run that the weights allow
    share: Pointer
    pace: Value  # the words of that share for each step


def _nearest(value: Value) -> Value:
    return (value + _ROUNDER).bits_as(I32) - constant(F32, _ROUNDER).bits_as(I32)


def _range(row: Pointer, depth: Value) -> tuple[Value, Value, Value]:
    """The least and the greatest of a row and zero, then zero if all are finite, or else NaN."""
    lanes = 2 * target().lanes(F32)
    low, high, poison = (Variable(constant(F32, 0, lanes)) for _ in range(3))
    for at, count in vectors(depth, lanes):
        values = (row + at).load(lanes, count)
        low.value, high.value = smaller(low.value, values), larger(high.value, values)
        poison.value += values * 0
    return fold(low.value, smaller), fold(high.value, larger), fold(poison.value, Value.__add__)


def _starts_at(steps: Any, run: int) -> Any:
    """Where a rounded row has the starts of runs of that length. A step is a word of levels."""
    return _HEADER + 2 * steps - steps * 4 // run


def _row_words(steps: Any, tile: Tile) -> Any:
    return _starts_at(steps, 2 * RUNS[-1]) if tile.is_narrow else _HEADER + steps


def _store_starts(out: Pointer, steps: Value, step: Value, levels: Value) -> None:
    """A run's start has 16 bits for the first two levels of its steps, and 16 for the others."""
    pairs = levels.bits_as(I16)
    starts = ((pairs << 8 >> 8) + (pairs >> 8)) * -128
    for run in RUNS:
        words = starts.bits_as(I32)
        even, odd = (shuffle(words, range(at, words.lanes, 2)).bits_as(I16) for at in (0, 1))
        starts = even + odd
        (out + (_starts_at(steps, run) + step * 2 // run)).cast(I16).store(starts)


def round_kernel(task: Task) -> None:
    """An item is a row.

    The weights are stored plus 128. A *start* is what a sum must start from to undo that.
    """
    rounded, input = task.pointer(I32), task.pointer(F32)
    sizes, tile = task.read(Rounding), Tile.of(target())
    lanes = 2 * tile.lanes
    for item in task.items():
        row, out = input + item * sizes.depth, rounded + item * _row_words(sizes.steps, tile)
        low, high, poison = _range(row, sizes.depth)
        spaces = HIGHEST_LEVEL - LOWEST_LEVEL
        scale = larger(high / spaces - low / spaces, 2.0**-126)
        inverse = 1 / scale
        zero = LOWEST_LEVEL - _nearest(low * inverse)
        total = Variable(constant(I32, 0, lanes))
        for at in loop(0, 4 * sizes.steps, lanes):
            left = sizes.depth - at
            for is_whole in cases(left >= lanes):
                values = (row + at).load(lanes, None if is_whole else left)
                levels = smaller(_nearest(values * inverse) + zero, HIGHEST_LEVEL)
                ((out + _HEADER).cast(I8) + at).store(levels)
                total.value += levels
        out.cast(F32)[_SCALE] = scale + poison
        out[_ZERO], out[_START] = zero, fold(total.value, Value.__add__) * -128
        if tile.is_narrow:
            for step in loop(0, sizes.steps, DEPTH_PADDING // 4):
                words = (out + (_HEADER + step)).load(DEPTH_PADDING // 4)
                _store_starts(out, sizes.steps, step, words)


def _add_runs(totals: list[list[Variable]], rows: list[Pointer], strip: Strip, run: int) -> None:
    """To each row's vectors, add the sums of its levels times each column's weights."""
    tile, length = Tile.of(target()), run // 2
    lanes, steps = tile.lanes, strip.steps
    lefts = range(0, len(totals[0]) * lanes, lanes)
    columns = [strip.weights + (steps * (at - at % PANEL) + at % PANEL) for at in lefts]
    for number in loop(steps // length):
        if tile.is_narrow:
            starts = [row[_starts_at(steps, run) + number] for row in rows]
            parts = [[start.broadcast(lanes).bits_as(I16)] * len(columns) for start in starts]
        elif len(rows) == 1:  # so that a run need not wait for the one before
            parts = [[constant(I32, 0, lanes)] * len(columns)]
        else:
            parts = [[total.value for total in line] for line in totals]
        for step in (number * length + at for at in range(length)):
            if len(rows) == tile.rows:
                (strip.share + step * strip.pace).prefetch()
            sources = [column + step * PANEL for column in columns]
            for source in sources[:: PANEL // lanes]:
                (source + _AHEAD).prefetch()
            weights = [source.load(lanes) for source in sources]
            for row, line in zip(rows, parts, strict=True):
                levels = row[_HEADER + step].broadcast(lanes)
                line[:] = [_step(*pair, levels) for pair in zip(line, weights, strict=True)]
        for total, part in zip(chain(*totals), chain(*parts), strict=True):
            if tile.is_narrow:
                total.value += byte_products.word_pairs(part)
            else:
                total.value = total.value + part if len(rows) == 1 else part


def _sums(rows: list[Pointer], strip: Strip) -> list[list[Value]]:
    tile = Tile.of(target())
    is_mixed = target().is_x86 and target().multiplies_bytes
    starts = [(row[_START] if is_mixed else constant(I32, 0)).broadcast(tile.lanes) for row in rows]
    totals = [[Variable(start) for _ in range(tile.columns // tile.lanes)] for start in starts]
    if len(rows) == 1:  # it waits for its weights, which come soonest as one stream
        for left in range(0, tile.columns, PANEL):
            own = totals[0][left // tile.lanes : (left + PANEL) // tile.lanes]
            panel = strip._replace(weights=strip.weights + left * strip.steps)
            _add_runs([own], rows, panel, RUNS[0])
    elif tile.is_narrow:
        for run in RUNS:
            with when(strip.longest == run):
                _add_runs(totals, rows, strip, run)
    else:
        _add_runs(totals, rows, strip, RUNS[0])
    return [[total.value for total in line] for line in totals]


def _step(part: Value, weights: Value, levels: Value) -> Value:
    if part.type is I16:  # it may wrap on the way, but a whole run's sum fits
        return byte_products.in_order(part + byte_products.byte_pairs(weights, levels))
    if target().is_x86 and target().multiplies_bytes:
        return byte_products.mixed_byte_quads(weights, levels, part)
    return byte_products.signed_byte_quads(weights ^ 0x80808080, levels, part)


def _part(number: Value, parts: Value, size: Value, grain: int) -> tuple[Value, Value]:
    """The bounds of one of nearly equal parts, which start at multiples of `grain`."""
    grains = (size + (grain - 1)) // grain
    return grains * number // parts * grain, smaller(grains * (number + 1) // parts * grain, size)


def multiply_kernel(task: Task, has_bias: bool) -> None:
    """An item is a band of strips, for a block of rows."""
    result, rounded, packed = task.pointer(F32), task.pointer(I32), task.pointer(I32)
    runs, weight_sums, scales = task.pointer(I32), task.pointer(I32), task.pointer(F32)
    bias = task.pointer(F32) if has_bias else None
    sizes, tile = task.read(Sizes), Tile.of(target())
    lanes, apart = tile.lanes, _row_words(sizes.steps, tile)

    def multiply(places: list[Value], left: Value, strip: Strip) -> None:
        rows = [rounded + place * apart for place in places]
        sums = _sums(rows, strip)
        for is_whole in cases(left + tile.columns <= sizes.columns):
            for vector in range(tile.columns // lanes):
                column = left + vector * lanes
                count = None if is_whole else sizes.columns - column
                weight_sum, scale = ((x + column).load(lanes, count) for x in (weight_sums, scales))
                shift = (bias + column).load(lanes, count) if bias else None
                for at, row in enumerate(rows):
                    exact = sums[at][vector] - weight_sum * row[_ZERO]
                    value = exact.to(F32) * scale * row.cast(F32)[_SCALE]
                    out = result + (places[at] * sizes.columns + column)
                    out.store(value if shift is None else value + shift, count)

    def multiply_strip(first: Value, last: Value, left: Value) -> None:
        weights = packed + left * sizes.steps
        longest = fold((runs + left // PANEL).load(tile.columns // PANEL), smaller)
        pace = smaller((tile.columns * tile.rows - 1) // (last - first) + 1, PANEL)
        share = Variable(tile.columns * sizes.steps)
        for top in loop(first, last, tile.rows):
            strip = Strip(weights, sizes.steps, longest, weights + share.value, pace)
            share.value += pace * sizes.steps
            count = smaller(last - top, tile.rows)
            for lower, height in pairwise((0, *tile.heights)):
                with when((count > lower) & (count <= height)):  # spare rows repeat the last
                    multiply([top + smaller(count - 1, at) for at in range(height)], left, strip)

    for item in task.items():
        first, last = _part(item // sizes.bands, sizes.blocks, sizes.rows, tile.rows)
        start, stop = _part(item % sizes.bands, sizes.bands, sizes.columns, tile.columns)
        for left in loop(start, stop, tile.columns):
            multiply_strip(first, last, left)


def linear(call: Call) -> Launch:
    """The operands are contiguous: the input, the packed weights, each panel's longest run, each
    column's sum and scale, and perhaps a bias."""
    input, packed, *others = call.operands
    (result,), tile = call.results, Tile.of(jit.host())
    depth, columns = input.shape[-1], result.shape[-1]
    rows, steps = result.numel // columns, packed.shape[1]
    rounded = Spec(dtypes.int32, (rows, _row_words(steps, tile)))
    round_rows = bind(
        Call(call.name, [rounded], [input]),
        (round_kernel,),
        Rounding(depth, steps),
        items=rows,
        nanoseconds=input.numel * 0.25,
    )
    strips, team = -(-columns // tile.columns), threads.count()
    wanted = max(-(-rows * steps // _BLOCK_WORDS), -(-_PIECES * team // strips))
    blocks, bands = min(wanted, -(-rows // tile.rows)), strips
    if strips >= _PIECES * team:
        bands = min(strips, team * max(packed.numel // (team * _BAND_BYTES), 2))
    multiply = bind(
        Call(call.name, [result], [rounded, packed, *others]),
        (multiply_kernel, len(others) == 4),
        Sizes(rows, columns, steps, blocks, bands),
        items=bands * blocks,
        nanoseconds=packed.numel * (0.04 + rows * 0.007),
    )

    def both(input: Tensor, *weights: Tensor) -> Any:
        return multiply(round_rows(input), *weights)

    return composed(call, both)
