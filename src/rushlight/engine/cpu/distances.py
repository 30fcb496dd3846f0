"""`cdist`, `pdist`, `cross` and the multi-class hinge losses. Operands are contiguous."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.core.element_types import F64, I64, Type
from rushlight.core.plans import Launch
from rushlight.engine.cpu.launch import bind
from rushlight.engine.cpu.parameters import Held, parameter
from rushlight.engine.cpu.softmax import summed_as
from rushlight.engine.cpu.task import Task
from rushlight.engine.formulas.complex_numbers import Pair
from rushlight.engine.formulas.maths import maximum, pow, sign, sqrt
from rushlight.engine.language.control import loop, repeat, vectors
from rushlight.engine.language.jit import host
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    fma,
    fold,
    iota,
    pack,
    select,
    smaller,
    totals,
)
from rushlight.engine.planning.loops import dims_of, grid, merged
from rushlight.engine.planning.pointwise import stored_as
from rushlight.engine.runtime.program import Call

Sizes = namedtuple("Sizes", "rows width grad_step length_step")


def _place(first: Value, second: Value, rows: Value) -> Value:
    """Where a pair of rows comes among all the pairs, `first` being the earlier row."""
    return (first * (2 * rows - first - 3) >> 1) + second - 1


def cross_kernel(task: Task, type: Type, is_complex: bool) -> None:
    """An item is a block of three rows, each holding one coordinate of `inner` vectors."""
    out, left, right = (task.pointer(type) for _ in range(3))
    inner = task.size()

    def read(source: Pointer, at: Value) -> Any:
        return Pair(source[2 * at], source[2 * at + 1]) if is_complex else source[at]

    for item in task.items():
        for at in loop(item * 3 * inner, (item * 3 + 1) * inner):
            a, b = ([read(each, at + axis * inner) for axis in range(3)] for each in (left, right))
            for axis, (i, j) in enumerate(((1, 2), (2, 0), (0, 1))):
                found, place = a[i] * b[j] - a[j] * b[i], at + axis * inner
                if is_complex:
                    out[2 * place], out[2 * place + 1] = found.real, found.imag
                else:
                    out[place] = found


def _with_gap(total: Value, gap: Value, order: float | None, p: Value) -> Value:
    if order == 2:
        return fma(gap, gap, total)
    if order == math.inf:
        return maximum(total, abs(gap))
    if order == 0:
        return total + (gap != 0).to(gap.type)
    return total + (abs(gap) if order == 1 else pow(abs(gap), p.broadcast(gap.lanes)))


def _norms(sums: list[Value], order: float | None, p: Value) -> Value:
    if order == math.inf:
        return pack([fold(each, maximum) for each in sums])
    found = totals(sums)
    if order is None:
        return pow(found, (1 / p).broadcast(found.lanes))
    return sqrt(found) if order == 2 else found


def _distances_to(
    row: Pointer, others: list[Pointer], width: Value, lanes: int, order: float | None, p: Value
) -> Value:
    """From one row to each of several, summed in the type of `p`."""
    sums = [Variable(constant(p.type, 0, lanes)) for _ in others]
    for at, count in vectors(width, lanes):
        own = (row + at).load(lanes, count).widen()
        for other, total in zip(others, sums, strict=True):
            gap = (own - (other + at).load(lanes, count).widen()).to(p.type)
            total.value = _with_gap(total.value, gap, order, p)
    return _norms([total.value for total in sums], order, p)


def distances_kernel(
    task: Task, lanes: int, stored: Type, summed: Type, order: float | None
) -> None:
    """An item is a row's distances to the later rows, several at a time.

    `order` is the norm's `p` where that has a formula of its own.
    """
    out, x, abreast = task.pointer(stored), task.pointer(stored), min(lanes, 8)
    p = task.number(float).to(summed)
    rows, width = task.sizes(2)
    for item in task.items():
        row = select(item & 1 == 0, item >> 1, rows - 1 - (item >> 1))  # long and short by turns
        for first in loop(row + 1, rows, abreast):
            others = [x + smaller(first + at, rows - 1) * width for at in range(abreast)]
            found = _distances_to(x + row * width, others, width, lanes, order, p)
            (out + _place(row, first, rows)).store(found, smaller(rows - first, abreast))


def _slope(gap: Value, length: Value, order: float | None, p: Value) -> Value:
    """The derivative of a norm that is not Euclidean."""
    if order == math.inf:
        return select(abs(gap).to(length.type).widen() == length.widen(), sign(gap), 0)
    if order is None:
        steepness = pow(abs(gap) / length.widen(), (p - 1).broadcast(gap.lanes))
        return select(gap == 0, 0, sign(gap) * steepness)
    return sign(gap) * order


def distances_backward(task: Task, lanes: int, stored: Type, order: float | None) -> None:
    """Takes each pair's gradient, divided by its distance if that is Euclidean, and the distances."""
    out, x, ratios, lengths = (task.pointer(stored) for _ in range(4))
    p = task.number(float).to(stored.widened)
    rows, width = task.sizes(2)
    for row in task.items():
        for at, count in vectors(width, lanes):
            own = (x + (row * width + at)).load(lanes, count).widen()
            total = Variable(own.like(0))
            for earlier, others in ((True, loop(row)), (False, loop(row + 1, rows))):
                for other in others:
                    place = _place(other, row, rows) if earlier else _place(row, other, rows)
                    gap = own - (x + (other * width + at)).load(lanes, count).widen()
                    if order != 2:
                        gap = _slope(gap, lengths[place], order, p)
                    total.value = fma(gap, ratios[place].widen(), total.value)
            (out + (row * width + at)).store(total.value, count)


