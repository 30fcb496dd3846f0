"""Circular and hyperbolic functions, angles, and complex numbers from their coordinates."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.dtypes import dtype
from rushlight.engine.dispatch.elementwise import FLOATS, TO_FLOAT, Promotion, same_dtypes, to_float
from rushlight.engine.dispatch.pointwise import pointwise
from rushlight.engine.formulas import maths
from rushlight.engine.formulas.complex_numbers import Pair
from rushlight.engine.formulas.maths import sqrt, where
from rushlight.engine.language.values import Value

_SMOOTH: dict[str, Any] = {"promote": TO_FLOAT, "cost": 3}


@pointwise(gradient=lambda grad, x: grad * maths.cos(x), **_SMOOTH)
def sin(x: Value) -> Value:
    """The sine of each element."""
    return maths.sin(x)


@pointwise(gradient=lambda grad, x: grad * -maths.sin(x), **_SMOOTH)
def cos(x: Value) -> Value:
    """The cosine of each element."""
    return maths.cos(x)


@pointwise(gradient=lambda grad, out: grad * (1 + out * out), **_SMOOTH)
def tan(x: Value) -> Value:
    """The tangent of each element."""
    return maths.tan(x)


@pointwise(aliases="arcsin", gradient=lambda grad, x: grad / sqrt(1 - x * x), **_SMOOTH)
def asin(x: Value) -> Value:
    """The inverse sine of each element."""
    return maths.asin(x)


@pointwise(aliases="arccos", gradient=lambda grad, x: -grad / sqrt(1 - x * x), **_SMOOTH)
def acos(x: Value) -> Value:
    """The inverse cosine of each element."""
    return maths.acos(x)


@pointwise(aliases="arctan", gradient=lambda grad, x: grad / (x * x + 1), **_SMOOTH)
def atan(x: Value) -> Value:
    """The inverse tangent of each element."""
    return maths.atan(x)


def _per_square(top: Value, x: Value, y: Value) -> Value:
    square = x * x + y * y
    return where(square == 0, 0, top / square)


@pointwise(
    aliases="arctan2",
    accepts=FLOATS,
    gradient=(
        lambda grad, x, other: _per_square(grad * other, x, other),
        lambda grad, x, other: _per_square(grad * -x, x, other),
    ),
    **_SMOOTH,
)
def atan2(x: Value, other: Value) -> Value:
    """The angle of each point `(other, input)`, from -π to π."""
    return maths.atan2(x, other)


@pointwise(gradient=lambda grad, x: grad * maths.cosh(x), **_SMOOTH)
def sinh(x: Value) -> Value:
    """The hyperbolic sine of each element."""
    return maths.sinh(x)


@pointwise(gradient=lambda grad, x: grad * maths.sinh(x), **_SMOOTH)
def cosh(x: Value) -> Value:
    """The hyperbolic cosine of each element."""
    return maths.cosh(x)


@pointwise(aliases="arcsinh", gradient=lambda grad, x: grad / sqrt(x * x + 1), **_SMOOTH)
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine of each element."""
    return maths.asinh(x)


def _acosh_gradient(grad: Any, x: Any) -> Any:
    if maths.is_complex(x):  # one root would take the wrong branch
        return grad / (sqrt(x + 1) * sqrt(x - 1))
    return grad / sqrt(x * x - 1)


@pointwise(aliases="arccosh", gradient=_acosh_gradient, **_SMOOTH)
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine of each element."""
    return maths.acosh(x)


@pointwise(aliases="arctanh", gradient=lambda grad, x: grad / (1 - x * x), **_SMOOTH)
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent of each element."""
    return maths.atanh(x)


def _sinc_gradient(grad: Value, x: Value) -> Value:
    angle = math.pi * x
    return where(x == 0, 0, grad * (maths.cos(angle) - maths.sin(angle) / angle) / x)


@pointwise(gradient=_sinc_gradient, **_SMOOTH)
def sinc(x: Value) -> Value:
    """`sin(πx) / (πx)` of each element, and 1 at zero."""
    return where(x == 0, 1, maths.sin(math.pi * x) / (math.pi * x))


@pointwise(
    accepts=FLOATS,
    cost=3,
    gradient=(
        lambda grad, x, out: grad * (x / out),
        lambda grad, other, out: grad * (other / out),
    ),
)
def hypot(x: Value, other: Value) -> Value:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    return maths.hypot(x, other)


_DEGREE, _RADIAN = math.pi / 180, 180 / math.pi


@pointwise(
    promote=TO_FLOAT, accepts=FLOATS, label="Deg2RadBackward0", gradient=lambda grad: grad * _DEGREE
)
def deg2rad(x: Value) -> Value:
    """Each angle in radians, from degrees."""
    return x * _DEGREE


@pointwise(
    promote=TO_FLOAT, accepts=FLOATS, label="Rad2DegBackward0", gradient=lambda grad: grad * _RADIAN
)
def rad2deg(x: Value) -> Value:
    """Each angle in degrees, from radians."""
    return x * _RADIAN


def _angle_gradient(grad: Any, x: Any) -> Any:
    if not maths.is_complex(x):
        return maths.zeros_like(grad)
    return where(x == 0, 0, grad * 1j / maths.conj(x))


@pointwise(promote=Promotion(to_float, dtype.to_real), in_place=False, gradient=_angle_gradient)
def angle(x: Value) -> Value:
    """The argument of each element; of a real one, π if it is negative."""
    return maths.angle(x)


def _coordinates(name: str, computed: dtype, first: Any, second: Any) -> None:
    same_dtypes(name, computed, first, second)
    if computed.itemsize < 4:
        raise RuntimeError(f"{name}: the coordinates must be float32 or float64, not {computed}")


_FROM_COORDINATES: dict[str, Any] = {
    "promote": Promotion(lambda given: given, dtype.to_complex),
    "accepts": FLOATS,
    "guard": _coordinates,
    "holomorphic": False,
    "in_place": False,
    "homes": [""],
}


@pointwise(
    name="complex", gradient=(lambda grad: grad.real, lambda grad: grad.imag), **_FROM_COORDINATES
)
def _complex(real: Value, imag: Value) -> Any:
    """Complex numbers with these real and imaginary parts."""
    return Pair(real, imag)


@pointwise(
    gradient=(
        lambda grad, out: (grad.conj() * out.sgn()).real,
        lambda grad, out: -(grad.conj() * out).imag,
    ),
    **_FROM_COORDINATES,
)
def polar(abs: Value, angle: Value) -> Any:
    """Complex numbers with these magnitudes and arguments."""
    return Pair(abs * maths.cos(angle), abs * maths.sin(angle))
