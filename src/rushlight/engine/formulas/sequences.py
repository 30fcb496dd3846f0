"""The elements of `arange` and its relatives, as formulas of their positions."""

from __future__ import annotations

import math

from rushlight.core.element_types import F32, F64
from rushlight.engine.formulas.maths import exp, sqrt
from rushlight.engine.formulas.special import bessel_i
from rushlight.engine.formulas.trigonometry import cos
from rushlight.engine.language.control import libm
from rushlight.engine.language.values import Value, fma, select


def stepped(at: Value, start: Value, step: Value) -> Value:
    return fma(at.to(step.type), step, start)


def spaced(at: Value, start: Value, end: Value, steps: Value) -> Value:
    """Each half counts from its own end, so both ends are exact."""
    last = steps - 1
    step = (end - start) / last.to(start.type)
    early = at < steps >> 1
    distance = select(early, at, at - last).to(start.type)
    return select(last == 0, start, fma(distance, step, select(early, start, end)))


def spaced_single(at: Value, start: Value, end: Value, steps: Value) -> Value:
    return spaced(at, start.to(F32), end.to(F32), steps)


def powers(at: Value, start: Value, end: Value, steps: Value, base: Value) -> Value:
    return libm("pow", base, spaced(at, start, end, steps))


def exponentials(at: Value, start: Value, end: Value, steps: Value, log_base: Value) -> Value:
    """Quicker than `powers`, and as good once rounded to 32 bits."""
    return exp(spaced(at, start, end, steps).to(F64) * log_base)


def cosines(at: Value, period: Value, level: Value, first: Value, second: Value) -> Value:
    """A level, and the first two harmonics with their weights."""
    wave = cos(at.to(F64) / period * math.tau)
    return level + first * wave + second * (2 * wave * wave - 1)


def triangle(at: Value, period: Value) -> Value:
    return 1 - abs(2 * (at.to(F64) / period) - 1)


def kaiser(at: Value, period: Value, beta: Value) -> Value:
    """A ratio of Bessel functions, which are scaled so that no beta overflows."""
    place, peak = 2 * (at.to(F64) / period) - 1, abs(beta)
    x = peak * sqrt((1 - place) * (1 + place))
    return bessel_i(0, x, scaled=True) / bessel_i(0, peak, scaled=True) * exp(x - peak)
