"""Pairs up the channels of a bfloat16 convolution's operands."""

from __future__ import annotations

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop, vectors
from rushlight.compiler.types import F32, U16, U32
from rushlight.compiler.values import smaller
from rushlight.kernels.cpu.task import Task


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
