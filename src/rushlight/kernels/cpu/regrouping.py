"""Rearranges a convolution's operands, so that it becomes another that is cheaper."""

from __future__ import annotations

from rushlight.compiler.builder import target
from rushlight.compiler.control import cases, loop, vectors, when
from rushlight.compiler.types import F32, U16, U32, Type
from rushlight.compiler.values import constant, index, larger, select, smaller
from rushlight.kernels.cpu.task import Task


def fold(task: Task, type: Type, lanes: int) -> None:
    """Each patch of a padded image becomes a pixel, channels last. An item is a row of those.

    A patch is `rows` runs of `unit` elements in each plane. Channels last make a single plane.
    Zeros stand for all but the first `used_rows` of a plane, and the first `used` elements of each.
    """
    folded, source = task.pointer(type), task.pointer(type)
    planes, height, length, rows, unit, top, left, new_height, new_width = task.sizes(9)
    used_rows, used = task.sizes(2)
    channels = planes * rows * unit
    inner_start = smaller((left + unit - 1) // unit, new_width)
    inner_stop = smaller((left + used) // unit, new_width)
    for item in task.items():
        image, first = item // new_height, item % new_height * rows - top
        for plane in loop(planes):
            for turn in loop(rows):
                row = first + turn
                is_inside = (row >= 0) & (row < used_rows)
                line = source + (((image * planes + plane) * height + row) * length - left)
                into = folded + (item * new_width * channels + (plane * rows + turn) * unit)
                stop = select(is_inside & (inner_stop > inner_start), inner_stop, inner_start)
                edges = (index(0), inner_start), (stop, new_width)
                for at in loop(0, unit, lanes):
                    for is_whole in cases(unit - at >= lanes):
                        count = None if is_whole else unit - at
                        for pixel in loop(inner_start, stop):
                            run = (line + (pixel * unit + at)).load(lanes, count)
                            (into + (pixel * channels + at)).store(run, count)
                        for edge in edges:
                            for pixel in loop(*edge):
                                (into + (pixel * channels + at)).store(
                                    constant(type, 0, lanes), count
                                )
                with when(is_inside):  # what there is of the runs that stick out
                    for edge in edges:
                        for pixel in loop(*edge):
                            start = pixel * unit
                            for at in loop(larger(start, left), smaller(start + unit, left + used)):
                                into[pixel * channels + at - start] = line[at]


def pair_up(task: Task) -> None:
    """Interleave 16-bit runs two by two. An item is a stretch of such pairs of runs."""
    pairs, source, lanes = task.pointer(U32), task.pointer(U16), target().lanes(F32)
    length, total, stretch = task.sizes(3)
    for item in task.items():
        for number in loop(item * stretch, smaller((item + 1) * stretch, total)):
            low = source + 2 * number * length
            for at, count in vectors(length, lanes):
                a, b = ((run + at).load(lanes, count).to(U32) for run in (low, low + length))
                (pairs + (number * length + at)).store(a | b << 16, count)
