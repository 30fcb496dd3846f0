"""Plans the kernels over pairs of rows or of classes. Operands are contiguous."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.formulas import stored_as
from rushlight.backends.loops import dims_of, grid, merged
from rushlight.compiler.jit import host
from rushlight.compiler.types import F64
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import pairs as kernels

_SHORT_SUM = 64  # terms, too few to drift in single precision


def cross(call: Call, dim: int) -> Launch:
    """Of two operands of one shape."""
    (result,) = call.results
    return bind(
        call,
        (kernels.cross, result.dtype.element, result.dtype.is_complex),
        [math.prod(result.shape[dim + 1 :])],
        items=math.prod(result.shape[:dim]),
        nanoseconds=result.numel * 0.5,
    )


def distances(call: Call, order: float | None) -> Launch:
    """Between a matrix's rows, given `p`; or given what `distances_backward` takes, the gradient."""
    (rows, width), stored = call.operands[0].shape, call.operands[0].dtype.element
    lanes, work = (
        host().lanes(stored),
        rows * rows * (1 + width * (0.02 if order is not None else 0.5)),
    )
    if call.operands[1] is float:
        summed = stored.widened if width <= _SHORT_SUM * lanes else F64
        kernel = kernels.distances, lanes, stored, summed, order
        return bind(call, kernel, [rows, width], items=rows, nanoseconds=work)
    backward = kernels.distances_backward, lanes * (4 if width >= 4 * lanes else 1), stored, order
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
    sizes = [rows, width, *(each.strides[-1] for each in pairs)]
    sizes += grid(merged(dims_of(result.shape[:-1], starts)))
    work = items * rows * (1 + width * (0.03 if order is not None else 0.5))
    if pairs:
        kernel = kernels.between_backward, lanes * (4 if width >= 4 * lanes else 1), stored, order
        return bind(call, kernel, sizes, items=items, nanoseconds=work)
    summed = stored.widened if width <= _SHORT_SUM * lanes else F64
    forward = kernels.between, lanes, stored, summed, order
    return bind(call, forward, sizes, items=items, nanoseconds=work)


def margins(call: Call, refused: Callable[..., NoReturn], squares: bool, reduces: bool) -> Launch:
    """From scores, targets, weights, the margin and a share to the loss; given its gradient too,
    to the scores' gradient."""
    scores, targets, weight = call.operands[:3]
    stored, rows, backward = scores.dtype.element, targets.numel, len(call.operands) > 5
    height = rows if reduces and not backward else 1
    kernel = kernels.margins, host().lanes(stored), stored, stored_as(weight), squares, reduces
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
    kernel = kernels.label_margins, host().lanes(stored), stored, len(call.results) > 1
    work = scores.numel * 2
    return bind(call, kernel, [scores.numel // rows], items=rows, nanoseconds=work, refused=refused)
