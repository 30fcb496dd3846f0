"""Samplers that take as much of the stream as they need, one element at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Protocol

from rushlight.engine.formulas.maths import log, sqrt
from rushlight.engine.language.control import cases, libm, repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, fold, intrinsic, select

_THIRD = 0.3333333432674408  # as a float32, which seeded values depend on
_LARGE_SHAPE = 1000
_FRACTION_DEPTH = 100


class Stream(Protocol):
    def uniform(self) -> Value: ...
    def normal(self) -> Value: ...


def _few_events(stream: Stream, rate: Value, count: Variable) -> None:
    floor, product = libm("exp", -rate), Variable(rate.like(1))
    with repeat() as leave_if:
        product.value *= stream.uniform()
        leave_if(product.value <= floor)
        count.value += 1


def _many_events(stream: Stream, rate: Value, count: Variable) -> None:
    """Hörmann's transformed rejection with a squeeze (1993)."""
    b = 0.931 + 2.53 * sqrt(rate)
    a = -0.059 + 0.02483 * b
    with repeat() as leave_if:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - abs(u)
        count.value = k = intrinsic("floor", (2 * a / margin + b) * u + rate + 0.43)
        leave_if((margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2)))
        with when((k >= 0) & ((margin >= 0.013) | (v <= margin))):
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
            leave_if(libm("log", height) <= k * libm("log", rate) - rate - libm("lgamma", k + 1))


def poisson(stream: Stream, rate: Value) -> Value:
    count = Variable(rate.like(0))
    with when(rate > 0):
        for many in cases(rate >= 10):
            (_many_events if many else _few_events)(stream, rate, count)
    return select(rate == math.inf, rate, count.value)


def _few_successes(stream: Stream, trials: Value, chance: Value, count: Variable) -> None:
    """Adds up the geometric waits between successes."""
    log_failure, used = libm("log1p", -chance), Variable(trials.like(0))
    with repeat() as leave_if:
        used.value += intrinsic("ceil", libm("log", stream.uniform()) / log_failure)
        leave_if(used.value > trials)
        count.value += 1


def _many_successes(stream: Stream, trials: Value, chance: Value, count: Variable) -> None:
    """Hörmann's transformed rejection with a squeeze, for the binomial (1993)."""
    deviation = sqrt(trials * chance * (1 - chance))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    peak = intrinsic("floor", (trials + 1) * chance)

    def log_weight(k: Value) -> Value:
        ways = -libm("lgamma", k + 1) - libm("lgamma", trials - k + 1)
        return ways + k * libm("log", chance / (1 - chance))

    with repeat() as leave_if:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - abs(u)
        count.value = k = intrinsic("floor", (2 * a / margin + b) * u + trials * chance + 0.5)
        with when((k >= 0) & (k <= trials)):
            leave_if((margin >= 0.07) & (v <= 0.92 - 4.2 / b))
            height = v * (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b)
            leave_if(~(libm("log", height) > log_weight(k) - log_weight(peak)))


def binomial(stream: Stream, trials: Value, chance: Value) -> Value:
    """Counts whichever of success and failure is rarer. A parameter that is NaN gives NaN."""
    is_likely, count = chance > 0.5, Variable(trials.like(0))
    rarer, is_finite = select(is_likely, 1 - chance, chance), trials < math.inf
    with when((trials > 0) & is_finite & (rarer > 0)):
        for many in cases(trials * rarer >= 10):
            (_many_successes if many else _few_successes)(stream, trials, rarer, count)
    found = select(is_likely, trials - count.value, count.value)
    found = select(is_finite & (chance == chance), found, trials * chance)
    return select((trials <= 0) | (chance <= 0), 0, found)


def parameter_count(sampler: Callable[..., Value]) -> int:
    """How many numbers a sampler takes after its stream."""
    return sampler.__code__.co_argcount - 1


def gamma(stream: Stream, shape: Value) -> Value:
    """Marsaglia and Tsang's method (2000). A shape that is negative or NaN gives NaN."""
    sample = Variable(select(shape == 0, shape, math.nan))
    with when(shape > 0):
        boost = Variable(shape.like(1))
        with when(shape < 1):
            boost.value = libm("pow", 1 - stream.uniform(), 1 / shape)
        d = select(shape < 1, shape + 1, shape) - _THIRD
        c = 1 / sqrt(9 * d)
        with repeat() as leave_if:
            x = stream.normal()
            y = 1 + c * x
            with when(y > 0):
                cube, u, square = y * y * y, 1 - stream.uniform(), x * x
                sample.value = boost.value * d * cube
                leave_if(u < 1 - 0.0331 * square * square)
                leave_if(libm("log", u) < 0.5 * square + d * (1 - cube + libm("log", cube)))
    return sample.value


def _lower_slope(a: Value, x: Value, gap: Value, wanted: Value) -> Value:
    """From the power series of the distribution function."""
    term, total = Variable(x / a), Variable(x / a * (gap - 1 / a))
    weight, at = Variable(gap - 1 / a), Variable(a)
    with repeat() as leave_if:
        at.value += 1
        term.value *= x / at.value
        weight.value -= 1 / at.value
        total.value += term.value * weight.value
        leave_if(~fold(wanted & (term.value > 1e-17 * abs(total.value)), operator.or_))
    return -total.value


def _upper_slope(a: Value, x: Value, gap: Value) -> Value:
    """From the continued fraction of its complement, differentiated from the bottom up."""
    level = Variable(a[0].like(_FRACTION_DEPTH))
    tail, slope = Variable(a.like(0)), Variable(a.like(0))
    with repeat() as leave_if:
        n = level.value
        below = 1 / (x - a + (2 * n + 1) + tail.value)
        tail.value = n * (a - n) * below
        slope.value = (n - tail.value * (slope.value - 1)) * below
        level.value = n - 1
        leave_if(n <= 1)
    fraction = 1 / (x - a + 1 + tail.value)
    return x * fraction * (gap - fraction * (slope.value - 1))


def gamma_slope(a: Value, x: Value, digamma: Value) -> Value:
    """How a gamma sample `x` moves with its shape `a` while its quantile stays."""
    gap, is_lower = log(x) - digamma, x < a + 1 + sqrt(a)
    is_large = a > _LARGE_SHAPE
    lower = _lower_slope(a, x, gap, is_lower & ~is_large & (a > 0))
    excess = (x - a) / a
    limit = select(abs(excess) < 1e-6, 1 + excess / 2, x * log(x / a) / (x - a))
    exact = select(is_lower, lower, _upper_slope(a, x, gap))
    return select(is_large, limit * (1 + 1 / (6 * a)), exact)
