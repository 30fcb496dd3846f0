"""The loop that computes each element from its position."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.compiler.builder import target
from rushlight.compiler.control import vectors
from rushlight.compiler.types import I64, Type
from rushlight.compiler.values import Value, iota, smaller
from rushlight.kernels.cpu.task import Task

BLOCK = 4096


def generate(
    task: Task, formula: Callable[..., Value], stored: Type, kinds: tuple[type, ...]
) -> None:
    result = task.pointer(stored)
    lanes = target().lanes(I64)
    numbers = [task.number(kind).broadcast(lanes) for kind in kinds]
    size = task.size()
    for item in task.items():
        first = item * BLOCK
        for at, count in vectors(smaller(size, first + BLOCK), lanes, first):
            (result + at).store(formula(iota(I64, lanes) + at, *numbers), count)
