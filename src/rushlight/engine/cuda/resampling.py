"""Pooling, padding and resizing by taps, and the windows of a convolution as a matrix.

Plans pooling, padding and resizing: puts each dimension's taps on the device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rushlight.core.element_types import BOOL, F64, I32, I64, Type
from rushlight.core.plans import Launch, charge
from rushlight.engine.cuda import transfers
from rushlight.engine.cuda.launch import bind, nothing
from rushlight.engine.cuda.thread import Thread, divided
from rushlight.engine.formulas.resampling import (
    ARGMAX,
    CODED,
    FETCH,
    MEAN,
    ROUTE,
    Total,
    computed_as,
)
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, index
from rushlight.engine.planning.resampling import Taps
from rushlight.engine.runtime.program import Call


def _digits(position: Value, sizes: Sequence[Value]) -> list[Value]:
    """What is left over for an outermost dimension, then the place in each of `sizes`."""
    digits = []
    for size in reversed(sizes):
        position, digit = divided(position, size)
        digits.append(digit)
    return [position, *reversed(digits)]


def resample_kernel(thread: Thread, how: str, stored: Type, coded: Any, rank: int) -> None:
    """An item is an element of the result, which lies as [planes, *dims, channels].

    Each dimension has four tables: where each output's taps start and each tap's offset, among the
    integers; each tap's mark and each output's divisor, among the reals.
    """
    computed = computed_as(how, stored)
    marked, result = I32 if how in CODED else computed, thread.pointer(stored)
    codes = thread.pointer(coded) if how == ARGMAX else None
    integers, reals, source = (thread.pointer(type) for type in (I64, F64, stored))
    codes = thread.pointer(coded) if how in (FETCH, ROUTE) else codes
    (plane_size, channels), lengths = thread.sizes(2), thread.sizes(rank)
    tables = [
        [each + thread.size() for each in (integers, integers, reals, reals)] for _ in lengths
    ]

    def taps(outputs: Sequence[Value], dim: int = 0) -> Iterator[tuple[Value, Value]]:
        if dim == rank:
            yield index(0), constant(marked, how not in CODED)
            return
        starts, offsets, marks, _ = tables[dim]
        for entry in loop(starts[outputs[dim]], starts[outputs[dim] + 1]):
            offset, own = offsets[entry], marks[entry].to(marked)
            for further, mark in taps(outputs, dim + 1):
                yield offset + further, own + mark if how in CODED else own * mark

    for item in thread.items():
        plane, *outputs, channel = _digits(item, [*lengths, channels])
        total, divisor = Total(how, stored, computed, 1), constant(marked, 1)
        if codes and how == FETCH:
            total.code.value = codes[item].to(I32)
        for offset, mark in taps(outputs):
            at = plane * plane_size + offset + channel
            code = codes[at].to(I32) if codes and how == ROUTE else None
            total.take(source[at].to(computed), mark, None, code)
        for table, output in zip(tables, outputs, strict=True) if how == MEAN else ():
            divisor *= table[-1][output].to(marked)
        result[item] = total.result(divisor)
        if codes and how == ARGMAX:
            codes[item] = total.code.value


class _Windows:
    """An image of [batch, channels, *sizes], and its columns: [channels, *kernel, batch, *counts]."""

    def __init__(self, thread: Thread, rank: int) -> None:
        self.batch, self.channels, self.batch_stride, self.channel_stride = thread.sizes(4)
        self.sizes, self.strides, self.kernel, self.counts = (thread.sizes(rank) for _ in range(4))
        self.steps, self.padding, self.gaps = (thread.sizes(rank) for _ in range(3))

    def offset(self, image: Value, channel: Value, places: Sequence[Value]) -> Value:
        steps = (place * stride for place, stride in zip(places, self.strides, strict=True))
        return sum(steps, image * self.batch_stride + channel * self.channel_stride)


def unfold(thread: Thread, stored: Type, rank: int) -> None:
    """An item is an element of the columns."""
    columns, images, windows = (
        thread.pointer(stored),
        thread.pointer(stored),
        _Windows(thread, rank),
    )
    for item in thread.items():
        channel, *digits = _digits(item, [*windows.kernel, windows.batch, *windows.counts])
        taps, image, outputs = digits[:rank], digits[rank], digits[rank + 1 :]
        places, inside = [], constant(BOOL, True)
        for dim in range(rank):
            start = outputs[dim] * windows.steps[dim] - windows.padding[dim]
            places.append(start + taps[dim] * windows.gaps[dim])
            inside &= (places[dim] >= 0) & (places[dim] < windows.sizes[dim])
        value = Variable(constant(stored, 0))
        with when(inside):
            value.value = images[windows.offset(image, channel, places)]
        columns[item] = value.value


def fold(thread: Thread, stored: Type, rank: int) -> None:
    """An item is an element of the image: the sum of its copies in the columns."""
    images, columns, windows = (
        thread.pointer(stored),
        thread.pointer(stored),
        _Windows(thread, rank),
    )

    def copies(places: Sequence[Value], row: Value, column: Value, dim: int) -> Iterator[Value]:
        if dim == rank:
            width = windows.batch
            for count in windows.counts:
                width *= count
            yield row * width + column
            return
        size, count = windows.kernel[dim], windows.counts[dim]
        for tap in loop(size):
            start = places[dim] + windows.padding[dim] - tap * windows.gaps[dim]
            with when(start >= 0):
                output, rest = divided(start, windows.steps[dim])
                with when((rest == 0) & (output < count)):
                    yield from copies(places, row * size + tap, column * count + output, dim + 1)

    for item in thread.items():
        image, channel, *places = _digits(item, [windows.channels, *windows.sizes])
        total = Variable(constant(stored, 0))
        for at in copies(places, channel, image, 0):
            total.value += columns[at]
        images[windows.offset(image, channel, places)] = total.value


def resample(call: Call, how: str, planes: int, dims: Sequence[Taps], channels: int) -> Launch:
    """Every tensor is dense, and lies in memory as [planes, *dims, channels].

    ARGMAX has codes as a second result; FETCH and ROUTE have them as a second operand.
    """
    result = call.results[0]
    if not result.numel:
        return nothing(call)
    integers: list[Any] = []
    reals: list[Any] = []

    def placed(tables: list[Any], array: Any) -> int:
        tables.append(array)
        return sum(map(len, tables[:-1]))

    stride, offsets = channels, list[int]()
    for taps in reversed(dims):
        order = np.lexsort((-taps.inputs, taps.outputs))
        starts = taps.outputs[order].searchsorted(np.arange(taps.length + 1))
        own = [placed(integers, starts), placed(integers, taps.inputs[order] * stride)]
        offsets[:0] = *own, placed(reals, taps.marks[order]), placed(reals, taps.divisors)
        stride *= taps.size
    tables = [
        transfers.from_host(np.concatenate(arrays).astype(type), result.device)
        for arrays, type in ((integers, np.int64), (reals, np.float64))
    ]
    charge(sum(table.nbytes for table in tables))
    codes = (call.results if how == ARGMAX else call.operands)[-1].dtype.element
    launch = bind(
        call._replace(operands=[*(each._spec for each in tables), *call.operands]),
        (resample_kernel, how, result.dtype.element, codes if how in CODED else None, len(dims)),
        [stride, channels, *(taps.length for taps in dims), *offsets],
        items=result.numel,
    )
    return partial(launch, *tables)
