"""Finds the distinct rows of a contiguous matrix. Comparing two stops where they first differ."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.core.element_types import BOOL, I64, U16, Type
from rushlight.engine.cpu.sort.kernels import LANES, lowest_lane
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.ordering import order_key
from rushlight.engine.language.control import loop, repeat, when
from rushlight.engine.language.memory import Pointer, Variable
from rushlight.engine.language.values import Value, constant, select, smaller


def _first_difference(
    a: Pointer, b: Pointer, width: Value, seen: Callable[[Value], Value]
) -> Value:
    """The first column at which `seen` differs, or else the last column."""
    at, differing = Variable(0), Variable(constant(U16, 0))
    with repeat() as leave_if:
        count = smaller(width - at.value, LANES)
        ours, theirs = (seen((row + at.value).load(LANES, count)) for row in (a, b))
        differing.value = (ours != theirs).bits_as(U16)
        leave_if((differing.value != 0) | (at.value + LANES >= width))
        at.value += LANES
    return smaller(at.value + lowest_lane(differing.value), width - 1)


def _sorted(rows: Pointer, height: Value, width: Value, order: Pointer, spare: Pointer) -> Pointer:
    """A stable merge sort of the rows' numbers. It ends in `order` or in `spare`."""

    def precedes(a: Value, b: Value) -> Value:
        one, other = rows + a * width, rows + b * width
        column = _first_difference(one, other, width, order_key)
        return order_key(one[column]) < order_key(other[column])

    source, target, run = Variable(order.address), Variable(spare.address), Variable(1)
    with repeat() as leave_if:
        leave_if(run.value >= height)
        old, new = Pointer(I64, source.value), Pointer(I64, target.value)
        for start in loop(0, height, 2 * run.value):
            middle, end = (smaller(start + each * run.value, height) for each in (1, 2))
            left, right = Variable(start), Variable(middle)
            for at in loop(start, end):
                takes_right = Variable(left.value == middle)
                with when((left.value < middle) & (right.value < end)):
                    takes_right.value = precedes(old[right.value], old[left.value])
                new[at] = old[select(takes_right.value, right.value, left.value)]
                left.value += (~takes_right.value).to(I64)
                right.value += takes_right.value.to(I64)
        source.value, target.value, run.value = new.address, old.address, 2 * run.value
    return Pointer(I64, source.value)


def distinct(task: Task, stored: Type, arranges: bool) -> None:
    """Merges equal neighbours, after sorting if it `arranges`.

    Gives the number of runs, each one's first row, each row's run, and each run's length.
    """
    found, firsts, inverse, counts = (task.pointer(I64) for _ in range(4))
    rows, (height, width) = task.pointer(stored), task.sizes(2)
    order = task.scratch(I64, 2 * height)
    for at in loop(height):
        order[at] = at
    if arranges:
        order = _sorted(rows, height, width, order, order + height)
    last = Variable(-1)
    for at in loop(height):
        row, is_new = order[at], Variable(constant(BOOL, True))
        with when(at > 0):
            one, other = rows + row * width, rows + order[at - 1] * width
            column = _first_difference(one, other, width, Value.widen)
            is_new.value = one[column].widen() != other[column].widen()
        with when(is_new.value):
            last.value += 1
            firsts[last.value], counts[last.value] = row, 0
        inverse[row] = last.value
        counts[last.value] += 1
    found[0] = last.value + 1
