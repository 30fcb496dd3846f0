"""The error, gamma, zeta and Bessel functions of float32 and float64 vectors."""

from __future__ import annotations

import math

from rushlight.core.element_types import F32, F64
from rushlight.engine.formulas import coefficients
from rushlight.engine.formulas.exponentials import exp, exp_of_sum, log, moderate_exp, pow
from rushlight.engine.formulas.lanes import (
    exact_product,
    fitted,
    fused,
    patched,
    polynomial,
    with_sign,
)
from rushlight.engine.formulas.trigonometry import sin, tan
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, fma, intrinsic, select, smaller, unify

# B₂, B₄, …: the Bernoulli numbers in the asymptotic series, which hold from _FAR on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_FAR = 10
STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]


def _small_erf(x: Value) -> Value:
    return fma(x, fitted(x * x, coefficients.ERF), x)


def erf(x: Value) -> Value:
    a = smaller(4 if x.type is F32 else 6, abs(x))
    tail = moderate_exp(fitted(a - 1, coefficients.ERF_TAIL))
    return with_sign(select(a < 1, _small_erf(a), 1 - tail), x)


def _scaled_erfc(a: Value) -> Value:
    """`exp(a²) erfc(a)`, from zero up to where erfc underflows."""
    excess = fitted((a - 3) / (a + 3), coefficients.ERFC)
    # (1 + excess) / (1 + 2a), without rounding either sum
    inverse = 1 / fma(a, 2, 1)
    rough = fma(excess, inverse, inverse)
    return fma(fused(-2 * rough, a, 1 - rough) + excess, inverse, rough)


def erfc(x: Value) -> Value:
    a = smaller(10.25 if x.type is F32 else 27.5, abs(x))
    tail = exp_of_sum(*exact_product(a, -a)) * _scaled_erfc(a)
    return select(a < 0.5, 1 - _small_erf(x), select(x < 0, 2 - tail, tail))


def erfcx(x: Value) -> Value:
    a = abs(x)
    terms = [(-0.5) ** k * math.prod(range(1, 2 * k, 2)) / math.sqrt(math.pi) for k in range(8)]
    above = select(
        a < (10 if x.type is F32 else 27), _scaled_erfc(a), polynomial(1 / (a * a), terms) / a
    )
    return patched(above, x < 0, lambda: 2 * exp_of_sum(*exact_product(a, a)) - above)


def ndtri(p: Value) -> Value:
    twice = 2 * smaller(1 - p, p)
    root = erfinv(1 - twice)

    def tail(near: bool) -> Value:  # 1 - twice has lost digits: Newton's method on log erfc
        logarithm = log(twice)
        t = Variable(root if near else intrinsic("sqrt", -logarithm))
        for _ in loop(1 if near else 5):
            ratio = erfcx(t.value)
            miss = log(ratio) - fma(t.value, t.value, logarithm)
            t.value = fma(miss * ratio, math.sqrt(math.pi) / 2, t.value)
        return t.value

    is_far = twice < (1e-3 if p.type is F32 else 1e-6)  # so that `root` has under half its digits
    found = patched(root, (twice < 0.1) & ~is_far, lambda: tail(True))
    found = patched(found, (twice > 0) & is_far, lambda: tail(False))
    return with_sign(math.sqrt(2) * found, p - 0.5)


def erfinv(x: Value) -> Value:
    w = -log(fused(-x, x, 1))

    def tail() -> Value:
        ratio = fitted(intrinsic("sqrt", w) - (3 if x.type is F32 else 4), coefficients.ERFINV_TAIL)
        return select(w == math.inf, w, ratio)

    return x * patched(fitted(w - 2, coefficients.ERFINV), w > 4, tail)


def _positive_lgamma(x: Value) -> Value:
    # Below _FAR, Γ(x + 1) = x Γ(x) leads to 2 + r with r within a half of zero.
    whole = intrinsic("rint", x)
    r = x - whole
    product = select(whole < 1, x, 1)
    for step in range(2, _FAR):
        product = select(whole > step, product * (r + step), product)
    factor, factor_low = 1 + r, r - ((1 + r) - 1)
    product = select(whole < 2, product * factor, product)
    logarithm = log(select(x < _FAR, product, x))
    steps = select(whole < 2, -logarithm - factor_low / factor, logarithm)
    near = fma(r, fitted(r, coefficients.LGAMMA), steps)

    inverse = 1 / x
    series = polynomial(inverse * inverse, STIRLING[: x.type.bytes])
    far = fma(x - 0.5, logarithm - 1, fma(inverse, series, math.log(2 * math.pi) / 2 - 0.5))
    return select(x < _FAR, near, far)


