"""Building blocks of vectorised maths: polynomials, a float's bits, and detours for rare lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight.compiler.builder import current
from rushlight.compiler.control import when
from rushlight.compiler.memory import Variable
from rushlight.compiler.types import BOOL, F32, SIGNED
from rushlight.compiler.values import Operand, Value, fma, intrinsic, select, suffix


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    name = f"@llvm.vector.reduce.or.{suffix(BOOL, mask.lanes)}"
    return Value(BOOL, 1, current().assign(f"call i1 {name}({mask})"))


def patched(usual: Value, rare: Value, compute: Callable[[], Value]) -> Value:
    """`usual`, with `compute()` in the `rare` lanes. It runs only if there are any."""
    result = Variable(usual)
    with when(any_lane(rare)):
        result.value = select(rare, compute(), usual)
    return result.value


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def fused(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c` rounded once, even on a processor that has to emulate that."""
    return intrinsic("fma", a, b, c)


def with_sign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def bits_of(x: Value) -> Value:
    return x.bits_as(SIGNED[x.type.bytes])


def fraction_bits(x: Value) -> int:
    return 23 if x.type is F32 else 52
