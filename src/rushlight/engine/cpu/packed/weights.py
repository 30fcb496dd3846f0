"""Packs a weight into panels: for some output channels, their bias and then a line for each term."""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import F32
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import loop, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, select, smaller, transpose

# In memory the terms are channels of `taps` each. In a panel they are taps of `channels` each.
Sizes = namedtuple("Sizes", "columns width channels taps column_stride term_stride bias_stride")


def pack(task: Task, has_bias: bool) -> None:
    """An item is a panel. Its spare columns repeat the last."""
    packed, weight, bias = (task.pointer(F32) for _ in range(3))
    sizes, lanes = task.read(Sizes), target().lanes(F32)
    depth = sizes.channels * sizes.taps
    whole = select(sizes.term_stride == 1, depth & -lanes, 0)
    for item in task.items():
        for left in loop(0, sizes.width, lanes):
            panel, first = packed + (item * (depth + 1) * sizes.width + left), item * sizes.width
            numbers = [smaller(first + left + lane, sizes.columns - 1) for lane in range(lanes)]
            for lane, number in enumerate(numbers):
                panel[lane] = bias[number * sizes.bias_stride] if has_bias else constant(F32, 0)
            columns = [weight + number * sizes.column_stride for number in numbers]
            line = Variable(0)

            def next_line(line: Variable = line) -> Value:
                at, following = line.value, line.value + sizes.channels
                line.value = select(following >= depth, following - depth + 1, following)
                return (at + 1) * sizes.width

            for term in loop(0, whole, lanes):
                for values in transpose([(each + term).load(lanes) for each in columns]):
                    (panel + next_line()).store(values)
            is_run = (sizes.column_stride == 1) & (first + left + lanes <= sizes.columns)
            for term in loop(whole, depth):
                into, at = panel + next_line(), term * sizes.term_stride
                with when(is_run):
                    into.store((columns[0] + at).load(lanes))
                with when(~is_run):
                    for lane, column in enumerate(columns):
                        into[lane] = column[at]
