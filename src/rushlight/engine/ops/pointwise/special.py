"""The error, gamma and Bessel functions. Those that only `special` offers are declared there."""

from __future__ import annotations

import math
from functools import cache
from operator import index
from typing import Any, NoReturn

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import COMMON, Elementwise, Formula, to_float
from rushlight.engine.dispatch.pointwise import elementwise, fused_formula, pointwise
from rushlight.engine.dispatch.registry import FUNCTIONS, function, method, op
from rushlight.engine.formulas import maths, special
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


@op(out=True, in_place=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if index(p) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, but is {p}")
    if input.dtype is dtypes.bool_:
        raise RuntimeError("mvlgamma is not implemented for torch.bool")
    halves = FUNCTIONS["arange"](p, dtype=to_float(input.dtype), device=input.device) / 2
    terms = (input.unsqueeze(-1) - halves).lgamma()
    return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


def no_gradient(name: str) -> Formula:
    """For a first operand whose derivative has no closed form."""

    def refuse(grad: Value) -> NoReturn:
        raise NotImplementedError(f"{name} has no derivative with respect to its first argument")

    return refuse


def _incomplete_gamma(a: Value, x: Value, upper: bool) -> Value:
    from rushlight.engine.formulas.incomplete_gamma import regularised  # rare, so loaded late

    return regularised(a, x, upper)


def _gamma_density(a: Value, x: Value) -> Value:
    return maths.exp((a - 1) * maths.log(x) - x - maths.lgamma(a))


_INCOMPLETE: dict[str, Any] = REAL_FUNCTION | {"promote": COMMON, "cost": 100}


@pointwise(
    gradient=(no_gradient("igamma"), lambda grad, x, other: grad * _gamma_density(x, other)),
    **_INCOMPLETE,
)
def igamma(x: Value, other: Value) -> Value:
    """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
    return _incomplete_gamma(x, other, upper=False)


@pointwise(
    gradient=(no_gradient("igammac"), lambda grad, x, other: -grad * _gamma_density(x, other)),
    **_INCOMPLETE,
)
def igammac(x: Value, other: Value) -> Value:
    """`1 - igamma(input, other)`, accurate where that is small."""
    return _incomplete_gamma(x, other, upper=True)


def in_gradient(declared: Elementwise, *operands: Any) -> Any:
    """An op within a gradient's formula, whose operands are tensors under `create_graph`."""
    if isinstance(operands[0], Tensor):
        return fused_formula(declared.apply, *operands)
    return declared.formula(*operands)


def _i0_gradient(grad: Value, x: Value) -> Value:
    return grad * in_gradient(bessel_i1, x)


@pointwise(gradient=_i0_gradient, **REAL_FUNCTION)
def i0(x: Value) -> Value:
    """The modified Bessel function of the first kind and order 0."""
    return special.bessel_i(0, x)


def _i1_gradient(grad: Value, x: Value, out: Value) -> Value:
    ratio = maths.where(x == 0, 0.5, out / maths.where(x == 0, 1, x))
    return grad * (in_gradient(vars(i0)["elementwise"], x) - ratio)


@elementwise(name="i1", label="SpecialI1Backward0", gradient=_i1_gradient, **REAL_FUNCTION)
def bessel_i1(x: Value) -> Value:
    return special.bessel_i(1, x)
