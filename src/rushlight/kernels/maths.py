"""The functions that formulas are written in.

Each works on three kinds of operand: kernel Values, for which its body is traced; NumPy arrays,
which stand in for complex tensors; and tensors, when a gradient is itself differentiated.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from rushlight.compiler.control import libm
from rushlight.compiler.values import Operand, Value, intrinsic, select, unify
from rushlight.lazy import np


def shared(traced: Callable[..., Value], numpy_name: str = "") -> Callable[..., Value]:
    """Extend a function of Values to arrays and tensors, through their functions of its name."""
    name = traced.__name__

    @wraps(traced)
    def function(*operands: Any) -> Any:
        if any(isinstance(operand, Value) for operand in operands):
            return traced(*operands)
        for operand in operands:
            if hasattr(operand, "_evaluate"):
                return operand._evaluate(name, *operands)
        return getattr(np, numpy_name or name)(*operands)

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
