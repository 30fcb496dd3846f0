"""Keeps one triangle of each matrix, and writes zeros over the other."""

from __future__ import annotations

from rushlight.compiler.builder import target
from rushlight.compiler.control import loop, vectors
from rushlight.compiler.types import Type
from rushlight.compiler.values import constant, larger, smaller
from rushlight.kernels.cpu.task import Task


def triangle(task: Task, word: Type, in_place: bool) -> None:
    """An item is some rows of one matrix. Rows have no gaps.

    Row `r` is divided at `(r + edge) * words`; `lower` says whether the left part is kept.
    """
    result = task.pointer(word)
    source = result if in_place else task.pointer(word)
    rows, columns, height, words, edge, lower, result_stride, source_stride = task.sizes(8)
    blocks = task.grid(3)
    lanes = target().vector_bytes // word.bytes
    for item in task.items():
        result_corner, source_corner, top = blocks.offsets(item)
        for row in loop(smaller(height, rows - top)):
            written = result + (result_corner + row * result_stride)
            read = source + (source_corner + row * source_stride)
            left = smaller(larger((top + row + edge) * words, 0), columns)
            kept = lower * left + (1 - lower) * (columns - left)
            if not in_place:
                for at, count in vectors(kept, lanes):
                    at += (1 - lower) * left
                    (written + at).store((read + at).load(lanes, count), count)
            for at, count in vectors(columns - kept, lanes):
                (written + (at + lower * left)).store(constant(word, 0, lanes), count)
