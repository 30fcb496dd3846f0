"""Comparisons, tests of each element, and logical and bitwise ops."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.elementwise import (
    EVERYTHING,
    INTEGRAL,
    REALS,
    TO_BOOL,
    Promotion,
    same_dtypes,
    to_float,
)
from rushlight.engine.dispatch.pointwise import (
    Choice,
    choice,
    elementwise,
    operator,
    operators,
    pointwise,
)
from rushlight.engine.formulas import integers, maths
from rushlight.engine.formulas.lanes import bits_of
from rushlight.engine.language.values import Value

_TRUTH = Promotion(lambda _: dtypes.bool_, lambda _: dtypes.bool_)
_FLOAT_TO_BOOL = Promotion(to_float, lambda _: dtypes.bool_)


@pointwise(promote=TO_BOOL)
def eq(x: Value, other: Value) -> Value:
    """Whether each element equals the other's."""
    return x == other


@pointwise(aliases="not_equal", promote=TO_BOOL)
def ne(x: Value, other: Value) -> Value:
    """Whether each element differs from the other's."""
    return x != other


@pointwise(aliases="less", promote=TO_BOOL, accepts=REALS)
def lt(x: Value, other: Value) -> Value:
    """Whether each element is less than the other's."""
    return x < other


@pointwise(aliases="less_equal", promote=TO_BOOL, accepts=REALS)
def le(x: Value, other: Value) -> Value:
    """Whether each element is at most the other's."""
    return x <= other


@pointwise(aliases="greater", promote=TO_BOOL, accepts=REALS)
def gt(x: Value, other: Value) -> Value:
    """Whether each element is greater than the other's."""
    return x > other


@pointwise(aliases="greater_equal", promote=TO_BOOL, accepts=REALS)
def ge(x: Value, other: Value) -> Value:
    """Whether each element is at least the other's."""
    return x >= other


@elementwise(promote=_FLOAT_TO_BOOL, weak=("rtol", "atol", "equal_nan"), guard=same_dtypes)
def _isclose(x: Value, other: Value, rtol: Value, atol: Value, equal_nan: Value) -> Value:
    gap = abs(x - other)
    near = maths.isfinite(gap) & (gap <= abs(atol) + abs(rtol * other))
    return (x == other) | near | ((equal_nan != 0) & maths.isnan(x) & maths.isnan(other))


_is_same = vars(eq)["elementwise"].variant(name="isclose", guard=same_dtypes)


@choice(in_place=False)
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Choice:
    """Whether `|input - other| <= atol + rtol * |other|`, for each pair of elements."""
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: the tolerances can't be negative, but are {rtol} and {atol}")
    if not (rtol or atol or equal_nan):  # floats would round large integers
        return _is_same, input, other
    return _isclose, input, other, rtol, atol, equal_nan


@pointwise(promote=TO_BOOL, in_place=False)
def isnan(x: Value) -> Value:
    """Whether each element is NaN."""
    return maths.isnan(x)


@pointwise(promote=TO_BOOL, in_place=False)
def isinf(x: Value) -> Value:
    """Whether each element is infinite."""
    return maths.isinf(x)


@pointwise(promote=TO_BOOL, in_place=False)
def isfinite(x: Value) -> Value:
    """Whether each element is neither infinite nor NaN."""
    return maths.isfinite(x)


@pointwise(promote=TO_BOOL, accepts=REALS, in_place=False)
def isposinf(x: Value) -> Value:
    """Whether each element is positive infinity."""
    return x == math.inf if x.type.kind == "f" else x != x


@pointwise(promote=TO_BOOL, accepts=REALS, in_place=False)
def isneginf(x: Value) -> Value:
    """Whether each element is negative infinity."""
    return x == -math.inf if x.type.kind == "f" else x != x


@pointwise(promote=TO_BOOL, in_place=False)
def isreal(x: Value) -> Value:
    """Whether each element has no imaginary part."""
    return maths.imag(x) == 0


@pointwise(promote=TO_BOOL, accepts=REALS, in_place=False)
def signbit(x: Value) -> Value:
    """Whether each element's sign bit is set, as that of -0.0 is."""
    return (bits_of(x) if x.type.kind == "f" else x) < 0


@pointwise(promote=_TRUTH)
def logical_not(x: Value) -> Value:
    """Whether each element is zero."""
    return ~x


@pointwise(promote=_TRUTH)
def logical_and(x: Value, other: Value) -> Value:
    """Whether both elements of each pair are non-zero."""
    return x & other


@pointwise(promote=_TRUTH)
def logical_or(x: Value, other: Value) -> Value:
    """Whether either element of each pair is non-zero."""
    return x | other


@pointwise(promote=_TRUTH)
def logical_xor(x: Value, other: Value) -> Value:
    """Whether just one element of each pair is non-zero."""
    return x ^ other


@pointwise(accepts=INTEGRAL)
def bitwise_not(x: Value) -> Value:
    """Each element with its bits flipped."""
    return ~x


@pointwise(accepts=INTEGRAL)
def bitwise_and(x: Value, other: Value) -> Value:
    """The bits that are set in both elements of each pair."""
    return x & other


@pointwise(accepts=INTEGRAL)
def bitwise_or(x: Value, other: Value) -> Value:
    """The bits that are set in either element of each pair."""
    return x | other


@pointwise(accepts=INTEGRAL)
def bitwise_xor(x: Value, other: Value) -> Value:
    """The bits in which the elements of each pair differ."""
    return x ^ other


@pointwise(accepts="ui")
def bitwise_left_shift(x: Value, other: Value) -> Value:
    """Each element shifted left. A negative or too large count shifts every bit out."""
    return integers.shifted_left(x, other)


@pointwise(accepts="ui")
def bitwise_right_shift(x: Value, other: Value) -> Value:
    """Each element shifted right, keeping its sign."""
    return integers.shifted_right(x, other)


@pointwise(accepts="ui", cost=30)
def gcd(x: Value, other: Value) -> Value:
    """The greatest common divisor of each pair of elements."""
    return integers.common_divisor(x, other)


@pointwise(accepts="ui", cost=30)
def lcm(x: Value, other: Value) -> Value:
    """The least common multiple of each pair of elements."""
    return abs(integers.truncated_quotient(x, integers.common_divisor(x, other)) * other)


def _invertible(name: str, computed: dtypes.dtype, x: Any) -> None:
    if computed.differentiable:
        raise TypeError(f"~ needs an integer or bool tensor, not {x}")


for _comparison in (eq, ne, lt, le, gt, ge):
    operator(_comparison.__name__, _comparison)
operator("invert", vars(bitwise_not)["elementwise"].variant(accepts=EVERYTHING, guard=_invertible))
operators("and", bitwise_and)
operators("or", bitwise_or)
operators("xor", bitwise_xor)
operators("lshift", bitwise_left_shift)
operators("rshift", bitwise_right_shift)
