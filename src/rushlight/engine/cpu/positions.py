"""Tensors whose elements follow from their positions, such as `arange`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import vectors
from rushlight.engine.language.values import Value, iota, smaller
from rushlight.engine.runtime.program import Call

BLOCK = 4096


def generate_kernel(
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


def generate(call: Call, formula: Callable[..., Any], nanoseconds: float) -> Launch:
    """A contiguous result of `formula(position, *numbers)`, which takes that long an element."""
    (result,) = call.results
    return bind(
        call,
        (generate_kernel, formula, result.dtype.element, tuple(call.operands)),
        [result.numel],
        items=-(-result.numel // BLOCK),
        nanoseconds=result.numel * nanoseconds,
    )
