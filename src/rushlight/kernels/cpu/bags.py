"""Sums of the rows of a table over bags of indices."""

from __future__ import annotations

from rushlight.compiler.control import loop, vectors, when
from rushlight.compiler.memory import Pointer, Variable
from rushlight.compiler.types import I64, Type
from rushlight.compiler.values import constant, fma, larger, select, smaller
from rushlight.kernels.cpu.normalise import Held, parameter
from rushlight.kernels.cpu.task import Task


def pool(
    task: Task, lanes: int, stored: Type, scale: Held, has_offsets: bool, averages: bool
) -> None:
    """An item is a bag. Without offsets, a number says how many indices each bag has."""
    type = stored.widened
    out, table, indices = task.pointer(stored), task.pointer(stored), task.pointer(I64)
    offsets = task.pointer(I64) if has_offsets else task.number(int)
    scales, padding = parameter(task, scale, type), task.number(int)
    entries, width, length, bounds = task.sizes(4)
    for bag in task.items():
        if isinstance(offsets, Pointer):
            start, following = offsets[bag], offsets[smaller(bag + 1, bounds - 1)]
            stop = select(bag + 1 < bounds, following, length)
        else:
            start, stop = bag * offsets, (bag + 1) * offsets
        task.refuse_if((start < 0) | (start > stop) | (stop > length) | ((bag == 0) & (start > 0)))
        for column, count in vectors(width, lanes):
            total, rows = Variable(constant(type, 0, lanes)), Variable(0)
            for at in loop(start, stop):
                row = indices[at]
                task.refuse_if((row < 0) | (row >= entries))
                with when(row != padding):
                    values = (table + (row * width + column)).load(lanes, count).widen()
                    total.value = fma(values, scales(at), total.value)
                    rows.value += 1
            result = total.value / larger(rows.value, 1).to(type) if averages else total.value
            (out + (bag * width + column)).store(result, count)
