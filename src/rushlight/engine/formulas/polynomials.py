"""Orthogonal polynomials. A degree is a float, which is truncated; below zero it gives 0."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.core.element_types import F32, F64
from rushlight.engine.formulas.lanes import any_lane, patched
from rushlight.engine.formulas.trigonometry import acos, cos, sin
from rushlight.engine.language.control import repeat
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, intrinsic, select, unify

Step = Callable[[Value, Value, Value], Value]  # from k and the degrees k - 1 and k, to k + 1


def _recurrence(degree: Value, first: Value, step: Step) -> Value:
    """`first` is the polynomial of degree 1."""
    n, first = unify(intrinsic("trunc", degree), first)
    previous, current = Variable(first.like(1)), Variable(first)
    k = Variable(n.to(F64).like(1))
    with repeat() as leave_if:
        going = (k.value < n.to(F64)) & (n < math.inf) & (current.value == current.value)
        leave_if(~any_lane(going))
        following = step(k.value.to(n.type), previous.value, current.value)
        previous.value = current.value
        current.value = select(going, following, current.value)
        k.value = k.value + 1
    return select((n > 0) & (n < math.inf), current.value, (n == 0).to(n.type))


def chebyshev(kind: str, x: Value, degree: Value) -> Value:
    """The kinds T, U, V and W differ only in the polynomial of degree 1."""
    x, degree = unify(x, degree)
    slope, offset = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}[kind]
    oscillates = (abs(x) <= 1) & (degree > 8) & (degree < math.inf)

    def by_angle() -> Value:
        a, n = abs(x).to(F64), intrinsic("trunc", degree).to(F64)
        sign = select(x < 0, -1, a.like(1))
        angle = acos(a)
        ratio = select(a == 1, n, sin(n * angle) / sin(angle))
        value = cos(n * angle) + ((slope - 1) * a + offset * sign) * ratio
        is_even = intrinsic("floor", 0.5 * n) == 0.5 * n
        return select(is_even, value, sign * value).to(x.type)

    stepped = _recurrence(
        select(oscillates, 0, degree), slope * x + offset, lambda k, p, q: 2 * x * q - p
    )
    return patched(stepped, oscillates, by_angle)


def hermite_h(x: Value, degree: Value) -> Value:
    """NaN for degrees at which nearly every value overflows, as in PyTorch."""
    value = _recurrence(degree, 2 * x, lambda k, p, q: 2 * x * q - 2 * k * p)
    return _within_limit(degree, value)


def hermite_he(x: Value, degree: Value) -> Value:
    return _within_limit(degree, _recurrence(degree, x, lambda k, p, q: x * q - k * p))


def _within_limit(degree: Value, value: Value) -> Value:
    limit = 128 if value.type is F32 else 512
    return select((degree >= limit + 1) & (degree < math.inf), math.nan, value)


def laguerre(x: Value, degree: Value) -> Value:
    return _recurrence(degree, 1 - x, lambda k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1))


def legendre(x: Value, degree: Value) -> Value:
    return _recurrence(degree, x, lambda k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1))
