"""The arithmetic of norms, whose statistics are float64 sums of distances from an `origin`."""

from __future__ import annotations

from rushlight.core.element_types import F64, Type
from rushlight.engine.language.values import Value, fma, larger


def moments(origin: Value, total: Value, squares: Value, share: Value) -> tuple[Value, Value]:
    """The mean and the variance, where `share` is one over the number of elements."""
    offset = total * share
    return origin.to(F64) + offset, larger(0, squares * share - offset * offset)


def split_mean(mean: Value, type: Type) -> tuple[Value, Value]:
    """The mean rounded to `type`, and what that left over."""
    centre = mean.to(type)
    return centre, mean - centre.to(F64)


def scaled_and_shifted(x: Value, centre: Value, scale: Value, shift: Value) -> Value:
    return fma(x - centre, scale, shift)


def pull_of_statistics(
    plain: Value, products: Value, scale: Value, rest: Value, share: Value
) -> tuple[Value, Value]:
    """The slope and the shift that the statistics add to the input's gradient."""
    slope = -products * share * scale * scale
    return slope, -plain * share * scale - slope * rest


def input_gradient(
    grad: Value, x: Value, centre: Value, scale: Value, slope: Value, shift: Value
) -> Value:
    return fma(grad, scale, fma(x - centre, slope, shift))


def fixed_gradient(grad: Value, x: Value, centre: Value, scale: Value, *unused: Value) -> Value:
    """`input_gradient` where the statistics don't depend on the input."""
    return grad * scale
