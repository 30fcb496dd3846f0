"""Adds an image's sliding windows back into it."""

from __future__ import annotations

from rushlight.compiler.control import loop, vectors
from rushlight.compiler.types import Type
from rushlight.compiler.values import constant
from rushlight.kernels.cpu.task import Task


def fold(task: Task, type: Type, lanes: int, run: int) -> None:
    """An item is a channel. With several lanes, a row's windows are one pixel apart; otherwise a
    step adds one pixel, which is a `run` of numbers.

    For each tap of a dimension, a table has the range of windows in which it meets the image, and
    the pixel that it would meet in window 0.
    """
    images, columns = task.pointer(type), task.pointer(type)
    pixels, windows, across, down, along, height, width = task.sizes(7)
    tap_rows, tap_columns = task.table(3 * height), task.table(3 * width)
    for channel in task.items():
        image = images + channel * pixels
        for at, count in vectors(pixels, 16):
            (image + at).store(constant(type, 0, 16), count)
        for tap_row in loop(height):
            top, bottom, above = (tap_rows[3 * tap_row + at] for at in range(3))
            for tap_column in loop(width):
                left, right, before = (tap_columns[3 * tap_column + at] for at in range(3))
                source = columns + ((channel * height + tap_row) * width + tap_column) * windows
                for row in loop(top, bottom):
                    one_by_one = ((at, None) for at in loop(left, right, run))
                    for at, count in vectors(right, lanes, left) if lanes > 1 else one_by_one:
                        place = image + (above + before + row * down + at * along)
                        term = (source + (row * across + at)).load(lanes * run, count).widen()
                        place.store(place.load(lanes * run, count).widen() + term, count)
