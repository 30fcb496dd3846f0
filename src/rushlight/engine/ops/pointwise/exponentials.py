"""Exponentials and logarithms."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.dtypes import widened
from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend.arrays import computed
from rushlight.engine.dispatch.elementwise import FLOATS, TO_FLOAT
from rushlight.engine.dispatch.pointwise import Choice, choice, elementwise, pointwise
from rushlight.engine.dispatch.reducing import require_kind
from rushlight.engine.dispatch.registry import op
from rushlight.engine.formulas import maths
from rushlight.engine.formulas.lanes import bias, scaled
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.language.values import Value, larger, smaller
from rushlight.lazy import np

_LN2, _LN10 = math.log(2), math.log(10)
_MantissaAndExponent = result_type("frexp", "mantissa exponent")


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * out, cost=2)
def exp(x: Value) -> Value:
    """e raised to each element."""
    return maths.exp(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * out * _LN2, cost=2)
def exp2(x: Value) -> Value:
    """2 raised to each element."""
    return maths.exp2(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * (out + 1), cost=2)
def expm1(x: Value) -> Value:
    """`exp(input) - 1`, accurate near zero."""
    return maths.expm1(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, x: grad / x, cost=3)
def log(x: Value) -> Value:
    """The natural logarithm of each element."""
    return maths.log(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, x: grad / (x * _LN2), cost=3)
def log2(x: Value) -> Value:
    """Each element's logarithm to base 2."""
    return maths.log2(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, x: grad / (x * _LN10), cost=3)
def log10(x: Value) -> Value:
    """Each element's logarithm to base 10."""
    return maths.log10(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, x: grad / (x + 1), cost=3)
def log1p(x: Value) -> Value:
    """`log(1 + input)`, accurate near zero."""
    return maths.log1p(x)


def _larger_and_gap(x: Value, other: Value) -> tuple[Value, Value]:
    first = maths.real(x) >= maths.real(other)
    high = where(first, x, other)
    return high, where(x == other, 0, where(first, other, x) - high)  # equal infinities too


@pointwise(
    accepts="fc",
    in_place=False,
    cost=4,
    gradient=(
        lambda grad, x, other: grad * maths.sigmoid(x - other),
        lambda grad, x, other: grad * maths.sigmoid(other - x),
    ),
)
def logaddexp(x: Value, other: Value) -> Value:
    """`log(exp(input) + exp(other))`, without overflow."""
    high, gap = _larger_and_gap(x, other)
    return high + maths.log1p(maths.exp(gap))


@pointwise(
    accepts=FLOATS,
    in_place=False,
    cost=4,
    gradient=(
        lambda grad, x, other: grad / (1 + maths.exp2(other - x)),
        lambda grad, x, other: grad / (1 + maths.exp2(x - other)),
    ),
)
def logaddexp2(x: Value, other: Value) -> Value:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    high, gap = _larger_and_gap(x, other)
    return high + maths.log1p(maths.exp2(gap)) * (1 / _LN2)


REAL_FUNCTION: dict[str, Any] = {"promote": TO_FLOAT, "accepts": FLOATS, "cost": 4}


def times_logarithm(x: Value, logarithm: Value, of: Value) -> Value:
    """The product, which is 0 wherever `x` is, unless the logarithm is one of NaN."""
    return where((x == 0) & (of == of), 0, x * logarithm)


@pointwise(
    label=("XlogyBackward2", "XlogyBackward0"),
    gradient=(
        lambda grad, x, other: where(
            (x == 0) & (other <= 0), 0, times_logarithm(grad, maths.log(other), other)
        ),
        lambda grad, x, other: grad * x / other,
    ),
    **REAL_FUNCTION,
)
def xlogy(x: Value, other: Value) -> Value:
    """`input * log(other)`, or 0 where `input` is 0."""
    return times_logarithm(x, maths.log(other), other)


@elementwise(
    gradient=lambda grad, x: where((x >= 0) & (x <= 1), grad / (x * (1 - x)), math.nan),
    **REAL_FUNCTION,
)
def _logit(x: Value) -> Value:
    return maths.log(x / (1 - x))


@elementwise(
    name="logit",
    weak=("eps",),
    gradient=(
        lambda grad, x, eps: where((x >= eps) & (x <= 1 - eps), grad / (x * (1 - x)), 0),
        None,
    ),
    **REAL_FUNCTION,
)
def _clamped_logit(x: Value, eps: Value) -> Value:
    return _logit.formula(where(x < eps, eps, smaller(1 - eps, x)))


@choice(_logit)
def logit(input: Tensor, eps: float | None = None) -> Choice:
    """The inverse of `sigmoid`, of each element clamped to `[eps, 1 - eps]`."""
    return (_logit, input) if eps is None or eps < 0 else (_clamped_logit, input, eps)


@pointwise(
    promote=TO_FLOAT,
    cost=3,
    gradient=(
        lambda grad, other: grad * maths.exp2(other),
        lambda grad, out: grad * out * _LN2,
    ),
)
def ldexp(x: Value, other: Value) -> Value:
    """`input * 2 ** other`."""
    if not isinstance(x, Value):
        return x * maths.exp2(other)
    whole = maths.trunc(smaller(2 * bias(x) - 2, larger(2 - 2 * bias(x), other)))
    return scaled(x, whole) * maths.exp2(other - whole)


@rule("FrexpBackward0")
def _frexp_backward(grad: Tensor, needs: Needs, exponent: Tensor) -> tuple[Tensor]:
    return (grad.ldexp(-exponent),)


@op(out=True)
def frexp(input: Tensor) -> Any:
    """Mantissas of a size in [0.5, 1), and the powers of two that scale them to the input."""
    require_kind("frexp", input._spec.dtype, FLOATS)
    mantissa, exponent = computed(np.frexp, (alias(input).to(widened(input.dtype)),), {})
    mantissa = record(mantissa.to(input.dtype), _frexp_backward, (input,), exponent)
    return _MantissaAndExponent((mantissa, exponent))
