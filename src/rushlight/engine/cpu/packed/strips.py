"""A convolution in which each channel reads only itself."""

from __future__ import annotations

from collections import namedtuple
from itertools import chain, product
from typing import NamedTuple

from rushlight.core.element_types import F32, I64
from rushlight.engine.cpu.packed import windows
from rushlight.engine.cpu.packed.finishing import Finish, Finisher
from rushlight.engine.cpu.packed.windows import ENTRIES, Axis
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Pointer, stack
from rushlight.engine.language.values import Value, constants, fma, larger, select, smaller

Sizes = namedtuple("Sizes", "channels image_pitch is_stage")
WIDTH = 7  # the widths of most image models' layers are multiples of it


class Side(NamedTuple):
    """Of a strip: its outputs along one dimension, and how their windows slide."""

    outputs: int
    taps: int
    stride: int
    dilation: int

    @property
    def uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each position that is read, in order, the outputs that read it and their taps."""
        found: dict[int, list[tuple[int, int]]] = {}
        for output, tap in product(range(self.outputs), range(self.taps)):
            found.setdefault(output * self.stride + tap * self.dilation, []).append((output, tap))
        return dict(sorted(found.items()))


def _sums(
    tall: Side,
    wide: Side,
    lines: list[Pointer],
    panel: Pointer,
    channel: Value,
    count: Value | None,
) -> list[list[Value]]:
    """Each pixel is loaded once, for all the strip's outputs that read it."""
    lanes = target().lanes(F32)
    sums = [[panel.load(lanes)] * wide.outputs for _ in range(tall.outputs)]
    weights: dict[int, Value] = {}
    for entries, rows in zip(lines, tall.uses.values(), strict=True):
        for number, columns in enumerate(wide.uses.values()):
            pixel = (windows.pixel_at(entries + number) + channel).load(lanes, count)
            for (row, i), (column, j) in product(rows, columns):
                if (tap := i * wide.taps + j) not in weights:
                    weights[tap] = (panel + (tap + 1) * lanes).load(lanes)
                sums[row][column] = fma(pixel, weights[tap], sums[row][column])
    return sums


def correlate(task: Task, tall: Side, wide: Side, is_ragged: bool, finish: Finish) -> None:
    """An item is a strip of outputs, or for a stage of `bands` a whole line of one image.

    `is_ragged` says that the channels don't fill their last vector.
    """
    result, source, packed = (task.pointer(F32) for _ in range(3))
    finisher, lanes = Finisher(task, result, finish), target().lanes(F32)
    sizes, down, across = task.read(Sizes), task.read(Axis), task.read(Axis)
    positions = [*wide.uses] + [0] * (-len(wide.uses) % ENTRIES)
    belows, padded = stack(I64, len(tall.uses)), (sizes.channels + 15) & -16
    belows.store(constants(I64, [*tall.uses]))
    zeros = task.scratch(F32, 2 * padded + 2 * len(tall.uses) * len(positions))
    spare, table = zeros + padded, (zeros + 2 * padded).cast(I64)
    windows.clear(zeros, padded, lanes)

    def find_pixels(image: Value, top: Value, height: Value, left: Value) -> None:
        upper, start = top * tall.stride - down.padding, source + image * sizes.image_pitch
        # A stage's source holds only the lines that its wanted outputs read.
        reach = (height - 1) * tall.stride + (tall.taps - 1) * tall.dilation + 1
        for number in loop(len(tall.uses)):
            y = upper + belows[number]
            size = select(
                windows.is_within(y, down.size) & (belows[number] < reach), across.size, 0
            )
            for at in range(0, len(positions), ENTRIES):
                xs = constants(I64, positions[at : at + ENTRIES]) + (
                    left * wide.stride - across.padding
                )
                found = windows.addresses(start + y * down.pitch, across.pitch, xs, size, zeros)
                (table + (number * len(positions) + at)).store(found)

    def strip(image: Value, top: Value, height: Value, left: Value) -> None:
        """Outputs beyond the image go to spare memory: around a branch, the sums would be spilled."""
        find_pixels(image, top, height, left)
        corner, places = (image * down.length + top) * across.length + left, []
        for row, column in product(range(tall.outputs), range(wide.outputs)):
            is_real = (height > row) & (across.length - left > column)
            position = (corner + select(is_real, across.length * row + column, 0)) * sizes.channels
            places.append((position, select(is_real, (result + position).address, spare.address)))
        lines = [table + number * len(positions) for number in range(len(tall.uses))]
        for channel in loop(0, sizes.channels, lanes):
            count = sizes.channels - channel if is_ragged else None
            panel = packed + channel * (tall.taps * wide.taps + 1)
            totals = chain(*_sums(tall, wide, lines, panel, channel, count))
            finished = finisher.values(channel, count)
            for (position, into), total in zip(places, totals, strict=True):
                (Pointer(F32, into) + channel).store(finished(position, total), count)

    is_stage, strips = sizes.is_stage != 0, (across.length + (wide.outputs - 1)) // wide.outputs
    height = select(is_stage, task.end - task.begin, down.length)
    tiers = (height + (tall.outputs - 1)) // tall.outputs
    begin, end = select(is_stage, 0, task.begin), select(is_stage, tiers * strips, task.end)
    for tier in loop(begin // strips, (end + strips - 1) // strips):
        top, before = tier % tiers * tall.outputs, tier * strips
        line = select(is_stage, task.begin, tier // tiers * down.length) + top
        place = line // down.length, line % down.length, height - top
        for number in loop(larger(begin - before, 0), smaller(end - before, strips)):
            strip(*place, number * wide.outputs)
