"""Kernels over pairs: the distances between rows, and a target's lead over each other class."""

from __future__ import annotations

from rushlight.compiler.control import loop, vectors
from rushlight.compiler.memory import Variable, first_lanes
from rushlight.compiler.types import F64, I64, Type
from rushlight.compiler.values import Value, constant, fma, fold, iota, select, smaller, totals
from rushlight.kernels.cpu.normalise import Held, parameter
from rushlight.kernels.cpu.task import Task
from rushlight.kernels.maths import sqrt


def _place(first: Value, second: Value, rows: Value) -> Value:
    """Where a pair of rows comes among all the pairs, `first` being the earlier row."""
    return (first * (2 * rows - first - 3) >> 1) + second - 1


def distances(task: Task, lanes: int, stored: Type, summed: Type) -> None:
    """An item is a row's Euclidean distances to the later rows, several at a time."""
    out, x, abreast = task.pointer(stored), task.pointer(stored), min(lanes, 8)
    rows, width = task.sizes(2)
    for item in task.items():
        row = select(item & 1 == 0, item >> 1, rows - 1 - (item >> 1))  # long and short by turns
        for first in loop(row + 1, rows, abreast):
            others = [x + smaller(first + at, rows - 1) * width for at in range(abreast)]
            sums = [Variable(constant(summed, 0, lanes)) for _ in others]
            for at, count in vectors(width, lanes):
                own = (x + (row * width + at)).load(lanes, count).widen()
                for other, total in zip(others, sums, strict=True):
                    gap = (own - (other + at).load(lanes, count).widen()).to(summed)
                    total.value = fma(gap, gap, total.value)
            found = sqrt(totals([total.value for total in sums]))
            (out + _place(row, first, rows)).store(found, smaller(rows - first, abreast))


def distances_backward(task: Task, lanes: int, stored: Type) -> None:
    """Takes each pair's gradient divided by its distance."""
    out, x, ratios = (task.pointer(stored) for _ in range(3))
    rows, width = task.sizes(2)
    for row in task.items():
        for at, count in vectors(width, lanes):
            own = (x + (row * width + at)).load(lanes, count).widen()
            total = Variable(own.like(0))
            for earlier, others in ((True, loop(row)), (False, loop(row + 1, rows))):
                for other in others:
                    place = _place(other, row, rows) if earlier else _place(row, other, rows)
                    gap = own - (x + (other * width + at)).load(lanes, count).widen()
                    total.value = fma(gap, ratios[place].widen(), total.value)
            (out + (row * width + at)).store(total.value, count)


def margins(
    task: Task, lanes: int, stored: Type, held: Held, squares: bool, reduces: bool, backward: bool
) -> None:
    """The multi-class hinge loss times a given share, or its gradient. An item is `height` rows."""
    type, out, x, targets = stored.widened, *map(task.pointer, (stored, stored, I64))
    weight, margin = parameter(task, held, F64), task.number(float).to(type)
    share, grad = task.number(float), task.pointer(stored)
    classes, height = task.sizes(2)
    for item in task.items():
        whole = Variable(constant(F64, 0))
        for row in loop(item * height, (item + 1) * height):
            target, start = targets[row], row * classes
            task.refuse_if((target < 0) | (target >= classes))
            factor, bar = weight(target) * share, margin - x[start + target].widen()
            factor = factor * grad[0 if reduces else row].to(F64) if backward else factor
            total = Variable(constant(F64, 0, lanes))
            for at, count in vectors(classes, lanes):
                shortfall = bar + (x + (start + at)).load(lanes, count).widen()
                counts = (shortfall > 0) & (iota(I64, lanes) != target - at)
                counts = counts if count is None else counts & first_lanes(count, lanes)
                if backward:
                    term = (2 * shortfall if squares else 1) * factor.to(type)
                else:
                    term = shortfall * shortfall if squares else shortfall
                term = select(counts, term, 0)
                total.value += term.to(F64)
                if backward:
                    (out + (start + at)).store(term, count)
            summed = fold(total.value, lambda a, b: a + b)
            if backward:
                out[start + target] = -summed
            whole.value += summed * factor
        if not backward:
            out[item] = whole.value
