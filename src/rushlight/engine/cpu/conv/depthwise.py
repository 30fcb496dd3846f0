"""Depthwise convolution of 2-D images whose channels are last, read and written where they lie.

The filters have a row of channels for each tap. Rows are numbered through the whole batch.
"""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.element_types import F32, I32, I64, U32, U64, Type
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.conv.blocks import Axis, Problem, pieces, rounded, table
from rushlight.engine.cpu.conv.staging import Size, bias_at, read_table
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.map.plan import copier
from rushlight.engine.cpu.matmul.tiles import Tile, counts
from rushlight.engine.cpu.reduce.plan import sum_of_rows
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors, when
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, constant, fma, iota, larger, select, smaller
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import composed

Pixels = tuple[tuple[tuple[int, int], ...], ...]  # for each, its taps with their positions
_ROWS, _VECTORS = 3, 2  # of the weight's gradient that are summed together
_NANOSECONDS_A_PRODUCT = 0.015
_SHARE_NANOSECONDS = 8000
_MOST_SHARES = 16
_MOST_TAPS = 13  # along a row, which the kernel unrolls
Shares = namedtuple("Shares", "rows number size")


class Extent(NamedTuple):
    source: Size
    result: Size
    period: Size
    step: Size
    shift: Size


class _Axis:
    def __init__(self, task: Task) -> None:
        self.size = task.read(Extent)
        self.bounds = read_table(task)  # of each phase's part of the taps
        self.table = read_table(task)  # each tap's offset in the filters, and its position

    def taps(self, phase: Value) -> Iterator[tuple[Value, Value]]:
        for at in loop(self.bounds[phase], self.bounds[phase + 1], 2):
            yield self.table[at], self.table[at + 1]


def _inside(position: Value, size: Value) -> Value:
    return position.to(U64) < size.to(U64)


def _list_rows(rows: Pointer, down: _Axis, item: Value, pitch: Value) -> Value:
    """Lists the tap and the source offset of each row that a result's reads, and counts the words."""
    height = down.size
    image, row, found = item // height.result, item % height.result, Variable(0)
    for tap, position in down.taps(row % height.period):
        above = row // height.period * height.step + position
        with when(_inside(above, height.source)):
            rows[found.value], rows[found.value + 1] = tap, (image * height.source + above) * pitch
            found.value += 2
    return found.value


def correlate_few(task: Task, type: Type, taps: tuple[tuple[int, int], ...]) -> None:
    """For few channels and a step of 1: a vector holds several pixels, and the weights repeat."""
    result, source, filters, bias = (task.pointer(type) for _ in range(4))
    lanes, channels = target().lanes(type, F32), task.size()
    down, along, all_taps = _Axis(task), _Axis(task), task.size()
    given, wanted = along.size.source * channels, along.size.result * channels
    rows, step = task.scratch(I64, down.bounds[down.size.period]), lanes // channels * channels
    repeated, cycle = task.scratch(type, all_taps * lanes), iota(I32, lanes) % channels.to(I32)
    added = bias.gather(cycle, (bias.address != 0).broadcast(lanes))
    for number in loop(all_taps):
        (repeated + number * lanes).store((filters + number * channels).gather(cycle, cycle >= 0))
    for item in task.items():
        found = _list_rows(rows, down, item, given)
        for row in loop(0, found, 2):
            rows[row] = rows[row] // channels * lanes
        for at in loop(0, wanted, step):
            totals = [Variable(constant(type, 0, lanes)) for _ in taps]
            starts = [at + (position + along.size.shift) * channels for _, position in taps]
            masks = [(each.to(U32) + iota(U32, lanes)) < given.to(U32) for each in starts]
            for row in loop(0, found, 2):
                weights, line = repeated + rows[row], source + rows[row + 1]
                for total, (tap, _), start, mask in zip(totals, taps, starts, masks, strict=True):
                    values = (line + start).load_where(mask)
                    total.value = fma(values, (weights + tap * lanes).load(lanes), total.value)
            count = smaller(wanted - at, step)
            (result + (item * wanted + at)).store(
                sum((each.value for each in totals), added), count
            )


