"""The functions of complex vectors. Zeros' signs, infinities and NaN are as in C's `complex.h`."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.core.element_types import F32, F64
from rushlight.engine.formulas import exponentials as reals
from rushlight.engine.formulas.complex_numbers import Pair
from rushlight.engine.formulas.lanes import any_lane, bias, exact_product, patched, with_sign
from rushlight.engine.formulas.trigonometry import atan2, hypot, sincos
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, fma, intrinsic, larger, select, smaller

_LN2 = math.log(2)


def _patched(usual: Pair, rare: Value, compute: Callable[[], Pair]) -> Pair:
    real, imag = Variable(usual.real), Variable(usual.imag)
    with when(any_lane(rare)):
        chosen = where(rare, compute(), usual)
        real.value, imag.value = chosen.real, chosen.imag
    return Pair(real.value, imag.value)


def _infinite(x: Value) -> Value:
    return abs(x) == math.inf


def _finite(x: Value) -> Value:
    return abs(x) < math.inf


def _times_i(z: Pair) -> Pair:
    return Pair(-z.imag, z.real)


def _over_i(z: Pair) -> Pair:
    return Pair(z.imag, -z.real)


def where(condition: Value, chosen: Pair | float, otherwise: Pair | float) -> Pair:
    model = chosen if isinstance(chosen, Pair) else otherwise
    assert isinstance(model, Pair)
    a, b = model.like(chosen), model.like(otherwise)
    return Pair(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def multiply_add(a: Pair, b: Pair, c: Pair) -> Pair:
    return a * b + c


def zeros_like(z: Pair) -> Pair:
    return z.like(0)


def ones_like(z: Pair) -> Pair:
    return z.like(1)


def real(z: Pair) -> Value:
    return z.real


def imag(z: Pair) -> Value:
    return z.imag


def conj(z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


def isnan(z: Pair) -> Value:
    return z != z


def isinf(z: Pair) -> Value:
    z = z.apart()
    return _infinite(z.real) | _infinite(z.imag)


def isfinite(z: Pair) -> Value:
    z = z.apart()
    return _finite(z.real) & _finite(z.imag)


def magnitude(z: Pair) -> Value:
    return hypot(z.real, z.imag)


def angle(z: Pair) -> Value:
    return atan2(z.imag, z.real)


def sgn(z: Pair) -> Pair:
    size = magnitude(z)
    return where(size == 0, 0, Pair(z.real / size, z.imag / size))


def sqrt(z: Pair) -> Pair:
    x, y = z.real, z.imag
    # An even power of two keeps the sum below from overflowing, and from losing digits.
    size, far = larger(abs(x), abs(y)), 2.0 ** (bias(x) - 3)
    scale = select(size > far, 2.0**-4, select(size < 1 / far, x.like(2.0**60), 1))
    undo = select(size > far, 2.0**2, select(size < 1 / far, x.like(2.0**-30), 1))
    root = intrinsic("sqrt", (abs(x * scale) + hypot(x * scale, y * scale)) * 0.5) * undo
    other = select(_infinite(y), math.inf, select(root == 0, 0, abs(y) / (2 * root)))
    root = select(_infinite(y), math.inf, root)
    return Pair(select(x < 0, other, root), with_sign(select(x < 0, root, other), y))


def _log_magnitude(z: Pair, near_one: Value, excess: Value) -> Value:
    """`excess` is `|z|² - 1`, and is read in the lanes that are `near_one`."""
    a, b = abs(z.real), abs(z.imag)
    high, low = select(a > b, a, b), select(a > b, b, a)
    ratio = select(a == b, 1, low / high)
    rest = reals.log1p(select(near_one, excess, ratio * ratio))
    return select(isinf(z), math.inf, fma(rest, 0.5, reals.log(select(near_one, 1, high))))


def log(z: Pair) -> Pair:
    a, b = abs(z.real), abs(z.imag)
    high, low = select(a > b, a, b), select(a > b, b, a)
    (p, p_low), (q, q_low) = exact_product(high, high), exact_product(low, low)
    near_one = (high > 0.5) & (high < 2)
    return Pair(_log_magnitude(z, near_one, ((p - 1) + q) + (p_low + q_low)), angle(z))


def log2(z: Pair) -> Pair:
    return log(z) * (1 / _LN2)


def log10(z: Pair) -> Pair:
    return log(z) * math.log10(math.e)


def log1p(z: Pair) -> Pair:
    x, y = z.real, z.imag
    small, total = (abs(x) < 0.5) & (abs(y) < 0.5), Pair(1 + x, y)
    return Pair(_log_magnitude(total, small, fma(y, y, fma(x, x, 2 * x))), angle(total))


def _within_range(x: Value) -> tuple[Value, Value]:
    """`x`, brought in to where its exponential is finite, and the factor that this leaves out.

    Times a small sine, an exponential that would overflow by itself may still be a float.
    """
    limit = 88 if x.type is F32 else 709
    factor = patched(x.like(1), abs(x) > limit, lambda: reals.exp(abs(x) - limit))
    return smaller(limit, larger(-limit, x)), factor


def _turned(size: Value, turn: Value, factor: Value) -> Pair:
    sine, cosine = sincos(turn)
    imag = select(turn == 0, turn, size * sine * factor)
    return Pair(size * cosine * factor, imag)


def exp(z: Pair) -> Pair:
    x, y = z.real, z.imag
    inside, factor = _within_range(larger(0, x))
    usual = _turned(reals.exp(select(x > 0, inside, x)), y, factor)
    limit = Pair(select(x > 0, x, 0), select(x > 0, math.nan, x.like(0)))
    return where(_infinite(x) & ~_finite(y), limit, usual)


def exp2(z: Pair) -> Pair:
    inside = abs(z.real) < bias(z.real)
    usual = _turned(reals.exp2(z.real), z.imag * _LN2, z.real.like(1))
    return _patched(usual, ~inside, lambda: exp(z * _LN2))


def expm1(z: Pair) -> Pair:
    x, y = z.real, z.imag
    (sine, cosine), half = sincos(y), sincos(0.5 * y)[0]
    return Pair(reals.expm1(x) * cosine - 2 * half * half, reals.exp(x) * sine)


def pow(base: Pair, exponent: Pair | float) -> Pair:
    """In double precision, as the logarithm's error is multiplied."""
    z, w = base.to(F64), base.like(exponent).to(F64)
    logarithm = log(z)
    power = w * logarithm
    # The logarithm of zero is infinite, and its product with a zero part is no NaN here.
    zero = (z == 0) & (w != 0)
    power = where(zero, Pair(w.real * logarithm.real, w.imag * logarithm.real), power)
    power = where((w == 0) & isfinite(logarithm), 0, power)
    return exp(power).to(base.real.type)


