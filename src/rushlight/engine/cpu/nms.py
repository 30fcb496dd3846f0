"""Non-maximum suppression."""

from __future__ import annotations

import math

from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, fold, larger, smaller
from rushlight.engine.runtime.program import Call


def _overlap(box: list[Value], others: list[Value]) -> Value:
    """Intersection over union. A box is its left, top, right, bottom and area."""
    width = smaller(box[2], others[2]) - larger(box[0], others[0])
    height = smaller(box[3], others[3]) - larger(box[1], others[1])
    shared = larger(width, 0) * larger(height, 0)
    return shared / (others[4] + box[4] - shared)


def suppress_kernel(task: Task, type: Type) -> None:
    """Each box meets the boxes kept so far, a vector of them at a time, until one suppresses it."""
    chosen, total = task.pointer(I64), task.pointer(I64)
    boxes, order, threshold = task.pointer(type), task.pointer(I64), task.number(float)
    count, lanes = task.size(), 2 * target().lanes(type)
    columns = [task.scratch(type, count + lanes) for _ in range(5)]
    for column in columns:
        for at in loop(count + lanes):
            column[at] = math.nan  # an empty place suppresses nothing
    kept = Variable(0)
    for rank in loop(count):
        box = [boxes[order[rank] * 4 + side] for side in range(4)]
        box.append((box[2] - box[0]) * (box[3] - box[1]))
        cleared = Variable(0)
        with repeat() as leave_if:
            leave_if(cleared.value >= kept.value)
            others = [(column + cleared.value).load(lanes) for column in columns]
            leave_if(fold(_overlap(box, others).to(F64) > threshold, lambda a, b: a | b))
            cleared.value += lanes
        with when(cleared.value >= kept.value):
            chosen[kept.value] = order[rank]
            for column, value in zip(columns, box, strict=True):
                column[kept.value] = value
            kept.value += 1
    total[0] = kept.value


def suppress(call: Call) -> Launch:
    """From contiguous boxes, their order and a threshold to the boxes kept, and their number."""
    boxes = call.operands[0]
    count = boxes.shape[0]
    return bind(call, (suppress_kernel, boxes.dtype.element), [count], nanoseconds=count**2 / 8)
