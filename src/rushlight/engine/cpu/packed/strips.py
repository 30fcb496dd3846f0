"""A convolution in which each channel reads only itself."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import ADDRESS, F32
from rushlight.engine.cpu.packed.dense import Axis
from rushlight.engine.cpu.packed.finishing import Finish, Finisher
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import constant, fma, larger, select, smaller

Sizes = namedtuple("Sizes", "channels image_pitch")
STRIP = 7  # outputs; the widths of most image models' layers are multiples of it


def correlate(task: Task, taps: int, stride: int, is_ragged: bool, finish: Finish) -> None:
    """An item is a strip of an output row. `taps` and `stride` are those along a row.

    `is_ragged` says that the channels don't fill their last vector.
    """
    result, source, packed = (task.pointer(F32) for _ in range(3))
    finisher, lanes = Finisher(task, result, finish), target().lanes(F32)
    sizes, down, across = task.read(Sizes), task.read(Axis), task.read(Axis)
    reach, padded = (STRIP - 1) * stride + taps, (sizes.channels + 15) & -16
    zeros = task.scratch(F32, padded + 2 * reach * down.taps)
    table = (zeros + padded).cast(ADDRESS)
    for at in loop(0, padded, lanes):
        (zeros + at).store(constant(F32, 0, lanes))
    strips = (across.length + (STRIP - 1)) // STRIP
    for item in task.items():
        line, first = item // strips, item % strips * STRIP
        image = source + line // down.length * sizes.image_pitch
        upper, left = (
            line % down.length * down.stride - down.padding,
            first * stride - across.padding,
        )
        for i in loop(down.taps):
            y = upper + i * down.dilation
            row, entries = image + (y * down.pitch + left * across.pitch), table + i * reach
            is_inside = (y >= 0) & (y < down.size)
            low, high = larger(-left, 0), select(is_inside, smaller(across.size - left, reach), 0)
            for x in range(reach):
                start = (row + across.pitch * x).address
                entries[x] = select((low <= x) & (high > x), start, zeros.address)
        corner, width = (line * across.length + first) * sizes.channels, across.length - first
        for channel in loop(0, sizes.channels, lanes):
            count = sizes.channels - channel if is_ragged else None
            panel = packed + channel * (down.taps * taps + 1)
            bias = panel.load(lanes)
            sums = [Variable(bias) for _ in range(STRIP)]
            for i in loop(down.taps):
                lines, entries = panel + (i * taps + 1) * lanes, table + i * reach
                weights = [(lines + j * lanes).load(lanes) for j in range(taps)]
                for x in range(reach):
                    value = (Pointer(F32, entries[x]) + channel).load(lanes, count)
                    for output, total in enumerate(sums):
                        if 0 <= (j := x - output * stride) < taps:
                            total.value = fma(value, weights[j], total.value)
            store = finisher.at(channel, count)
            for output, total in enumerate(sums):
                with when(width > output):
                    store(corner + sizes.channels * output, total.value)
