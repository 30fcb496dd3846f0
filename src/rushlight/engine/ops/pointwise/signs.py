"""Magnitudes, signs, rounding, and the parts of complex numbers."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from rushlight.core.dtypes import dtype
from rushlight.core.plans import planner
from rushlight.core.promotion import common_dtype
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import (
    FLOATS,
    INTEGRAL,
    NUMBERS,
    PASS,
    REAL_NUMBERS,
    REALS,
    TO_FLOAT,
    TO_REAL,
    Elementwise,
    same_dtypes,
)
from rushlight.engine.dispatch.pointwise import Choice, choice, elementwise, operator, pointwise
from rushlight.engine.dispatch.registry import op
from rushlight.engine.formulas import maths
from rushlight.engine.formulas.lanes import bits_of, with_sign
from rushlight.engine.formulas.maths import where
from rushlight.engine.graph.recording import check_write
from rushlight.engine.language.values import Value


def _flat(grad: Value) -> Value:
    return maths.zeros_like(grad)


@pointwise(
    name="abs",
    aliases="absolute",
    promote=TO_REAL,
    accepts=NUMBERS,
    exact_out=lambda x: not x.dtype.is_complex,
    gradient=lambda grad, x: grad * maths.sgn(x),
)
def _abs(x: Value) -> Value:
    """The magnitude of each element."""
    return abs(x)


operator("abs", _abs)


@pointwise(accepts=REALS, gradient=_flat)
def sign(x: Value) -> Value:
    """-1, 0 or 1 for each element; 0 for NaN."""
    return maths.sign(x)


def _sgn_gradient(grad: Any, x: Any, out: Any) -> Any:
    if not maths.is_complex(x):
        return _flat(grad)
    return where(x == 0, 0, (grad - out * out * maths.conj(grad)) / (2 * abs(x)))


@pointwise(holomorphic=False, gradient=_sgn_gradient)
def sgn(x: Value) -> Value:
    """Each element divided by its magnitude, or 0."""
    return maths.sgn(x)


@pointwise(
    promote=TO_FLOAT,
    accepts=FLOATS,
    label=("CopysignBackward1", "CopysignBackward0"),
    gradient=(lambda grad, x, out: grad * (maths.sign(x) * maths.sign(out)), _flat),
)
def copysign(x: Value, other: Value) -> Value:
    """Each element's magnitude with the other's sign."""
    return with_sign(x, other)


@pointwise(accepts=REALS, guard=same_dtypes)
def heaviside(x: Value, values: Value) -> Value:
    """0 below zero, 1 above it, and `values` at zero."""
    return where(x == 0, values, (x > 0).to(x.type))


@cache
def _stepping(source: dtype) -> Elementwise:
    """The 16-bit floats are computed in float32, so they step in their own bits."""

    def nextafter(x: Value, other: Value) -> Value:
        stored = source.element if source.itemsize == 2 else x.type
        bits = bits_of(x.to(stored))
        bits = where(x == 0, 1, where((x < other) == (x > 0), bits + 1, bits - 1))
        stepped = with_sign(bits.bits_as(stored).widen(), where(x == 0, other, x))
        return where((x != x) | (other != other), x + other, where(x == other, other, stepped))

    gradient = (lambda grad, x, other: where(x == other, 0, grad), _flat)
    return Elementwise(nextafter, accepts=FLOATS, gradient=gradient)


@planner
def _stepping_between(x: Spec, other: Spec) -> Elementwise:
    return _stepping(common_dtype((x, other)))


@choice()
def nextafter(input: Tensor, other: Tensor) -> Choice:
    """The float next to each element, in the direction of the other's."""
    return _stepping_between(input._spec, other._spec), input, other


@pointwise(accepts=REAL_NUMBERS, keeps=INTEGRAL, gradient=_flat)
def floor(x: Value) -> Value:
    """Each element rounded down."""
    return maths.floor(x)


@pointwise(accepts=REAL_NUMBERS, keeps=INTEGRAL, gradient=_flat)
def ceil(x: Value) -> Value:
    """Each element rounded up."""
    return maths.ceil(x)


@pointwise(aliases="fix", accepts=REAL_NUMBERS, keeps=INTEGRAL, gradient=_flat)
def trunc(x: Value) -> Value:
    """Each element rounded towards zero."""
    return maths.trunc(x)


@pointwise(accepts=FLOATS, gradient=PASS)
def frac(x: Value) -> Value:
    """The fractional part of each element, with its sign."""
    return x - maths.trunc(x)


@elementwise(name="round", accepts=REAL_NUMBERS, keeps=INTEGRAL, gradient=_flat)
def _nearest(x: Value) -> Value:
    return maths.round(x)


_SCALED: dict[str, Any] = {
    "name": "round",
    "accepts": FLOATS,
    "weak": ("scale",),
    "label": "RoundBackward1",
    "gradient": (_flat, None),
}


@elementwise(**_SCALED)
def _nearest_fraction(x: Value, scale: Value) -> Value:
    return maths.round(x * scale) / scale


@elementwise(**_SCALED)
def _nearest_multiple(x: Value, scale: Value) -> Value:
    return maths.round(x / scale) * scale


@choice(_nearest, name="round")
def _round(input: Tensor, *, decimals: int = 0) -> Choice:
    """Each element rounded to that many decimal places. Halves go to the even neighbour."""
    if not decimals:
        return _nearest, input
    scale = 10.0**places if (places := abs(decimals)) < 309 else math.inf
    return _nearest_fraction if decimals > 0 else _nearest_multiple, input, scale


@elementwise(holomorphic=False, gradient=lambda grad: maths.conj(grad))
def _conj(x: Value) -> Value:
    return maths.conj(x)


@op(out=True)
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy. A real tensor is returned as it is."""
    return _conj.apply(input) if input._spec.dtype.is_complex else input


@op
def conj_physical_(input: Tensor) -> Tensor:
    """Replace each element with its complex conjugate."""
    if input._spec.dtype.is_complex:
        return _conj.in_place(input)
    if input._node is not None:
        check_write("conj_physical_", input)
    return input
