"""Plans the kernels that walk along one dimension of contiguous tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cuda.launch import BUSY, bind
from rushlight.backends.cuda.reduce import reduce
from rushlight.compiler.types import Type
from rushlight.core.dtypes import BY_ELEMENT
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cuda import lines as kernels
from rushlight.kernels.cuda import reduce as scans
from rushlight.kernels.cuda.thread import WARP
from rushlight.kernels.reductions import Reduction

_PART = 64  # elements of a long line that one thread scans

locate = reduce


def _around(spec: Spec, dim: int) -> tuple[int, int, int]:
    shape = spec.shape or (1,)
    return math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])


def by_lines(
    call: Call, kernel: tuple[Any, ...], outer: int, length: int, inner: int, refused: Any = None
) -> Launch:
    """A warp takes a line, unless neighbouring lines are adjacent or it would be mostly idle."""
    team = WARP if inner < WARP <= 2 * length else 1
    items = outer * inner if length else 0
    return bind(call, kernel, [length, inner], items=items, team=team, refused=refused)


def softmax(call: Call, dim: int, logarithm: bool) -> Launch:
    """Of one operand; or of a gradient and the forward result, the gradient of the input."""
    (result,) = call.results
    kernel = kernels.softmax if len(call.operands) == 1 else kernels.softmax_backward
    return by_lines(call, (kernel, result.dtype.element, logarithm), *_around(result, dim))


def _scan(
    call: Call, reduction: Reduction, start: scans.Start, computed: Sequence[Type], *sizes: int
) -> Launch:
    """A long line is cut in parts. Their totals are scanned, which gives each part its start."""
    outer, length, inner = sizes
    part = length if length <= 2 * _PART or outer * inner >= BUSY else _PART
    parts = -(-length // max(part, 1))
    pairs = zip(call.operands, computed, strict=True)
    operands = tuple((each.dtype.element, to) for each, to in pairs)

    def bound(call: Call, totals_only: bool, carries: bool) -> Launch:
        results = tuple(each.dtype.element for each in call.results)
        kernel = scans.scan, reduction, start, results, operands, totals_only, carries
        return bind(call, kernel, [length, inner, part, parts], items=outer * parts * inner)

    if parts <= 1:
        return bound(call, False, False)
    states = [call.results[0].fresh(BY_ELEMENT[type], (outer, parts, inner)) for type, _ in start]
    total = bound(call._replace(results=states), True, False)
    among_parts, types = reduction._replace(indexed=False), [type for type, _ in start]
    carry = _scan(Call(call.name, states, states), among_parts, start, types, outer, parts, inner)
    finish = bound(call._replace(operands=[*call.operands, *states]), False, True)
    if len(states) == 1:
        return lambda *given: finish(*given, carry(total(*given)))
    return lambda *given: finish(*given, *carry(*total(*given)))


def scan(call: Call, dim: int, reduction: Reduction, cost: float = 1) -> Launch:
    """The reduction's state after each element, which is first converted to the result's dtype."""
    type = call.results[0].dtype.element
    start = reduction.start(type.widened)
    return _scan(call, reduction, start, [type], *_around(call.results[0], dim))
