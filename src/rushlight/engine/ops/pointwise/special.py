"""The error and gamma functions."""

from __future__ import annotations

import math
from functools import cache
from operator import index
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import Elementwise
from rushlight.engine.dispatch.pointwise import pointwise
from rushlight.engine.dispatch.registry import function, method
from rushlight.engine.formulas import maths
from rushlight.engine.language.values import Value
from rushlight.engine.ops.pointwise.exponentials import REAL_FUNCTION

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_SLOW: dict[str, Any] = REAL_FUNCTION | {"cost": 10}


@pointwise(gradient=lambda grad, x: _ERF_SLOPE * maths.exp(-x * x) * grad, **REAL_FUNCTION)
def erf(x: Value) -> Value:
    """The error function of each element."""
    return maths.erf(x)


@pointwise(gradient=lambda grad, x: -_ERF_SLOPE * maths.exp(-x * x) * grad, **REAL_FUNCTION)
def erfc(x: Value) -> Value:
    """`1 - erf(input)`, accurate where that is small."""
    return maths.erfc(x)


def _erfinv_gradient(grad: Value, x: Value) -> Value:
    root = maths.erfinv(x)  # not the saved result, which programs go on to scale in place
    return maths.exp(root * root) * grad / _ERF_SLOPE


@pointwise(gradient=_erfinv_gradient, **REAL_FUNCTION)
def erfinv(x: Value) -> Value:
    """The inverse error function of each element."""
    return maths.erfinv(x)


@pointwise(gradient=lambda grad, x: grad * maths.digamma(x), **_SLOW)
def lgamma(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude, for each element."""
    return maths.lgamma(x)


@pointwise(gradient=lambda grad, x: grad * maths.polygamma(1, x), **_SLOW)
def digamma(x: Value) -> Value:
    """The derivative of `lgamma` at each element."""
    return maths.digamma(x)


@cache
def _derivative(n: int) -> Elementwise:
    if n < 0:
        raise RuntimeError(f"polygamma: the order can't be negative, but is {n}")
    return Elementwise(
        lambda x: maths.polygamma(n, x) if n else maths.digamma(x),
        name="polygamma",
        gradient=lambda grad, x: grad * maths.polygamma(n + 1, x),
        **_SLOW,
    )


@method(name="polygamma", in_place=True)
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma` at each element."""
    return _derivative(index(n)).apply(input)


@function(out=True)
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma` at each element."""
    return _derivative(index(n)).apply(input)
