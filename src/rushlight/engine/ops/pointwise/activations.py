"""Activation functions that tensors have as methods."""

from __future__ import annotations

from rushlight.engine.dispatch.elementwise import REAL_NUMBERS, TO_FLOAT
from rushlight.engine.dispatch.pointwise import pointwise
from rushlight.engine.formulas import maths
from rushlight.engine.formulas.maths import where
from rushlight.engine.language.values import Value


@pointwise(accepts=REAL_NUMBERS, gradient=lambda grad, out: where(out <= 0, 0, grad))
def relu(x: Value) -> Value:
    """Each element, or 0 if it is negative."""
    return where(x < 0, 0, x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * (1 - out) * out, cost=3)
def sigmoid(x: Value) -> Value:
    """The logistic function of each element."""
    return maths.sigmoid(x)


@pointwise(promote=TO_FLOAT, gradient=lambda grad, out: grad * (1 - out * out), cost=3)
def tanh(x: Value) -> Value:
    """The hyperbolic tangent of each element."""
    return maths.tanh(x)
