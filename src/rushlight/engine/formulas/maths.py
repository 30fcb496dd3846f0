"""The functions that formulas are written in.

Each works on three kinds of operand: kernel Values, for which its body is traced; Pairs, which are
their complex counterparts; and tensors, when a gradient is itself differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.engine.formulas import (
    complex_functions,
    exponentials,
    integers,
    special,
    trigonometry,
)
from rushlight.engine.formulas.complex_numbers import Pair
from rushlight.engine.formulas.lanes import fenced
from rushlight.engine.language.values import (
    Operand,
    Value,
    fma,
    intrinsic,
    larger,
    select,
    smaller,
    unify,
)


def shared(traced: Callable[..., Value], name: str = "") -> Callable[..., Value]:
    """Extend a function of Values to Pairs and tensors, through their functions of its name."""
    name = name or traced.__name__

    def function(*operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Pair):
                return getattr(complex_functions, name)(*operands)
            if hasattr(operand, "_evaluate"):
                return operand._evaluate(name, *operands)
        return traced(*operands)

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
    return select(x != x, x, larger(x, y))


@shared
def minimum(a: Operand, b: Operand) -> Value:
    """The smaller operand, or NaN if either is."""
    x, y = unify(a, b)
    return select(x != x, x, smaller(x, y))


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


def _whole(rounding: str, x: Value) -> Value:
    # Without the fence, float16 values would be rounded as such, one lane at a time.
    return intrinsic(rounding, fenced(x)) if x.type.kind == "f" else x


@shared
def floor(x: Value) -> Value:
    return _whole("floor", x)


@shared
def ceil(x: Value) -> Value:
    return _whole("ceil", x)


@shared
def trunc(x: Value) -> Value:
    return _whole("trunc", x)


@shared
def round(x: Value) -> Value:
    """Halves go to the even neighbour."""
    return _whole("rint", x)


@shared
def imag(x: Value) -> Value:
    return x.like(0)


@shared
def angle(x: Value) -> Value:
    return select(x != x, x, select(x < 0, math.pi, x.like(0)))


def is_complex(x: Any) -> bool:
    """Whether a Value, a Pair or a tensor is."""
    return isinstance(x, Pair) or (not isinstance(x, Value) and x.is_complex())


def polygamma(n: int, x: Any) -> Any:
    return special.polygamma(n, x) if isinstance(x, Value) else x.polygamma(n)


sgn = shared(sign, "sgn")
floor_divide = shared(integers.floored_quotient, "floor_divide")
multiply_add = shared(fma, "multiply_add")

exp = shared(exponentials.exp)
exp2 = shared(exponentials.exp2)
expm1 = shared(exponentials.expm1)
log = shared(exponentials.log)
log2 = shared(exponentials.log2)
log10 = shared(exponentials.log10)
log1p = shared(exponentials.log1p)
pow = shared(exponentials.pow)
sigmoid = shared(exponentials.sigmoid)
sinh = shared(exponentials.sinh)
cosh = shared(exponentials.cosh)
tanh = shared(exponentials.tanh)
asinh = shared(exponentials.asinh)
acosh = shared(exponentials.acosh)
atanh = shared(exponentials.atanh)
sin = shared(trigonometry.sin)
cos = shared(trigonometry.cos)
tan = shared(trigonometry.tan)
asin = shared(trigonometry.asin)
acos = shared(trigonometry.acos)
atan = shared(trigonometry.atan)
atan2 = shared(trigonometry.atan2)
hypot = shared(trigonometry.hypot)
erf = shared(special.erf)
erfc = shared(special.erfc)
erfinv = shared(special.erfinv)
lgamma = shared(special.lgamma)
digamma = shared(special.digamma)