def between_kernel(task: Task, lanes: int, stored: Type, summed: Type, order: float | None) -> None:
    """An item is the distances from a row of one matrix to each row of another."""
    out, x, y = (task.pointer(stored) for _ in range(3))
    p, abreast = task.number(float).to(summed), min(lanes, 8)
    sizes, items = task.read(Sizes), task.grid(2)
    for item in task.items():
        own, matrix = items.offsets(item)
        for first in loop(0, sizes.rows, abreast):
            others = [
                y + (matrix + smaller(first + at, sizes.rows - 1) * sizes.width)
                for at in range(abreast)
            ]
            found = _distances_to(x + own, others, sizes.width, lanes, order, p)
            (out + (item * sizes.rows + first)).store(found, smaller(sizes.rows - first, abreast))


def between_backward(task: Task, lanes: int, stored: Type, order: float | None) -> None:
    """An item is the gradient of one of `between`'s rows, given the distances' and themselves."""
    out, x, y, grads, lengths = (task.pointer(stored) for _ in range(5))
    p = task.number(float).to(stored.widened)
    sizes, items = task.read(Sizes), task.grid(4)
    for item in task.items():
        row, matrix, first_grad, first_length = items.offsets(item)
        for at, count in vectors(sizes.width, lanes):
            own = (x + (row + at)).load(lanes, count).widen()
            total = Variable(own.like(0))
            for other in loop(sizes.rows):
                gap = own - (y + (matrix + other * sizes.width + at)).load(lanes, count).widen()
                grad = grads[first_grad + other * sizes.grad_step].widen()
                length = lengths[first_length + other * sizes.length_step]
                if order == 2:
                    grad = select(length.widen() == 0, 0, grad / length.widen())
                else:
                    gap = _slope(gap, length, order, p)
                total.value = fma(gap, grad, total.value)
            (out + (item * sizes.width + at)).store(total.value, count)


