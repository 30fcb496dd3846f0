"""Running sums and their kin, and argmax."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.dtypes import BY_ELEMENT
from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda import reduce as scans
from rushlight.engine.cuda.launch import BUSY, bind
from rushlight.engine.cuda.reduce import reduce
from rushlight.engine.cuda.softmax import around
from rushlight.engine.formulas.reductions import Reduction
from rushlight.engine.runtime.program import Call

_PART = 64  # elements of a long line that one thread scans
locate = reduce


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
    return _scan(call, reduction, start, [type], *around(call.results[0], dim))
