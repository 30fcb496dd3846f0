"""Exponentials and logarithms."""

from __future__ import annotations

from rushlight.compiler.values import Value
from rushlight.kernels import maths
from rushlight.ops.elementwise import TO_FLOAT
from rushlight.ops.pointwise import pointwise


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * out, cost=3)
def exp(x: Value) -> Value:
    """e raised to each element."""
    return maths.exp(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, x: grad / x, cost=3)
def log(x: Value) -> Value:
    """The natural logarithm of each element."""
    return maths.log(x)