def lgamma(x: Value) -> Value:
    """Below zero the reflection cancels near the roots, so the error there is absolute."""
    a = abs(x)
    size = _positive_lgamma(a)

    def reflected() -> Value:
        sine = abs(sin(math.pi * (a - intrinsic("rint", a))))
        mirrored = -log(a * sine / math.pi) - size
        return select(sine == 0, math.inf, select(a < 1e-18, size, mirrored))

    return select(a == math.inf, a, patched(size, x < 0, reflected))


def digamma(narrow: Value) -> Value:
    x = narrow.to(F64)
    a = select(x < 0, 1 - x, x)
    # The sum of 1 / (a + step) as one fraction, which takes one division.
    top, bottom, near = a.like(0), a.like(1), a < _FAR
    for step in range(_FAR):
        top, bottom = fma(top, a + step, bottom), bottom * (a + step)
    far = select(near, a + _FAR, a)
    inverse = 1 / far
    z = inverse * inverse
    series = polynomial(z, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    value = log(far) - fma(z, series, 0.5 * inverse) - select(near, top / bottom, 0)

    def reflected() -> Value:
        part = x - intrinsic("rint", x)
        return select(part == 0, math.nan, value - math.pi / tan(math.pi * part))

    return select(x == 0, -1 / x, patched(value, x < 0, reflected)).to(narrow.type)


def _raised(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    root = _raised(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _zeta(s: int, start: Value) -> Value:
    """The sum of `(start + k) ** -s` over all k from 0, by the Euler-Maclaurin formula."""
    total, steps = Variable(start.like(0)), _FAR + min(s, 2 * _FAR)
    for step in loop(steps):
        total.value = total.value + _raised(1 / (start + step.to(F64)), s)
    inverse = 1 / (start + steps)
    terms = [b * math.comb(s + 2 * k - 2, 2 * k - 1) / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    series = fma(inverse, fma(inverse, polynomial(inverse * inverse, terms), 0.5), 1 / (s - 1))
    return fma(_raised(inverse, s - 1), series, total.value)


def polygamma(n: int, narrow: Value) -> Value:
    """For n of at least 1."""
    x, s = narrow.to(F64), n + 1
    total = _zeta(s, select(x < 0, 1 - x, x))

    def from_below() -> Value:  # the terms above zero, and the finitely many below it
        above, below = x - intrinsic("floor", x), intrinsic("floor", x) + 1 - x
        return _zeta(s, above) + (-1) ** s * (_zeta(s, below) - total)

    factorial = float(math.factorial(n)) if n <= 170 else math.inf
    return ((-1) ** s * factorial * patched(total, x < 0, from_below)).to(narrow.type)


def _power_sum(s: Value, start: Value) -> Value:
    """`_zeta` for any power above 1."""
    total = Variable(start.like(0))
    for step in loop(_FAR):
        total.value = total.value + pow(start + step.to(F64), -s)
    far = start + _FAR
    series, rising = 1 / (s - 1) + 0.5 / far, s / (far * far)
    for k, b in enumerate(_BERNOULLI, 1):
        series = fma(rising, b / math.factorial(2 * k), series)
        rising = rising * ((s + (2 * k - 1)) / far) * ((s + 2 * k) / far)
    power = pow(far, 1 - s)
    return total.value + select(power == 0, 0, power * series)


def zeta(power: Value, start: Value) -> Value:
    """Hurwitz's. It starts below zero only for whole powers."""
    s, q = unify(power.to(F64), start.to(F64))
    total = _power_sum(s, select(q < 0, 1 - q, q))
    whole = intrinsic("floor", q)

    def from_below() -> Value:
        below = pow(q.like(-1), s) * (_power_sum(s, whole + 1 - q) - total)
        return _power_sum(s, q - whole) + below

    value = select((q <= 0) & (q == whole), math.inf, patched(total, q < 0, from_below))
    return select(s == 1, math.inf, select(s < 1, math.nan, value)).to(power.type)


def bessel_i(order: int, x: Value, scaled: bool = False) -> Value:
    """The modified Bessel function of order 0 or 1; if `scaled`, times `exp(-|x|)`."""
    limit, near_terms, far_terms = (9, 17, 13) if x.type is F32 else (20, 36, 26)
    a = abs(x)
    taylor = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(near_terms)]
    near = polynomial(0.25 * a * a, taylor)
    if order:
        near = near * (0.5 * a)

    def asymptotic() -> Value:
        terms = [1 / math.sqrt(math.tau)]
        for k in range(1, far_terms):
            terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
        value = polynomial(1 / a, terms) / intrinsic("sqrt", a)
        return value if scaled else value * exp(a)

    size = patched(near * exp(-a) if scaled else near, a > limit, asymptotic)
    return with_sign(size, x) if order else size
