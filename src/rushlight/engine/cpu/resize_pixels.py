"""Resizes 8-bit images in fixed point, along their rows and then along their columns.

Random crops have ever new sizes, so a plan only looks up each dimension's table.
"""

from __future__ import annotations

import math
from collections import namedtuple
from typing import Any

from rushlight.core.element_types import ADDRESS, I16, I32, I64, U8
from rushlight.core.plans import Launch, charge, planner, untraced_planner
from rushlight.engine.cpu.launch import bind, keeping
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, index, larger, shuffle, smaller
from rushlight.engine.runtime.program import Call
from rushlight.lazy import np

_LANES, _BLOCK = 32, 16
# A row has `width` bytes, in pixels of `channels`. An image has `planes` of rows.
Across = namedtuple("Across", "planes rows width channels length image plane row")
Down = namedtuple("Down", "planes width length image plane row")
# The weights' fractional bits, and addresses: each output's first input, and its range of weights.
Table = namedtuple("Table", "bits firsts starts weights")


class _Filter:
    def __init__(self, task: Task) -> None:
        bits, *addresses = task.read(Table)
        self.bits = bits.to(I32)
        self.firsts, self.starts, self.weights = (
            Pointer(type, address.to(ADDRESS))
            for type, address in zip((I64, I64, I16), addresses, strict=True)
        )

    def output(self, at: Value, source: Pointer, stride: Value) -> Value:
        """A vector of pixels, from inputs that lie `stride` apart."""
        total = Variable(((1 << self.bits) >> 1).broadcast(_LANES))
        place = Variable(self.firsts[at] * stride)
        for tap in loop(self.starts[at], self.starts[at + 1]):
            total.value += (source + place.value).load(_LANES).to(I32) * self.weights[tap].to(I32)
            place.value += stride
        return smaller(larger(total.value >> self.bits, 0), 255).to(U8)


def _transposed(vectors: list[Value]) -> list[Value]:
    """Two square blocks, one in each half of the vectors, by four perfect shuffles."""
    half = _BLOCK // 2
    low = [start + at // 2 + at % 2 * _LANES for start in (0, _BLOCK) for at in range(_BLOCK)]
    high = [lane + half for lane in low]
    for _ in range(4):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(a, lanes, b) for a, b in pairs for lanes in (low, high)]
    return vectors


def _plane(images: Pointer, number: Value, sizes: Across | Down) -> Pointer:
    return images + (number // sizes.planes * sizes.image + number % sizes.planes * sizes.plane)


def across_kernel(task: Task, separates: bool) -> None:
    """An item is a strip of rows. It is transposed, so that a vector holds one column of it.

    separates: whether a pixel's channels go to planes of their own.
    """
    result, images = task.pointer(U8), task.pointer(U8)
    sizes, filter = task.read(Across), _Filter(task)
    strips, depth = (sizes.rows + (_LANES - 1)) // _LANES, sizes.channels
    parts, written = (depth, sizes.length) if separates else (index(1), depth * sizes.length)
    columns, resized = (task.scratch(U8, n * _LANES) for n in (sizes.width, parts * written))
    for item in task.items():
        plane, top = item // strips, item % strips * _LANES
        source = _plane(images, plane, sizes)
        # The last strip repeats its last row, and a row's last block overlaps the one before.
        rows = [smaller(top + row, sizes.rows - 1) for row in range(_LANES)]
        pairs = list(zip(rows[:_BLOCK], rows[_BLOCK:], strict=True))
        for block in loop(0, sizes.width, _BLOCK):
            left = smaller(block, sizes.width - _BLOCK)
            runs = [
                [(source + left + row * sizes.row).load(_BLOCK) for row in pair] for pair in pairs
            ]
            for at, column in enumerate(
                _transposed([shuffle(a, range(_LANES), b) for a, b in runs])
            ):
                (columns + (left + at) * _LANES).store(column)
        for channel in loop(depth):
            for x in loop(sizes.length):
                place = channel * sizes.length + x if separates else x * depth + channel
                column = filter.output(x, columns + channel * _LANES, depth * _LANES)
                (resized + place * _LANES).store(column)
        for part in loop(parts):
            for block in loop(0, written, _BLOCK):
                left = smaller(block, written - _BLOCK)
                first = resized + (part * written + left) * _LANES
                loaded = [(first + at * _LANES).load(_LANES) for at in range(_BLOCK)]
                target = result + ((plane * parts + part) * sizes.rows * written + left)
                for (upper, lower), both in zip(pairs, _transposed(loaded), strict=True):
                    (target + upper * written).store(shuffle(both, range(_BLOCK)))
                    (target + lower * written).store(shuffle(both, range(_BLOCK, _LANES)))


def down_kernel(task: Task) -> None:
    """An item is a row of the result."""
    result, images = task.pointer(U8), task.pointer(U8)
    sizes, filter = task.read(Down), _Filter(task)
    for item in task.items():
        plane, row = item // sizes.length, item % sizes.length
        source = _plane(images, plane, sizes)
        for block in loop(0, sizes.width, _LANES):
            left = smaller(block, sizes.width - _LANES)
            (result + item * sizes.width + left).store(filter.output(row, source + left, sizes.row))


@untraced_planner
def _table(build: Any, *arguments: Any) -> tuple[Table, list[Any]]:
    """From taps whose weights fit 16 bits, and in which each output reads a run of inputs."""
    taps = build(*arguments)
    bits = min(15 - math.frexp(taps.marks.max())[1], 22)  # the most with which the greatest fits
    starts = taps.outputs.searchsorted(np.arange(taps.length + 1)).astype(np.int64)
    firsts = taps.inputs.take(starts[:-1], mode="clip").astype(np.int64)
    arrays = [firsts, starts, (taps.marks * 2**bits).astype(np.int16)]
    charge(sum(array.nbytes for array in arrays))
    return Table(bits, *(array.ctypes.data for array in arrays)), arrays


def across(call: Call, recipe: Any, channels_last: bool) -> Launch:
    """A row is one run of bytes, of one channel or of all. `channels_last` is the result's layout."""
    table, arrays = _table(*recipe)
    return keeping(_across(call, table, channels_last), arrays)


@planner
def _across(call: Call, table: Table, channels_last: bool) -> Launch:
    result, images = call.results[0], call.operands[0]
    batch, depth, rows, width = images.shape
    channels = images.strides[3]
    planes = depth // channels
    sizes = Across(planes, rows, width * channels, channels, result.shape[3], *images.strides[:3])
    return bind(
        call,
        (across_kernel, channels > 1 and not channels_last),
        [*sizes, *table],
        items=batch * planes * -(-rows // _LANES),
        nanoseconds=(images.numel + result.numel) * 0.2,
    )


def down(call: Call, recipe: Any, channels_last: bool) -> Launch:
    """The rows are runs of at least a vector, and have the result's layout."""
    result, images = call.results[0], call.operands[0]
    (batch, depth, _, width), (table, arrays) = images.shape, _table(*recipe)
    planes, channels = (1, depth) if channels_last else (depth, 1)
    return bind(
        call,
        (down_kernel,),
        [*Down(planes, width * channels, result.shape[2], *images.strides[:3]), *table],
        items=batch * planes * result.shape[2],
        nanoseconds=(images.numel + result.numel) * 0.08,
        kept=arrays,
    )
