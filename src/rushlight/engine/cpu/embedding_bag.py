"""Sums of a table's rows over bags of indices."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import NoReturn

from rushlight.core.element_types import I64, Type
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.parameters import Held, parameter
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import loop, vectors, when
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import constant, fma, larger, select, smaller
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call

Sizes = namedtuple("Sizes", "entries width length bounds")


def pool_kernel(
    task: Task, lanes: int, stored: Type, scale: Held, has_offsets: bool, averages: bool
) -> None:
    """An item is a bag. Without offsets, a number says how many indices each bag has."""
    type = stored.widened
    out, table, indices = task.pointer(stored), task.pointer(stored), task.pointer(I64)
    offsets = task.pointer(I64) if has_offsets else task.number(int)
    scales, padding = parameter(task, scale, type), task.number(int)
    sizes = task.read(Sizes)
    for bag in task.items():
        if isinstance(offsets, Pointer):
            start, following = offsets[bag], offsets[smaller(bag + 1, sizes.bounds - 1)]
            stop = select(bag + 1 < sizes.bounds, following, sizes.length)
        else:
            start, stop = bag * offsets, (bag + 1) * offsets
        task.refuse_if(
            (start < 0) | (start > stop) | (stop > sizes.length) | ((bag == 0) & (start > 0))
        )
        for column, count in vectors(sizes.width, lanes):
            total, rows = Variable(constant(type, 0, lanes)), Variable(0)
            for at in loop(start, stop):
                row = indices[at]
                task.refuse_if((row < 0) | (row >= sizes.entries))
                with when(row != padding):
                    values = (table + (row * sizes.width + column)).load(lanes, count).widen()
                    total.value = fma(values, scales(at), total.value)
                    rows.value += 1
            result = total.value / larger(rows.value, 1).to(type) if averages else total.value
            (out + (bag * sizes.width + column)).store(result, count)


def pool(call: Call, refused: Callable[..., NoReturn], averages: bool) -> Launch:
    """Takes the table, indices, offsets or a bag's size, scales or 1.0, and the row to skip."""
    table, indices, offsets, scales, _ = call.operands
    stored, width, has_offsets = table.dtype.element, table.shape[1], isinstance(offsets, Spec)
    lanes = host().lanes(stored)
    lanes *= 4 if width >= 4 * lanes else 2 if width > lanes else 1
    return bind(
        call,
        (pool_kernel, lanes, stored, stored_as(scales), has_offsets, averages),
        Sizes(table.shape[0], width, indices.numel, bounds=offsets.numel if has_offsets else 0),
        items=call.results[0].shape[0],
        nanoseconds=indices.numel * (2 + width * 0.05),
        refused=refused,
    )