def sigmoid(z: Pair) -> Pair:
    return 1 / (1 + exp(-z))


def _hyperbolic(z: Pair) -> tuple[Value, Value, Value, Value, Value]:
    """sinh x, cosh x, the factor that both lack, sin y and cos y."""
    x, factor = _within_range(z.real)
    return reals.sinh(x), reals.cosh(x), factor, *sincos(z.imag)


def sinh(z: Pair) -> Pair:
    x, y = z.real, z.imag
    odd, even, factor, sine, cosine = _hyperbolic(z)
    real = select(((x == 0) | _infinite(x)) & ~_finite(y), abs(x), odd * cosine * factor)
    return Pair(real, select(y == 0, y, even * sine * factor))


def cosh(z: Pair) -> Pair:
    x, y = z.real, z.imag
    odd, even, factor, sine, cosine = _hyperbolic(z)
    real = select(_infinite(x) & ~_finite(y), math.inf, even * cosine * factor)
    imag = select(y == 0, y * with_sign(1, x), odd * sine * factor)
    return Pair(real, select((x == 0) & ~_finite(y), 0, imag))


def tanh(z: Pair) -> Pair:
    x, y, limit = z.real, z.imag, 20
    inside, (sine, cosine) = smaller(limit, larger(-limit, x)), sincos(y)
    odd, far = reals.sinh(inside), abs(x) > limit
    divisor = fma(odd, odd, cosine * cosine)
    fading = patched(x.like(1), far, lambda: reals.exp(2 * (limit - abs(x))))
    real = select(far, with_sign(1 + 0 * sine, x), odd * reals.cosh(inside) / divisor)
    usual = Pair(select(x == 0, x, real), select(y == 0, y, sine * cosine / divisor * fading))
    return where(_infinite(x) & ~_finite(y), Pair(with_sign(1, x), with_sign(0, y)), usual)


