"""`fold`: adds an image's sliding windows back into it."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.core.shapes import Shape
from rushlight.core.sliding import Sliding
from rushlight.engine.cpu import threads
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.values import constant, larger, smaller
from rushlight.engine.runtime.program import Call

_SHORTEST_VECTOR = 6  # windows in a row
Sizes = namedtuple("Sizes", "pixels windows across down along height width bands band")


def fold_kernel(task: Task, type: Type, lanes: int, run: int) -> None:
    """An item is a band of a channel's rows. With several lanes, a row's windows are one pixel
    apart; otherwise a step adds one pixel, which is a `run` of numbers.

    For each tap of a dimension, a table has the range of windows in which it meets the image, and
    the pixel that it would meet in window 0.
    """
    images, columns = task.pointer(type), task.pointer(type)
    sizes = task.read(Sizes)
    tap_rows, tap_columns = task.table(3 * sizes.height), task.table(3 * sizes.width)
    for item in task.items():
        channel, begin = item // sizes.bands, item % sizes.bands * sizes.band
        image, end = images + channel * sizes.pixels, smaller(begin + sizes.band, sizes.pixels)
        for at, count in vectors(end, 16, begin):
            (image + at).store(constant(type, 0, 16), count)
        for tap_row in loop(sizes.height):
            top, bottom, above = (tap_rows[3 * tap_row + at] for at in range(3))
            top = larger(top, (begin - above + sizes.down - 1) // sizes.down)
            bottom = smaller(bottom, (end - above + sizes.down - 1) // sizes.down)
            for tap_column in loop(sizes.width):
                left, right, before = (tap_columns[3 * tap_column + at] for at in range(3))
                tap = (channel * sizes.height + tap_row) * sizes.width + tap_column
                source = columns + tap * sizes.windows
                for row in loop(top, bottom):
                    one_by_one = ((at, None) for at in loop(left, right, run))
                    for at, count in vectors(right, lanes, left) if lanes > 1 else one_by_one:
                        place = image + (above + before + row * sizes.down + at * sizes.along)
                        term = (source + (row * sizes.across + at)).load(lanes * run, count).widen()
                        place.store(place.load(lanes * run, count).widen() + term, count)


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
    pixels, across = height * width * parts, counts[1] * parts
    channels, team = images.numel // (height * width), threads.count()
    rows = height if channels >= 4 * team or team == 1 else -(-height // team)
    bands = -(-height // rows)
    steps = counts[0] * across, across, down * width * parts, along
    sizes = Sizes._make((pixels, *steps, *kernel, bands, rows * width * parts))
    return bind(
        call,
        (fold_kernel, type, lanes, run),
        [*sizes, *taps],
        items=channels * bands,
        nanoseconds=parts * (columns.numel * (0.15 if is_long else 0.6) + images.numel * 0.05),
    )
