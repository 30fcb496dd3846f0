"""The four operations, and negation."""

from __future__ import annotations

from rushlight.compiler.values import Value
from rushlight.core.tensor import Number, Tensor
from rushlight.ops.elementwise import NUMBERS, PASS, TO_FLOAT
from rushlight.ops.pointwise import Choice, choice, elementwise, operator, pointwise


@elementwise(gradient=(PASS, PASS))
def _add(x: Value, other: Value) -> Value:
    return x + other


@elementwise(name="add", gradient=(PASS, lambda grad, alpha: grad * alpha, None))
def _add_scaled(x: Value, other: Value, alpha: Value) -> Value:
    return x + other * alpha


@elementwise(accepts=NUMBERS, gradient=(PASS, lambda grad: -grad))
def _sub(x: Value, other: Value) -> Value:
    return x - other


@elementwise(
    name="rsub", accepts=NUMBERS, label="RsubBackward1", gradient=(lambda grad: -grad, PASS)
)
def _subtracted_from(x: Value, other: Value) -> Value:
    return other - x


@choice(_add)
def add(input: Tensor, other: Tensor | Number, *, alpha: Number = 1) -> Choice:
    """`input + alpha * other`."""
    return (_add, input, other) if alpha == 1 else (_add_scaled, input, other, alpha)


@choice(_sub, aliases="subtract")
def sub(input: Tensor, other: Tensor | Number, *, alpha: Number = 1) -> Choice:
    """`input - alpha * other`."""
    return (_sub, input, other) if alpha == 1 else (_add_scaled, input, other, -alpha)


@pointwise(
    aliases="multiply", gradient=(lambda grad, other: grad * other, lambda grad, x: grad * x)
)
def mul(x: Value, other: Value) -> Value:
    """The product of each pair of elements."""
    return x * other


@pointwise(
    aliases="divide true_divide",
    promote=TO_FLOAT,
    gradient=(lambda grad, other: grad / other, lambda grad, x, other: -grad * (x / other / other)),
)
def div(x: Value, other: Value) -> Value:
    """The quotient of each pair of elements."""
    return x / other


@pointwise(aliases="negative", accepts=NUMBERS, gradient=lambda grad: -grad)
def neg(x: Value) -> Value:
    """Each element with its sign changed."""
    return -x


for _name, _op in (("add", _add), ("sub", _sub), ("mul", mul), ("truediv", div)):
    operator(_name, _op)
    operator(f"i{_name}", _op, in_place=True)
operator("radd", _add)
operator("rsub", _subtracted_from)
operator("rmul", mul)
operator("neg", neg)
