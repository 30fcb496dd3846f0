"""The functions that formulas are written in.

Each works on three kinds of operand: kernel Values, for which its body is traced; NumPy arrays,
which stand in for complex tensors; and tensors, when a gradient is itself differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.compiler.control import libm
from rushlight.compiler.values import Operand, Value, fma, intrinsic, select, unify
from rushlight.kernels import integers
from rushlight.lazy import np


def shared(
    traced: Callable[..., Value], name: str = "", arrays: Any = None
) -> Callable[..., Value]:
    """Extend a function of Values to tensors and arrays, through their functions of its name.

    arrays: what stands in where NumPy has no such function.
    """
    name = name or traced.__name__

    def function(*operands: Any) -> Any:
        if any(isinstance(operand, Value) for operand in operands):
            return traced(*operands)
        for operand in operands:
            if hasattr(operand, "_evaluate"):
                return operand._evaluate(name, *operands)
        return (arrays or getattr(np, name))(*operands)

    return function


@shared
def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """At least one of the two choices must be more than a Python number."""
    return select(condition, chosen, otherwise)


@shared
def zeros_like(x: Value) -> Value:
    return x.like(0)


@shared
def ones_like(x: Value) -> Value:
    return x.like(1)


@shared
def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


@shared
def maximum(a: Operand, b: Operand) -> Value:
    """The larger operand, or NaN if either is."""
    x, y = unify(a, b)
    return select((x > y) | (x != x), x, y)


@shared
def minimum(a: Operand, b: Operand) -> Value:
    """The smaller operand, or NaN if either is."""
    x, y = unify(a, b)
    return select((x < y) | (x != x), x, y)


@shared
def exp(x: Value) -> Value:
    return libm("exp", x)


@shared
def log(x: Value) -> Value:
    return libm("log", x)


@shared
def tanh(x: Value) -> Value:
    return libm("tanh", x)


@shared
def erf(x: Value) -> Value:
    return libm("erf", x)


@shared
def log1p(x: Value) -> Value:
    return libm("log1p", x)


@shared
def expm1(x: Value) -> Value:
    return libm("expm1", x)


@shared
def sin(x: Value) -> Value:
    return libm("sin", x)


@shared
def cos(x: Value) -> Value:
    return libm("cos", x)


@shared
def pow(x: Value, y: Value) -> Value:
    return libm("pow", x, y)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@shared
def sign(x: Value) -> Value:
    """0 for NaN."""
    if x.type.kind in "bu":
        return (x != 0).to(x.type)
    return select(x > 0, 1, select(x < 0, -1, x.like(0)))


@shared
def conj(x: Value) -> Value:
    return x


@shared
def real(x: Value) -> Value:
    return x


@shared
def isnan(x: Value) -> Value:
    return x != x


@shared
def isinf(x: Value) -> Value:
    return abs(x) == math.inf if x.type.kind == "f" else x != x


@shared
def isfinite(x: Value) -> Value:
    return abs(x) < math.inf if x.type.kind == "f" else x == x


@shared
def floor(x: Value) -> Value:
    return intrinsic("floor", x) if x.type.kind == "f" else x


@shared
def ceil(x: Value) -> Value:
    return intrinsic("ceil", x) if x.type.kind == "f" else x


@shared
def trunc(x: Value) -> Value:
    return intrinsic("trunc", x) if x.type.kind == "f" else x


@shared
def round(x: Value) -> Value:
    """Halves go to the even neighbour."""
    return intrinsic("rint", x) if x.type.kind == "f" else x


sgn = shared(sign, "sgn", lambda x: np.where(x == 0, 0, x / abs(x)))
floor_divide = shared(integers.floored_quotient, "floor_divide")
multiply_add = shared(fma, "multiply_add", lambda a, b, c: a * b + c)


@shared
def imag(x: Value) -> Value:
    return x.like(0)


def from_parts(real: Any, imaginary: Any) -> Any:
    """A complex array. Multiplying by 1j would turn an infinite part into NaN."""
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result
