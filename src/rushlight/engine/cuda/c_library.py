"""The C library's functions that formulas call for unusual operands. A GPU has no C library."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from rushlight.core.element_types import F64, I64, U64, Type
from rushlight.engine.formulas import exponentials, special
from rushlight.engine.formulas.lanes import patched, with_sign
from rushlight.engine.formulas.trigonometry import quadrant, turned
from rushlight.engine.language.control import repeat, when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, fma, intrinsic, larger, select

_LONG = Type("u256", "u", 256)
_WINDOWS = 17  # of 64 exponents each, from that of 1 to that of the largest float64
_PRECISION = 1500


@cache
def _turns_per_radian() -> int:
    """1 / 2π, with `_PRECISION` bits after the point, from Machin's formula."""
    one = 1 << 2 * _PRECISION

    def inverse_tangent(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(700))

    return (one << _PRECISION) // (32 * inverse_tangent(5) - 8 * inverse_tangent(239))


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and r with `x = n π/2 + r`, for a finite float64 of 1 or more (Payne and Hanek, 1983).

    x is an integer times a power of two. That power, in turns, is a fraction of which 256 bits matter.
    """
    bits = x.bits_as(U64)
    exponent = (bits >> 52) - 1023
    integer = ((bits & (1 << 52) - 1) | 1 << 52).to(_LONG)
    integer *= (1 << (exponent & 63)).to(_LONG)
    window = constant(_LONG, 0)
    for at in range(_WINDOWS):
        digits = _turns_per_radian() >> _PRECISION - (64 * at - 52 + _LONG.bits)
        window = select(exponent >> 6 == at, digits % (1 << _LONG.bits), window)
    turns = integer * window
    n = ((turns + (1 << 253)) >> 254).to(I64)
    high, low = (turns >> 190).to(I64), (turns >> 126).to(U64)  # of the signed rest
    return n, fma(low.to(F64), 2.0**-64, high.to(F64)) * (math.pi / 2 * 2.0**-64)


def _circular(pick: Callable[[Value, Value, Value], Value]) -> Callable[[Value], Value]:
    """`pick` takes what `quadrant` gives."""

    def far(x: Value) -> Value:
        n, rest = _reduced(abs(x).to(F64))
        more, sine, cosine = quadrant(select(x < 0, -rest, rest))
        result = pick(select(x < 0, -n, n) + more, sine, cosine).to(x.type)
        return select(abs(x) == math.inf, math.nan, result)

    return lambda x: patched(pick(*quadrant(x)), abs(x) > 2.0**17, lambda: far(x))


def _pow(x: Value, y: Value) -> Value:
    a = abs(x)
    limit = select((a > 1) == (y > 0), math.inf, x.like(0))
    odd = (intrinsic("trunc", y) == y) & (intrinsic("trunc", y * 0.5) != y * 0.5)
    limit = select(odd, with_sign(limit, x), limit)
    limit = select((x != x) | (y != y), math.nan, select((a == 1) & (y == y), 1, limit))
    finite = (a < math.inf) & (abs(y) < math.inf)
    return select((y == 0) | (x == 1), 1, select(finite, exponentials.finite_pow(x, y), limit))


def _hypot(x: Value, y: Value) -> Value:
    a, b = abs(x).to(F64), abs(y).to(F64)
    big = larger(a, b)
    scale = select(big > 1e100, 2.0**-600, select(big < 1e-100, 2.0**600, big.like(1)))
    length = intrinsic("sqrt", fma(a * scale, a * scale, (b * scale) * (b * scale))) / scale
    return select((a == math.inf) | (b == math.inf), math.inf, length).to(x.type)


def _fmod(x: Value, y: Value) -> Value:
    """Long division in binary, every step of which is exact."""
    a, b = abs(x), abs(y)
    defined, rest, step = (a < math.inf) & (b > 0), Variable(a), Variable(b)
    with when(defined & (a >= b)):
        with repeat() as leave_if:
            leave_if(step.value * 2 > a)
            step.value *= 2
        with repeat() as leave_if:
            rest.value = select(rest.value >= step.value, rest.value - step.value, rest.value)
            leave_if(step.value <= b)
            step.value *= 0.5
    return select(defined, with_sign(rest.value, x), math.nan)


LIBRARY: dict[str, Callable[..., Value]] = {
    "sin": _circular(turned),
    "cos": _circular(lambda n, sine, cosine: turned(n + 1, sine, cosine)),
    "tan": _circular(lambda n, sine, cosine: select((n & 1) == 0, sine / cosine, -cosine / sine)),
    "exp": exponentials.exp,
    "log": exponentials.log,
    "log1p": exponentials.log1p,
    "lgamma": special.lgamma,
    "pow": _pow,
    "hypot": _hypot,
    "fmod": _fmod,
}
