"""Adds an image's sliding windows back into it.

Plans `fold`.
"""

from __future__ import annotations

from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.values import constant
from rushlight.engine.runtime.program import Call


def fold_kernel(task: Task, type: Type, lanes: int, run: int) -> None:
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


_SHORTEST_VECTOR = 6  # windows in a row


def fold(call: Call, kernel: Shape, sliding: Sliding) -> Launch:
    """From contiguous columns to contiguous images, of floats or complex numbers."""
    (images,), (columns,) = call.results, call.operands
    (height, width), type = images.shape[-2:], images.dtype.element
    parts = 1 + images.dtype.is_complex
    counts, taps = sliding.positions((height, width), kernel), []
    for dim, (size, pitch) in enumerate(((height, width), (width, 1))):
        step = sliding.stride[dim]
        for tap in range(kernel[dim]):
            pixel = tap * sliding.dilation[dim] - sliding.padding[dim]
            first, last = max(-(pixel // step), 0), min(-((pixel - size) // step), counts[dim])
            scale = parts if dim else 1
            taps += [first * scale, max(first, last) * scale, pixel * pitch * parts]
    down, along = sliding.stride
    is_long = along == 1 and counts[1] * parts >= _SHORTEST_VECTOR
    lanes, run = (host().lanes(type), 1) if is_long else (1, parts)
    sizes = [height * width, counts[0] * counts[1], counts[1], down * width]
    return bind(
        call,
        (fold_kernel, type, lanes, run),
        [*(size * parts for size in sizes), along, *kernel, *taps],
        items=images.numel // (height * width),
        nanoseconds=parts * (columns.numel * (0.15 if is_long else 0.6) + images.numel * 0.05),
    )
