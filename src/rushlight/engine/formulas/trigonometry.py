"""The circular functions of float32 and float64 vectors, and their inverses."""

from __future__ import annotations

import math

from rushlight.core.element_types import F32, F64
from rushlight.engine.formulas import coefficients
from rushlight.engine.formulas.lanes import (
    bits_of,
    exact_product,
    exact_sum,
    fitted,
    fused,
    patched,
    pieces,
    rounder,
    with_sign,
)
from rushlight.engine.language.control import libm
from rushlight.engine.language.values import Value, fma, intrinsic, select, unify

_HALF_PI = "1.570796326794896619231321691639751442098584699687552910487472"


def quadrant(x: Value) -> tuple[Value, Value, Value]:
    """n's low bits, sin r and cos r, with `x = n π/2 + r`."""
    first, second, third = pieces(x, _HALF_PI, 3)
    shifted = fma(x, 2 / math.pi, rounder(x))
    n = shifted - rounder(x)
    rough = fused(n, -first, x)
    step, step_low = exact_product(n, -second)
    r, r_low = exact_sum(rough, step)
    low = fma(n, -third, r_low + step_low)
    z = r * r
    sine = r + fma(r * z, fitted(z, coefficients.SIN), low)
    cosine = fma(z, fma(z, fitted(z, coefficients.COS), -0.5), 1)
    return bits_of(shifted), sine, cosine


def _or_far(name: str, x: Value, near: Value) -> Value:
    """Far from zero, three pieces of π are too few."""
    return patched(near, abs(x) > (2.0**17 if x.type is F32 else 2.0**32), lambda: libm(name, x))


def turned(n: Value, sine: Value, cosine: Value) -> Value:
    chosen = bits_of(select((n & 1) == 0, sine, cosine))
    return (chosen ^ ((n & 2) << (n.type.bits - 2))).bits_as(sine.type)


def sin(x: Value) -> Value:
    return _or_far("sin", x, select(x == 0, x, turned(*quadrant(x))))


def cos(x: Value) -> Value:
    n, sine, cosine = quadrant(x)
    return _or_far("cos", x, turned(n + 1, sine, cosine))


def sincos(x: Value) -> tuple[Value, Value]:
    n, sine, cosine = quadrant(x)
    first = _or_far("sin", x, select(x == 0, x, turned(n, sine, cosine)))
    return first, _or_far("cos", x, turned(n + 1, sine, cosine))


def tan(x: Value) -> Value:
    n, sine, cosine = quadrant(x)
    even = (n & 1) == 0
    ratio = select(even, sine, -cosine) / select(even, cosine, sine)
    return _or_far("tan", x, select(x == 0, x, ratio))


def _from_right_angles(count: int, angle: Value) -> Value:
    """`count * π/2 - angle`."""
    high, low = pieces(angle, _HALF_PI)
    return count * high - (angle - count * low)


def _folded_asin(x: Value) -> tuple[Value, Value]:
    """Whether |x| is above a half; then acos |x|, and otherwise asin |x|."""
    a = abs(x)
    outer = a > 0.5
    z = select(outer, fma(a, -0.5, 0.5), a * a)
    s = select(outer, 2 * intrinsic("sqrt", z), a)
    return outer, fma(s * z, fitted(z, coefficients.ASIN), s)


def asin(x: Value) -> Value:
    outer, angle = _folded_asin(x)
    return with_sign(select(outer, _from_right_angles(1, angle), angle), x)


def acos(x: Value) -> Value:
    outer, angle = _folded_asin(x)
    inner = _from_right_angles(1, with_sign(angle, x))
    return select(outer, select(x < 0, _from_right_angles(2, angle), angle), inner)


def _slope_angle(t: Value, steep: Value) -> Value:
    z = t * t
    angle = fma(t * z, fitted(z, coefficients.ATAN), t)
    return select(steep, _from_right_angles(1, angle), angle)


def atan(x: Value) -> Value:
    a = abs(x)
    return with_sign(_slope_angle(select(a > 1, 1 / a, a), a > 1), x)


def atan2(rise: Value, run: Value) -> Value:
    y, x = unify(rise, run)
    a, b = abs(y), abs(x)
    slope = select(a > b, b, a) / select(a > b, a, b)
    angle = _slope_angle(select(a == b, (a != 0).to(a.type), slope), a > b)
    return with_sign(select(bits_of(x) < 0, _from_right_angles(2, angle), angle), y)


def hypot(first: Value, second: Value) -> Value:
    x, y = unify(first, second)
    a, b = x.to(F64), y.to(F64)
    length = intrinsic("sqrt", fma(a, a, b * b))
    safe = ((length > 1e-150) | ((x == 0) & (y == 0))) & (length < 1e150)
    return patched(length.to(x.type), ~safe, lambda: libm("hypot", x, y))
