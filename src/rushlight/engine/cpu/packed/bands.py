"""Runs consecutive convolutions on a few lines at a time, so that what they hand on stays in the cache.

Each *stage* is the kernel that would run alone, so the results have the same bits. It is given an
address at which its whole result would start, such that the lines it writes fall in a small buffer.
"""

from __future__ import annotations

from collections import namedtuple

from rushlight.core.element_types import ADDRESS, F32, I64
from rushlight.engine.cpu.packed.windows import Axis
from rushlight.engine.cpu.task import Task
from rushlight.engine.language.control import call, loop, when
from rushlight.engine.language.memory import Pointer, Variable, stack
from rushlight.engine.language.values import Value, larger, smaller

# An item is a band of the last stage's lines, of which `step` are made in each turn.
Sizes = namedtuple("Sizes", "bands step space")
# `items` and `line` are the kernel's items and the elements in a line of its result.
# `operands` counts those after its source, and `buffer` is where its lines lie in the work space.
Stage = namedtuple("Stage", "code sizes operands items line buffer")


class _Running:
    """A stage's buffer holds its lines from `first` up to `made`."""

    def __init__(self, task: Task, operands: Pointer, space: Pointer) -> None:
        self.stage, self.down = task.read(Stage), task.read(Axis)
        self.buffer, self.first, self.made = space + self.stage.buffer, Variable(0), Variable(0)
        self.frame = stack(ADDRESS, self.stage.operands + 2)
        for at in loop(self.stage.operands):
            self.frame[at + 2] = operands[at]

    def reads(self, top: Value, stop: Value) -> tuple[Value, Value]:
        """The lines of its source that it needs in order to have those of its own."""
        down, top = self.down, larger(top, self.made.value)
        low = smaller(larger(top * down.stride - down.padding, 0), down.size)
        high = (stop - 1) * down.stride + (down.taps - 1) * down.dilation + 1 - down.padding
        return low, larger(smaller(high, down.size), low)

    def drop_lines_above(self, top: Value, image: Value) -> Pointer:
        """Returns the address at which the whole result would now start."""
        line, kept = self.stage.line, self.made.value - top
        with when((kept > 0) & (top > self.first.value)):
            start = self.buffer + (top - self.first.value) * line
            call("memmove", ADDRESS, self.buffer.address, start.address, kept * line * F32.bytes)
        self.first.value = top
        return self.buffer + -(image * self.down.length + top) * line

    def make(
        self, task: Task, tensors: tuple[Pointer, Pointer], image: Value, top: Value, stop: Value
    ) -> None:
        stage, top = self.stage, larger(top, self.made.value)
        with when(top < stop):
            self.frame[0], self.frame[1] = (each.address for each in tensors)
            items = ((image * self.down.length + line) * stage.items for line in (top, stop))
            status = call(
                stage.code.to(ADDRESS), I64, self.frame.address, stage.sizes.to(ADDRESS), *items
            )
            with when(status != 0):
                task.leave(status)
            self.made.value = stop


def run(task: Task, count: int) -> None:
    """The operands are the first stage's source, and then each of `count` stages' others."""
    result, source = task.pointer(F32), task.pointer(F32)
    operands, sizes, stages = task.remaining_pointers(), task.read(Sizes), list[_Running]()
    space = task.scratch(F32, sizes.space)
    for _ in range(count):
        stages.append(_Running(task, operands, space))
        operands += stages[-1].stage.operands
    for item in task.items():
        image, band = item // sizes.bands, item % sizes.bands
        first, stop = (stages[-1].down.length * each // sizes.bands for each in (band, band + 1))
        for each in stages:
            each.made.value = 0
        for top in loop(first, stop, sizes.step):
            wanted = [(top, smaller(top + sizes.step, stop))]
            for each in stages[:0:-1]:
                wanted.insert(0, each.reads(*wanted[0]))
            given = source
            for each, lines in zip(stages, wanted, strict=True):
                into = result if each is stages[-1] else each.drop_lines_above(lines[0], image)
                each.make(task, (into, given), image, *lines)
                given = into