def correlate_kernel(task: Task, type: Type, pixels: Pixels, lanes: int) -> None:
    """An item is a row of the result, which is computed so many `pixels` at a time."""
    result, source, filters, bias = map(task.pointer, (type, type, type.widened, type))
    channels, down, along = task.size(), _Axis(task), _Axis(task)
    height, width = down.size, along.size
    rows = task.scratch(I64, down.bounds[height.period])  # as `table`, but those inside the image
    zeros = stack(type, lanes)
    zeros.store(constant(type, 0, lanes))
    taps = sorted({tap for own in pixels for tap, _ in own})
    positions = sorted({position for own in pixels for _, position in own})

    def sums(first: Value, at: Value, found: Value, count: Value | None) -> Iterator[Value]:
        added = bias_at(bias, at, channels - at, lanes)
        totals = [Variable(added) for _ in pixels]
        low, high = (first + positions[end] if positions else first for end in (0, -1))
        for interior in cases((low >= 0) & (high < width.source)):
            for row in loop(0, found, 2):
                start, line = filters + (rows[row] + at), source + (rows[row + 1] + at)
                weights = {tap: (start + tap * channels).load(lanes, count) for tap in taps}
                for position in positions:
                    address = (line + (first + position) * channels).address
                    if not interior:
                        is_real = _inside(first + position, width.source)
                        address = select(is_real, address, zeros.address)
                    values = Pointer(type, address).load(lanes, count).widen()
                    for total, uses in zip(totals, pixels, strict=True):
                        for tap in (tap for tap, used in uses if used == position):
                            total.value = fma(values, weights[tap], total.value)
        return (total.value for total in totals)

    for item in task.items():
        found = _list_rows(rows, down, item, width.source * channels)
        for start in loop(0, width.result, len(pixels)):
            first = start // width.period * width.step + width.shift
            into = result + (item * width.result + start) * channels
            for at, count in vectors(channels, lanes):
                for pixel, total in enumerate(sums(first, at, found, count)):
                    with when(start + pixel < width.result):
                        (into + (pixel * channels + at)).store(total, count)