def margins_kernel(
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


def label_margins_kernel(task: Task, lanes: int, stored: Type, with_slopes: bool) -> None:
    """An item is a row's multi-label hinge loss, and perhaps that loss's gradient."""
    type, out = stored.widened, task.pointer(stored)
    slopes = [task.pointer(stored) for _ in range(with_slopes)]
    x, targets, classes = task.pointer(stored), task.pointer(I64), task.size()
    labels, is_wrong, pulls = (task.scratch(each, classes + 1) for each in (I64, type, type))
    for row in task.items():
        scores, whole = x + row * classes, Variable(constant(F64, 0, lanes))
        for at in loop(classes):
            labels[at] = label = targets[row * classes + at]
            task.refuse_if((label < -1) | (label >= classes))
            is_wrong[at], pulls[at] = 1, 0
        labels[classes], listed = -1, Variable(0)
        with repeat() as leave_if:
            leave_if(labels[listed.value] < 0)
            is_wrong[labels[listed.value]] = 0
            listed.value += 1
        for label in (labels[at] for at in loop(listed.value)):
            bar, hits = 1 - scores[label].widen(), Variable(constant(type, 0, lanes))
            for at, count in vectors(classes, lanes):
                shortfall = bar + (scores + at).load(lanes, count).widen()
                counts = (shortfall > 0) & ((is_wrong + at).load(lanes, count) > 0)
                whole.value += select(counts, shortfall, 0).to(F64)
                if slopes:
                    hits.value += counts.to(type)
                    (pulls + at).store((pulls + at).load(lanes, count) + counts.to(type), count)
            if slopes:
                pulls[label] -= fold(hits.value, lambda a, b: a + b)
        out[row] = fold(whole.value, lambda a, b: a + b) / classes.to(F64)
        for each in slopes:
            for at in loop(classes):
                each[row * classes + at] = pulls[at] / classes.to(type)


def cross(call: Call, dim: int) -> Launch:
    """Of two operands of one shape."""
    (result,) = call.results
    return bind(
        call,
        (cross_kernel, result.dtype.element, result.dtype.is_complex),
        [math.prod(result.shape[dim + 1 :])],
        items=math.prod(result.shape[:dim]),
        nanoseconds=result.numel * 0.5,
    )


def distances(call: Call, order: float | None) -> Launch:
    """Between a matrix's rows, given `p`; or given what `distances_backward` takes, the gradient."""
    (rows, width), stored = call.operands[0].shape, call.operands[0].dtype.element
    lanes = host().lanes(stored)
    work = rows * rows * (1 + width * (0.02 if order is not None else 0.5))
    if call.operands[1] is float:
        kernel = distances_kernel, lanes, stored, summed_as(stored, width, lanes), order
        return bind(call, kernel, [rows, width], items=rows, nanoseconds=work)
    backward = distances_backward, lanes * (4 if width >= 4 * lanes else 1), stored, order
    return bind(call, backward, [rows, width], items=rows, nanoseconds=work)


def between(call: Call, order: float | None) -> Launch:
    """From two stacks of matrices and `p` to the distances between their rows. Given the gradient
    and the distances before `p`, with any strides, to the first stack's gradient as broadcast."""
    (result,), (x, y, *pairs, _) = call.results, call.operands
    (rows, width), stored = y.shape[-2:], x.dtype.element
    lanes = host().lanes(stored)
    starts = [each.viewed(each.shape[:-1], each.strides[:-1]) for each in (x, y, *pairs)]
    starts[1] = y.viewed((*y.shape[:-2], 1), y.strides[:-1])
    items = math.prod(result.shape[:-1])
    sizes = [*Sizes(rows, width, *([each.strides[-1] for each in pairs] or [0, 0]))]
    sizes += grid(merged(dims_of(result.shape[:-1], starts)))
    work = items * rows * (1 + width * (0.03 if order is not None else 0.5))
    if pairs:
        kernel = between_backward, lanes * (4 if width >= 4 * lanes else 1), stored, order
        return bind(call, kernel, sizes, items=items, nanoseconds=work)
    forward = between_kernel, lanes, stored, summed_as(stored, width, lanes), order
    return bind(call, forward, sizes, items=items, nanoseconds=work)


def margins(call: Call, refused: Callable[..., NoReturn], squares: bool, reduces: bool) -> Launch:
    """From scores, targets, weights, the margin and a share to the loss; given its gradient too,
    to the scores' gradient."""
    scores, targets, weight = call.operands[:3]
    stored, rows, backward = scores.dtype.element, targets.numel, len(call.operands) > 5
    height = rows if reduces and not backward else 1
    kernel = margins_kernel, host().lanes(stored), stored, stored_as(weight), squares, reduces
    return bind(
        call,
        (*kernel, backward),
        [scores.numel // rows, height],
        items=rows // height,
        nanoseconds=scores.numel * 0.1 + rows * 4,
        refused=refused,
    )


def label_margins(call: Call, refused: Callable[..., NoReturn]) -> Launch:
    """From scores and lists of labels to each row's loss, and its gradient if that is a result."""
    scores, rows = call.operands[0], call.results[0].numel
    stored = scores.dtype.element
    kernel = label_margins_kernel, host().lanes(stored), stored, len(call.results) > 1
    work = scores.numel * 2
    return bind(call, kernel, [scores.numel // rows], items=rows, nanoseconds=work, refused=refused)
