"""A search along a line for a step that meets the strong Wolfe conditions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.core.tensor import Tensor

_DECREASE, _FLATNESS, _NARROWEST = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    step: float
    loss: float
    grad: Tensor
    slope: float  # along the line


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where, within the bounds, the cubic with both points' losses and slopes is lowest."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        found = b.step - (b.step - a.step) * (b.slope + root - bend) / (
            b.slope - a.slope + 2 * root
        )
    except (ValueError, ZeroDivisionError):  # it has no minimum
        found = math.nan
    return (low + high) / 2 if math.isnan(found) else min(max(found, low), high)


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, step: float, reach: float, budget: int
) -> Point:
    """Widen a bracket from `step`, then narrow it, in at most `budget` further probes.

    reach: the largest element of the direction.
    """

    def is_too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * start.slope

    last, point, used = start, probe(step), 0
    while used < budget:
        if is_too_high(point) or (used > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        bounds = point.step + 0.01 * (point.step - last.step), 10 * point.step
        last, point, used = point, probe(_cubic_minimum(last, point, *bounds)), used + 1
    else:
        last = start

    best, other = (last, point) if last.loss <= point.loss else (point, last)
    was_near_end = False
    for _ in range(used, budget):
        low, high = sorted((best.step, other.step))
        if (high - low) * reach < _NARROWEST:
            break
        step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_end = min(high - step, step - low) < margin
        if is_near_end and (was_near_end or not low < step < high):  # the bracket hardly shrinks
            step = high - margin if high - step < step - low else low + margin
            is_near_end = False
        point, was_near_end = probe(step), is_near_end
        if is_too_high(point) or point.loss >= best.loss:
            best, other = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.step - best.step) >= 0 else other
    return best