def weight_gradient_kernel(task: Task, type: Type) -> None:
    """An item is a share of the rows. It has its own filters, with a further row for the bias."""
    results, source, gradient = (task.pointer(type) for _ in range(3))
    lanes, channels = target().lanes(type, F32), task.size()
    down, along = _Axis(task), _Axis(task)
    height, width, tile = down.size, along.size, Tile(_ROWS, _VECTORS, lanes)
    shares = task.read(Shares)
    zero, taps = constant(type, 0, lanes), down.bounds[1]

    def add_row(
        into: Pointer, lines: list[Pointer], own: Pointer, targets: list[Value], at: Value
    ) -> None:
        for tap, position in along.taps(at.like(0)):
            first = larger(width.step - 1 - position, 0) // width.step
            stop = smaller((width.source - position + width.step - 1) // width.step, width.result)
            for limits in counts(channels - at, tile):
                totals = [[Variable(zero) for _ in limits] for _ in lines]
                for pixel in loop(first, stop):
                    offset = (pixel * width.step + position) * channels
                    for vector, count in enumerate(limits):
                        factor = (own + (pixel * channels + vector * lanes)).load(lanes, count)
                        for line, sums in zip(lines, totals, strict=True):
                            values = (line + (offset + vector * lanes)).load(lanes, count)
                            sums[vector].value = fma(values, factor, sums[vector].value)
                for row_tap, sums in zip(targets, totals, strict=True):
                    with when(row_tap >= 0):
                        for vector, count in enumerate(limits):
                            place = into + (row_tap + tap + vector * lanes)
                            place.store(place.load(lanes, count) + sums[vector].value, count)

    for share in task.items():
        into = results + share * shares.size
        for at, count in vectors(shares.size, lanes):
            (into + at).store(zero, count)
        for number in loop(*(shares.rows * each // shares.number for each in (share, share + 1))):
            image, row = number // height.result, number % height.result
            own = gradient + number * width.result * channels
            for at, count in vectors(channels, lanes):
                place, total = into + (shares.size - channels + at), Variable(zero)
                for pixel in loop(width.result):
                    total.value += (own + (pixel * channels + at)).load(lanes, count)
                place.store(place.load(lanes, count) + total.value, count)
            for first in loop(0, taps, 2 * _ROWS):
                starts, targets = [], []  # a row outside the image is summed, but to no target
                for turn in range(0, 2 * _ROWS, 2):
                    entry = down.table + smaller(first + turn, taps - 2)
                    above = row * height.step + entry[1]
                    is_real = _inside(above, height.source) & (first + turn < taps)
                    targets.append(select(is_real, entry[0], -1))
                    above = image * height.source + select(is_real, above, 0)
                    starts.append(source + above * width.source * channels)
                for at in loop(0, channels, tile.columns):
                    add_row(into + at, [each + at for each in starts], own + at, targets, at)


def suits(problem: Problem) -> bool:
    is_flat = problem.axes[1].is_pointwise and problem.axes[1].source == 1
    is_planar = problem.source.planar or problem.result.planar
    is_short = max(problem.axes[3].kernel, problem.axes[3].period) <= _MOST_TAPS
    return problem.depthwise and is_flat and is_short and not is_planar


def _describe(problem: Problem) -> tuple[list[int], int, float]:
    """The sizes that both kernels read, the number of result rows, and a guess at the time."""
    batch, _, height, width = problem.axes
    words = [problem.columns]
    for axis, stride in ((height, width.kernel * problem.columns), (width, problem.columns)):
        words += Extent(axis.source, axis.result, axis.period, axis.step, axis.shift)
        words += table(accumulate((2 * len(taps) for taps in axis.phases), initial=0))
        pairs = [(tap * stride, at + axis.shift) for taps in axis.phases for tap, at in taps]
        words += table(word for pair in pairs for word in pair)
    products = problem.pixels * problem.taps * problem.columns
    return words, batch.result * height.result, products * _NANOSECONDS_A_PRODUCT


def _pixels(axis: Axis) -> Pixels:
    """Enough to keep the multipliers busy, in the number that wastes least at a row's end."""
    periods = min((8, 7), key=lambda count: rounded(axis.periods, count))
    periods = periods if axis.period == 1 else pieces(8, axis.period)
    return tuple(
        tuple((tap, at + period * axis.step) for tap, at in taps)
        for period in range(periods)
        for taps in axis.phases
    )


def correlate(call: Call, problem: Problem) -> Launch:
    source, weight, *bias = call.operands
    words, rows, nanoseconds = _describe(problem)
    by_tap = weight.viewed((problem.taps, problem.columns), (1, problem.taps))
    filters = by_tap.fresh(dtypes.widened(weight.dtype))
    turn = copier(call.name, filters, by_tap)
    type, width = weight.dtype.element, problem.axes[3]
    lanes = host().lanes(type, F32)
    needed = lanes // 2 if 2 * problem.columns <= lanes > 4 else lanes
    kernel: tuple[Any, ...] = (correlate_kernel, type, _pixels(width), needed)
    idles = 3 * problem.columns <= lanes and host().has_masks and type is type.widened
    if idles and width.step == width.period == 1 and width.source < 1 << 24:
        kernel = (correlate_few, type, tuple(width.phases[0]))
        words = [*words, problem.taps]
    turned = call._replace(operands=[source, filters, *bias])
    launch = bind(turned, kernel, words, items=rows, nanoseconds=nanoseconds)
    return composed(call, lambda source, weight, *bias: launch(source, turn(weight), *bias))


def weight_gradient(call: Call, problem: Problem) -> Launch:
    (weight, bias), channels = call.results, problem.columns
    words, rows, nanoseconds = _describe(problem)
    shares = min(rows, _MOST_SHARES, 1 << math.floor(nanoseconds / _SHARE_NANOSECONDS).bit_length())
    parts = weight.fresh(shape=(shares, weight.numel + channels))
    kernel = (weight_gradient_kernel, weight.dtype.element)
    words += Shares(rows, shares, size=parts.shape[1])
    launch = bind(
        call._replace(results=[parts]), kernel, words, items=shares, nanoseconds=nanoseconds
    )
    by_tap = weight.viewed(
        weight.shape, (1, 1, *weight.fresh(shape=(*weight.shape[2:], channels)).strides[:-1])
    )
    add_up = sum_of_rows(call.name, parts)
    of_weight, of_bias = copier(call.name, weight, by_tap), copier(call.name, bias, bias)

    def run(*operands: Tensor) -> tuple[Tensor, Tensor]:
        sums = add_up(launch(*operands))
        return of_weight(sums), of_bias(sums, weight.numel)

    return composed(call, run)
