"""The regularised incomplete gamma functions P(a, x) and Q(a, x), computed in float64.

Each method gives whichever of the two is small, and the other is its complement.
"""

from __future__ import annotations

import math

from rushlight.core.element_types import F64
from rushlight.engine.formulas import coefficients
from rushlight.engine.formulas.exponentials import exp, expm1, log, log1p
from rushlight.engine.formulas.lanes import any_lane, fitted, patched, polynomial, with_sign
from rushlight.engine.formulas.special import STIRLING, erfc, lgamma
from rushlight.engine.language.control import loop, repeat
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, intrinsic, select, unify

_EPSILON = 2.0**-52
_LARGE = 1e5  # the loops take up to 9 √a steps, so from here on an expansion in 1 / a serves


def _log_excess(a: Value, x: Value) -> Value:
    """`t - log(1 + t)` for `t = x / a - 1`, without cancellation."""
    t = (x - a) / a
    s = t / (2 + t)  # log(1 + t) = 2 atanh(s)
    near = s * (t - 2 * s * s * fitted(s * s, coefficients.LOG))
    return select(abs(s) < 0.17, near, t - log(x / a))


def _weight(a: Value, x: Value) -> Value:
    """`x ** a * exp(-x) / Γ(a)`."""
    stirling = polynomial(1 / (a * a), STIRLING) / a
    far = 0.5 * log(a / math.tau) - a * _log_excess(a, x) - stirling
    return exp(select(a < 10, a * log(x) - x - lgamma(a), far))


def _series(a: Value, x: Value, wanted: Value) -> Value:
    """P over the weight, for x below a + 1. A lane stops changing once it has converged."""
    term = Variable(select(wanted, 1 / a, 0))
    total, divisor = Variable(term.value), Variable(a)
    with repeat() as leave_if:
        going = term.value > total.value * (_EPSILON / 16)
        leave_if(~any_lane(going))
        divisor.value = divisor.value + 1
        term.value = select(going, term.value * x / divisor.value, 0)
        total.value = total.value + term.value
    return total.value


def _continued_fraction(a: Value, x: Value, wanted: Value) -> Value:
    """Q over the weight, for x above a + 1: Legendre's fraction, summed by Steed's method."""
    ratio = Variable(1 / (x + 1 - a))
    term = Variable(select(wanted, ratio.value, 0))
    total, step = Variable(term.value), Variable(a.like(0))
    with repeat() as leave_if:
        going = abs(term.value) > total.value * (_EPSILON / 16)
        leave_if(~any_lane(going))
        step.value = k = step.value + 1
        carried = k * (a - k) * ratio.value
        ratio.value = 1 / (x - a + 2 * k + 1 + carried)
        term.value = select(going, -carried * ratio.value * term.value, 0)
        total.value = total.value + term.value
    return total.value


def _upper_for_small_shape(a: Value, x: Value) -> Value:
    """Q for a below a half and x below a + 1, where P is too near 1 to subtract."""
    exponent = a * (log(x) - fitted(a, coefficients.LGAMMA)) + log1p(a)  # of x ** a / Γ(a + 1)
    term, total = Variable(a.like(1)), Variable(a.like(0))
    for step in loop(1, 22):
        term.value = term.value * -x / step.to(F64)
        total.value = total.value + term.value / (a + step.to(F64))
    return -expm1(exponent) - exp(exponent) * a * total.value


def _for_large_shape(a: Value, x: Value, upper: bool) -> Value:
    """Two terms of Temme's uniform expansion. They count only where η is near zero."""
    excess = _log_excess(a, x)
    eta = with_sign(intrinsic("sqrt", 2 * excess), x - a)
    first = polynomial(eta, [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515])
    second = polynomial(eta, [-1 / 540, -1 / 288, 1 / 378, -77 / 77760])
    rest = exp(-a * excess) / intrinsic("sqrt", math.tau * a) * (first + second / a)
    rest = select(abs(eta) < 1, rest, 0)
    z = eta * intrinsic("sqrt", 0.5 * a)
    return 0.5 * erfc(z) + rest if upper else 0.5 * erfc(-z) - rest


def regularised(shape: Value, limit: Value, upper: bool) -> Value:
    """Q if `upper`, and else P."""
    a, x = unify(shape.to(F64), limit.to(F64))
    inside = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    iterates, below = inside & (a < _LARGE), x < a + 1
    sums = _series(a, x, iterates & below) + _continued_fraction(a, x, iterates & ~below)
    part = _weight(a, x) * sums
    value = select(below, 1 - part, part) if upper else select(below, part, 1 - part)
    tiny = inside & below & (a < 0.5)
    if upper:
        value = patched(value, tiny, lambda: _upper_for_small_shape(a, x))
    else:  # 1 / a may overflow
        value = select(tiny & (a < 1e-300), 1, value)
    value = patched(value, inside & ~iterates, lambda: _for_large_shape(a, x, upper))
    at_edge = (x < a if upper else x > a).to(F64)
    defined = (a >= 0) & (x >= 0) & (a != x)
    return select(inside, value, select(defined, at_edge, math.nan)).to(shape.type)
