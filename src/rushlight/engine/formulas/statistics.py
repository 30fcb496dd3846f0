"""Reductions that fuse some maths: norms, variances and sums of exponentials."""

from __future__ import annotations

from functools import lru_cache

from rushlight.core.element_types import F64
from rushlight.engine.formulas.maths import exp, log, sqrt
from rushlight.engine.formulas.reductions import MAX, MIN, SUM, Reduction
from rushlight.engine.language.builder import current
from rushlight.engine.language.control import libm
from rushlight.engine.language.values import Value, fusable, larger, select


def exact_product(a: Value, b: Value) -> Value:
    """No product of float32s overflows, vanishes or is rounded in double precision."""
    return fusable("fmul", a.to(F64), b.to(F64))


def sums_of_products(*states: Value) -> tuple[Value, ...]:
    """The `combine` for terms that `exact_product` gives."""
    half = len(states) // 2
    return tuple(fusable("fadd", *pair) for pair in zip(states[:half], states[half:], strict=True))


SUM_OF_SQUARES = SUM._replace(combine=sums_of_products, term=lambda x: exact_product(x, x))
NORMS = {
    0: SUM._replace(term=lambda x: x != 0),
    1: SUM._replace(term=lambda x: abs(x)),
    2: SUM_OF_SQUARES._replace(finish=lambda count, total: sqrt(total)),
    float("inf"): MAX._replace(term=lambda x: abs(x), start=lambda type: ((type, 0),)),
    float("-inf"): MIN._replace(term=lambda x: abs(x)),
}
SUM_OF_POWERS = SUM._replace(term=lambda x, power: exp(power * log(abs(x))))
SUM_OF_NUMBERS = SUM._replace(term=lambda x: select(x == x, x, 0))


def _deviation(x: Value, centre: Value) -> tuple[Value, Value]:
    difference = x.to(F64) - centre.to(F64)
    return difference, exact_product(difference, difference)


_MOMENTS = Reduction(lambda type: ((F64, 0), (F64, 0)), sums_of_products, _deviation)


@lru_cache(64)
def variance(correction: float, root: bool) -> Reduction:
    """Of the first operand. The second is any value near its mean, which averts cancellation."""

    def finish(count: Value, total: Value, squares: Value) -> Value:
        size = count.to(F64)
        result = larger(0, squares - total * (total / size)) / larger(0, size - correction)
        return sqrt(result) if root else result

    return _MOMENTS._replace(finish=finish)


def _complex_product(a: Value, ai: Value, b: Value, bi: Value) -> tuple[Value, Value]:
    return a * b - ai * bi, a * bi + ai * b


# Of the real and the imaginary parts.
COMPLEX_PRODUCT = Reduction(lambda type: ((F64, 1), (F64, 0)), _complex_product)
# The product of the elements that are not zero, and the number of the others.
PRODUCT_AND_ZEROS = Reduction(
    lambda type: ((F64, 1), (F64, 0)),
    lambda a, zeros, b, more: (a * b, zeros + more),
    lambda x: (select(x == 0, 1, x), x == 0),
)


def _shifted_exp(x: Value, peak: Value) -> tuple[Value, Value]:
    shift = select(abs(peak) == float("inf"), 0, peak)
    return exp(x - shift), shift


# Of the first operand, given its maximum. The state carries the shift along to the finish.
LOG_SUM_EXP = Reduction(
    lambda type: ((F64, 0), (type, type.lowest)),
    lambda a, shift, b, other: (a + b, larger(shift, other)),
    _shifted_exp,
    lambda count, total, shift: log(total.to(shift.type)) + shift,
)


def _log_add_exp(a: Value, b: Value) -> Value:
    high, low = select(a > b, a, b), select(a > b, b, a)
    gap = select(low == high, 0, low - high)
    # Each step waits for the last, and these are shorter.
    if a.lanes == 1 and not current().library:
        return high + libm("log1p", libm("exp", gap))
    small = exp(gap)
    whole = 1 + small
    return high + (log(whole) + (small - (whole - 1)) / whole)  # restores what `1 +` rounded off


LOG_ADD_EXP = Reduction(lambda type: ((F64, F64.lowest),), _log_add_exp)