def sin(z: Pair) -> Pair:
    swapped = sinh(Pair(z.imag, z.real))
    return Pair(swapped.imag, swapped.real)


def cos(z: Pair) -> Pair:
    return cosh(_times_i(z))


def tan(z: Pair) -> Pair:
    return _over_i(tanh(_times_i(z)))


def _is_huge(z: Pair) -> Value:
    """Whether 1 is lost beside the number."""
    limit = 2.0**26 if z.real.type is F32 else 2.0**55
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _roots(z: Pair) -> tuple[Pair, Pair]:
    """Of `1 - z` and `1 + z`, from which Kahan's formulas take the right side of each cut."""
    return sqrt(Pair(1 - z.real, -z.imag)), sqrt(Pair(1 + z.real, z.imag))


def _rise(z: Pair, below: Pair, above: Pair) -> Value:
    """The imaginary part of the inverse sine."""
    usual = reals.asinh(below.real * above.imag - below.imag * above.real)
    return with_sign(patched(usual, _is_huge(z), lambda: log(z).real + _LN2), z.imag)


def asin(z: Pair) -> Pair:
    below, above = _roots(z)
    run = select(_is_huge(z), abs(z.imag), below.real * above.real - below.imag * above.imag)
    return Pair(select(z.real == 0, z.real, atan2(z.real, run)), _rise(z, below, above))


def _arc(z: Pair, below: Pair, above: Pair) -> Value:
    """The real part of the inverse cosine."""
    huge = _is_huge(z)
    turn = atan2(select(huge, abs(z.imag), below.real), select(huge, z.real, above.real))
    return select(z.real == 0, math.pi / 2, select(huge, turn, 2 * turn))


def acos(z: Pair) -> Pair:
    below, above = _roots(z)
    return Pair(_arc(z, below, above), -_rise(z, below, above))


def acosh(z: Pair) -> Pair:
    arc = acos(z)
    return Pair(abs(arc.imag), with_sign(arc.real, z.imag))


def asinh(z: Pair) -> Pair:
    return _over_i(asin(_times_i(z)))


def atanh(z: Pair) -> Pair:
    x, y = z.real, z.imag
    gap = 1 - abs(x)
    real = 0.25 * reals.log1p(4 * abs(x) / fma(gap, gap, y * y))
    real = patched(real, (gap == 0) & (abs(y) < 1e-15), lambda: (_LN2 - reals.log(abs(y))) / 2)
    usual = Pair(select(x == 0, 0, real), 0.5 * atan2(2 * y, gap * (1 + abs(x)) - y * y))

    def far() -> Pair:
        size = magnitude(z)
        real = select((size == math.inf) | (x == 0), 0, abs(x) / size / size)
        unknown = (y != y) | ((x != x) & _finite(y))
        return Pair(real, select(unknown, math.nan, with_sign(math.pi / 2, y)))

    found = _patched(usual, _is_huge(z), far)
    return Pair(with_sign(found.real, x), found.imag)


def atan(z: Pair) -> Pair:
    return _over_i(atanh(_times_i(z)))
