"""Exponentials, logarithms, powers and hyperbolic functions of float32 and float64 vectors."""

from __future__ import annotations

import math

from rushlight.core.element_types import F32
from rushlight.engine.formulas import coefficients
from rushlight.engine.formulas.lanes import (
    bias,
    bits_of,
    exact_product,
    exact_sum,
    fitted,
    fraction_bits,
    fused,
    patched,
    pieces,
    power_of_two,
    rounder,
    scaled,
    with_sign,
)
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import libm
from rushlight.engine.language.values import Value, fma, intrinsic, larger, select, smaller, unify

_LN2 = math.log(2)
# The high part is short, so that its product with any exponent is exact.
_LN2_PARTS = {
    32: (0.693145751953125, 1.4286068203094173e-06),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}


def _clipped(x: Value, unit: float = _LN2) -> Value:
    """`x`, no further out than where its exponential is 0 or infinite. NaN stays."""
    return smaller(unit * (bias(x) + 3), larger(-unit * (bias(x) + fraction_bits(x) + 2), x))


def _nearest(x: Value, factor: float) -> Value:
    return fma(x, factor, rounder(x)) - rounder(x)


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and r, with `x = n log 2 + r`."""
    high, low = _LN2_PARTS[x.type.bits]
    n = _nearest(x, 1 / _LN2)
    return n, fma(n, -low, fma(n, -high, x))


def _small_expm1(r: Value) -> Value:
    return fma(r * r, fitted(r, coefficients.EXP), r)


def _small_exp(r: Value) -> Value:
    return fma(fma(fitted(r, coefficients.EXP), r, 1), r, 1)


def exp(x: Value) -> Value:
    n, r = _reduced(_clipped(x))
    return scaled(_small_exp(r), n)


def moderate_exp(x: Value) -> Value:
    """`exp(x)`, in fewer steps, where that is known to be a normal number."""
    n, r = _reduced(x)
    return _small_exp(r) * power_of_two(n)


def exp_up_to_one(x: Value) -> Value:
    """`exp(x)`, in fewer steps, for `x <= 0`."""
    n, r = _reduced(larger(-_LN2 * (bias(x) + fraction_bits(x) + 2), x))
    if target().has_masks:
        return scaled(_small_exp(r), n)
    return _small_exp(r) * power_of_two(n, 64) * 2.0**-64


def decay(x: Value) -> Value:
    """`exp(x)` for `x <= 0`. It is 0 well before it is denormal, as those slow some products."""
    n, r = _reduced(x)
    normal = scaled(_small_exp(r), n) if target().has_masks else _small_exp(r) * power_of_two(n)
    return select(x < -_LN2 * (bias(x) - fraction_bits(x)), 0, normal)


def exp_of_sum(high: Value, low: Value) -> Value:
    """Nearly correctly rounded, so that a result which is a float comes out exactly."""
    x = _clipped(high)
    n, (ln2, ln2_low) = _nearest(x, 1 / _LN2), _LN2_PARTS[x.type.bits]
    r, r_low = exact_sum(fma(n, -ln2, x), fma(n, -ln2_low, select(x == high, low, 0)))
    head, tail = exact_sum(1, r)
    return scaled(head + fma(r * r, fitted(r, coefficients.EXP), fma(r_low, head, tail)), n)


def exp2(x: Value) -> Value:
    x = _clipped(x, 1)
    n = _nearest(x, 1)
    return scaled(_small_exp((x - n) * _LN2), n)


def expm1(x: Value) -> Value:
    n, r = _reduced(smaller(_LN2 * (bias(x) + 1.25), larger(-40, x)))
    half = power_of_two(n - 1)
    return select(abs(x) < 1e-30, x, 2 * fma(half, _small_expm1(r), half - 0.5))


def sigmoid(x: Value) -> Value:
    small = exp_up_to_one(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


def tanh(x: Value) -> Value:
    n, r = _reduced(smaller(40, 2 * abs(x)))
    power, rest = power_of_two(n), _small_expm1(r)
    return with_sign(fma(power, rest, power - 1) / fma(power, rest, power + 1), x)


def _half_exp(x: Value) -> Value:
    n, r = _reduced(_clipped(abs(x)))
    return scaled(_small_exp(r), n - 1)


def cosh(x: Value) -> Value:
    half = _half_exp(x)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    half, a, z = _half_exp(x), abs(x), x * x
    near = fma(a * z, fitted(z, coefficients.SINH), a)
    return with_sign(select(a < 1, near, half - 0.25 / half), x)


def _split(x: Value) -> tuple[Value, Value]:
    """n and f, with `x = 2ⁿ (1 + f)` and 1 + f between √½ and √2."""
    width = fraction_bits(x)
    denormal = x < 2.0 ** (1 - bias(x))
    bits = bits_of(select(denormal, x * 2.0**width, x))
    n = (bits - bits_of(x.like(math.sqrt(0.5)))) >> width
    f = (bits - (n << width)).bits_as(x.type) - 1
    shifted = (n + bits_of(x.like(rounder(x)))).bits_as(x.type)
    return shifted - select(denormal, x.like(rounder(x) + width), rounder(x)), f


def _small_log1p(f: Value) -> Value:
    s = f / (2 + f)
    z = s * s
    return fma(-s, fma(-2 * z, fitted(z, coefficients.LOG), f), f)


def _at_edges(x: Value, logarithm: Value) -> Value:
    return select(
        x > 0, select(x == math.inf, x, logarithm), select(x == 0, x.like(-math.inf), math.nan)
    )


def _plus_multiple(rest: Value, n: Value, high: float, low: float) -> Value:
    return fma(n, high, fma(n, low, rest))


def log(x: Value) -> Value:
    n, f = _split(x)
    return _at_edges(x, _plus_multiple(_small_log1p(f), n, *_LN2_PARTS[x.type.bits]))


def log2(x: Value) -> Value:
    n, f = _split(x)
    return _at_edges(x, fma(_small_log1p(f), 1 / _LN2, n))


def log10(x: Value) -> Value:
    n, f = _split(x)
    high, low = pieces(x, "0.30102999566398119521373889472449302677")
    return _at_edges(x, fused(n, high, fma(_small_log1p(f), math.log10(math.e), n * low)))


def log1p(x: Value) -> Value:
    total = 1 + x
    n, f = _split(total)
    rest = _small_log1p(f) + (x - (total - 1)) / total
    return select(
        total == 1, x, _at_edges(total, _plus_multiple(rest, n, *_LN2_PARTS[x.type.bits]))
    )


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive number as a sum of two floats."""
    n, f = _split(x)
    divisor, divisor_low = exact_sum(2, f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, fused(-s, divisor, f)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    third, third_low = pieces(x, "0." + "3" * 40)
    term, term_low = exact_product(cube, third)
    tail = fma(z, fitted(z, coefficients.LOG_TAIL), third_low)
    low = fma(cube, tail, fma(fma(z_low, s, cube_low), third, term_low))
    half, half_low = exact_sum(s, term)
    low = fma(s_low, fma(z, z, z), low) + (s_low + half_low)
    ln2, ln2_low = _LN2_PARTS[x.type.bits]
    high, high_low = exact_sum(n * ln2, 2 * half)
    return exact_sum(high, fma(n, ln2_low, fma(low, 2, high_low)))


def finite_pow(x: Value, y: Value) -> Value:
    logarithm, logarithm_low = _long_log(abs(x))
    high, low = exact_product(logarithm, y)
    size = exp_of_sum(high, fma(logarithm_low, y, low))
    size = select((x == 0) & (y != 0), select(y > 0, x.like(0), math.inf), size)
    whole = intrinsic("trunc", y) == y
    odd = whole & (intrinsic("trunc", y * 0.5) != y * 0.5)
    return select((x < 0) & ~whole, math.nan, select(odd, with_sign(size, x), size))


def pow(base: Value, exponent: Value) -> Value:
    x, y = unify(base, exponent)
    finite = (abs(x) < math.inf) & (abs(y) < math.inf)
    return patched(finite_pow(x, y), ~finite, lambda: libm("pow", x, y))


def _inverse_hyperbolic(x: Value, excess: Value) -> Value:
    """`log1p(excess)`, or `log(2x)` where squaring `x` might have overflowed."""
    huge = x > (2.0**26 if x.type is F32 else 2.0**55)
    return log1p(select(huge, x, excess)) + select(huge, _LN2, x.like(0))


def asinh(x: Value) -> Value:
    a, z = abs(x), x * x
    return with_sign(_inverse_hyperbolic(a, a + z / (1 + intrinsic("sqrt", 1 + z))), x)


def acosh(x: Value) -> Value:
    t = x - 1
    excess = t + intrinsic("sqrt", fma(t, t, 2 * t))
    return select(x < 1, math.nan, _inverse_hyperbolic(x, excess))


def atanh(x: Value) -> Value:
    a = abs(x)
    return with_sign(0.5 * log1p(2 * a / (1 - a)), x)
