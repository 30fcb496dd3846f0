"""Flips rows of small groups, such as an image's pixels, with one shuffle for many groups."""

from __future__ import annotations

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop
from rushlight.compiler.types import Type
from rushlight.compiler.values import shuffle, smaller
from rushlight.kernels.cpu.task import Task


def mirror(task: Task, word: Type, group: int, within: bool) -> None:
    """Reverses the elements `within` each group, or else the order of the groups.

    An item is part of a row. The source's offsets are those of the first element to be written.
    """
    result, source = task.pointer(word), task.pointer(word)
    groups, length = task.sizes(2)
    parts = task.grid(3)
    wide = max(min(target().vector_bytes // word.bytes, 16), 1)
    for item in task.items():
        to, start, first = parts.offsets(item)
        size = smaller(length, groups - first)
        whole = size & -wide
        for count, begin, end in ((wide, 0, whole), (1, whole, size)):
            order = [
                at * group + group - 1 - lane if within else (count - 1 - at) * group + lane
                for at in range(count)
                for lane in range(group)
            ]
            for at in loop(begin, end, count):
                lowest = at * group + 1 - group if within else (1 - count - at) * group
                values = (source + (start + lowest)).load(count * group)
                (result + (to + at * group)).store(shuffle(values, order))
