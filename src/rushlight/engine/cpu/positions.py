"""Loops that compute each element from its position, or that repeat positions.

Plans tensors whose elements follow from their positions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from rushlight.core.element_types import ADDRESS, I64, Type
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.mask import allocate
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import cases, loop, vectors
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, fold, iota, select, smaller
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


def total_kernel(task: Task, stored: Type) -> None:
    """The sum of the counts, or -1 if one is negative or so large that the sum might overflow."""
    result, counts, lanes = task.pointer(I64), task.pointer(stored), target().lanes(I64)
    sums, bits = (Variable(constant(I64, 0, lanes)) for _ in range(2))
    for at, count in vectors(task.size(), lanes):
        values = (counts + at).load(lanes, count).to(I64)
        sums.value += values
        bits.value |= values
    is_sound = fold(bits.value, operator.or_) >> 24 == 0
    result.store(select(is_sound, fold(sums.value, operator.add), -1))


def repeated_kernel(task: Task, stored: Type) -> None:
    """Each position as often as its count says. The result comes as its address and length."""
    counts, result = task.pointer(stored), Pointer(stored, task.number(int).to(ADDRESS))
    length, lanes, done = task.number(int), 4, Variable(0)
    for position in loop(task.size()):
        count, left = counts[position].to(I64), length - done.value
        task.refuse_if((count < 0) | (count > left))  # another thread may have changed the counts
        run, values = result + done.value, position.to(stored).broadcast(lanes)
        # What a whole vector writes too far is put right by the next positions.
        for is_short in cases((count <= lanes) & (left >= lanes)):
            if is_short:
                run.store(values)
            else:
                for at, some in vectors(count, lanes):
                    (run + at).store(values, some)
        done.value += count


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


def repeated(call: Call) -> Launch:
    """Each position of contiguous counts, that often; None if a count is negative or huge."""
    (counts,) = call.operands
    stored, sizes = counts.dtype.element, [counts.numel]
    total = bind(call, (total_kernel, stored), sizes)
    write = bind(
        Call(call.name, [], [counts, int, int]),
        (repeated_kernel, stored),
        sizes,
        nanoseconds=counts.numel,
    )

    def launch(tensor: Tensor) -> Tensor | None:
        if not 0 <= (length := total(tensor)) < 1 << 32:
            return None
        result = allocate(counts.dtype, length, (), False)
        write(tensor, result._storage.address, length)
        return result

    return launch
