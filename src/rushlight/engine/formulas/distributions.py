"""Formulas from random words to samples, by PyTorch's rules for a CPU.

Each takes the result's type, a vector of 32-bit or 64-bit words, and its parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.element_types import F32, F64, I32, I64, U32, U64, Type
from rushlight.engine.formulas.maths import exp, log, sqrt
from rushlight.engine.language.control import libm
from rushlight.engine.language.values import Value, fma, intrinsic, select, shuffle

NORMAL_BLOCK = 16

# Cephes' float32 polynomials, highest power first. Any others would change seeded values.
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
_SINE = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COSINE = (2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2)
_QUARTER_PI = (0.78515625, 2.4187564849853515625e-4, 3.77489497744594108e-8)


def unit(words: Value) -> Value:
    """In [0, 1): a float32 from a 32-bit word, a float64 from a 64-bit one."""
    if words.type is U32:
        return (words & (1 << 24) - 1).to(I32).to(F32) * 2.0**-24
    return (words & (1 << 53) - 1).to(I64).to(F64) * 2.0**-53


def uniform(stored: Type, words: Value, low: Value, high: Value) -> Value:
    low, high = low.to(stored.widened), high.to(stored.widened)
    value = fma(unit(words), high - low, low).to(stored).widen()
    return select(value == high.to(stored).widen(), low, value)


def integer(stored: Type, words: Value, low: Value, span: Value) -> Value:
    """A span of zero stands for 2**64. 64-bit words need a span of at least 2**28."""
    if words.type is U32:  # exact, and much quicker than dividing
        word, size = words.to(F64), span.to(F64)
        rest = fma(-intrinsic("floor", (word + 0.5) * (1 / size)), size, word)
        return rest.to(I32).to(I64) + low
    span = span.to(U64)  # the quotient below is right, or one too small
    rest = words - (words.to(F64) * ((1 - 2.0**-50) / span.to(F64))).to(I64).to(U64) * span
    return select(rest >= span, rest - span, rest).to(I64) + low


def coin(stored: Type, words: Value, p: Value) -> Value:
    if words.type is U32:
        return unit(words) < p
    return (words & (1 << 53) - 1).to(I64) < intrinsic("ceil", p * 2.0**53).to(I64)


def exponential(stored: Type, words: Value, rate: Value) -> Value:
    return (-1 / rate) * log(1 - unit(words))


def geometric(stored: Type, words: Value, log_failure: Value) -> Value:
    return intrinsic("ceil", log(unit(words)) / log_failure)


def cauchy(stored: Type, words: Value, median: Value, sigma: Value) -> Value:
    cosine, sine = _double_circle(math.pi * (unit(words) - 0.5))
    return fma(sigma, sine / cosine, median)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def _single_log(argument: Value) -> Value:
    bits = argument.bits_as(I32)
    fraction = ((bits & 0x7FFFFF) | 0x3F000000).bits_as(F32)
    small = fraction < math.sqrt(0.5)
    e = ((bits >> 23) - 126 - small.to(I32)).to(F32)
    x = (fraction - 1) + select(small, fraction, 0)
    z = x * x
    tail = fma(z, -0.5, fma(_horner(x, _LOG) * x, z, e * -2.12194440e-4))
    return fma(e, 0.693359375, x + tail)


def _rotated(quadrants: Value, cosine: Value, sine: Value) -> tuple[Value, Value]:
    swap, opposite = (quadrants & 1) != 0, (quadrants & 2) != 0
    cosine, sine = select(swap, -sine, cosine), select(swap, cosine, sine)
    return select(opposite, -cosine, cosine), select(opposite, -sine, sine)


def _single_circle(angle: Value) -> tuple[Value, Value]:
    eighths = ((angle * (4 / math.pi)).to(I32) + 1) & ~1
    x = angle
    for part in _QUARTER_PI:
        x = fma(eighths.to(F32), -part, x)
    z = x * x
    sine = fma(_horner(z, _SINE) * z, x, x)
    cosine = fma(_horner(z, _COSINE) * z, z, z * -0.5) + 1
    return _rotated(eighths >> 1, cosine, sine)


def _double_circle(angle: Value) -> tuple[Value, Value]:
    """Taylor's series, for an angle within one turn."""
    quadrants = intrinsic("floor", fma(angle, 2 / math.pi, 0.5)).to(I32)
    x = angle
    for part in (1.5707963267341256, 6.077100506506192e-11):
        x = fma(quadrants.to(F64), -part, x)
    z = x * x
    sine, cosine = (
        _horner(z, [(-1) ** (n // 2) / math.factorial(n) for n in range(top, 1, -2)])
        for top in (17, 16)
    )
    return _rotated(quadrants, fma(cosine, z, 1), fma(sine * z, x, x))


def normal_pair(for_radius: Value, for_angle: Value) -> tuple[Value, Value]:
    """Box and Muller's transform. A lone pair takes the C library's functions, as PyTorch does."""
    rest, angle = 1 - unit(for_radius), math.tau * unit(for_angle)
    if angle.lanes == 1:
        logarithm, circle = libm("log1p", rest - 1), (libm("cos", angle), libm("sin", angle))
    elif angle.type is F32:
        logarithm, circle = _single_log(rest), _single_circle(angle)
    else:
        logarithm, circle = log(rest), _double_circle(angle)
    radius = sqrt(-2 * logarithm)
    return radius * circle[0], radius * circle[1]


def normal_blocks(stored: Type, words: Value, mean: Value, std: Value) -> Value:
    """In each block, the first half of the words give radii and the second half angles."""
    half, lanes = NORMAL_BLOCK // 2, range(words.lanes)
    firsts = [lane for lane in lanes if not lane & half]
    seconds = [lane + half for lane in firsts]
    cosines, sines = normal_pair(shuffle(words, firsts), shuffle(words, seconds))
    standard = shuffle(cosines, [(firsts + seconds).index(lane) for lane in lanes], sines)
    return scaled(standard, mean.to(standard.type), std.to(standard.type))


def scaled(standard: Value, mean: Value, std: Value) -> Value:
    return fma(standard, std, mean)


def log_normal(standard: Value, mean: Value, std: Value) -> Value:
    return exp(scaled(standard, mean, std))
