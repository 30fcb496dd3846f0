"""Plans the kernels over pairs of rows or of classes. Operands are contiguous."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.map import stored_as
from rushlight.compiler.jit import host
from rushlight.compiler.types import F64
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import pairs as kernels

_SHORT_SUM = 64  # terms, too few to drift in single precision


def distances(call: Call) -> Launch:
    """Between a matrix's rows; or given each pair's gradient over its distance, the gradient."""
    (rows, width), stored = call.operands[0].shape, call.operands[0].dtype.element
    lanes, work = host().lanes(stored), rows * rows * (1 + width * 0.02)
    if len(call.operands) == 1:
        summed = stored.widened if width <= _SHORT_SUM * lanes else F64
        kernel = kernels.distances, lanes, stored, summed
        return bind(call, kernel, [rows, width], items=rows, nanoseconds=work)
    backward = kernels.distances_backward, lanes * (4 if width >= 4 * lanes else 1), stored
    return bind(call, backward, [rows, width], items=rows, nanoseconds=work)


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
