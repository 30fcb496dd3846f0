"""Division, remainders, shifts and integer powers. No operand makes them trap."""

from __future__ import annotations

import math

from rushlight.core.element_types import F32, F64, I32, I64, UNSIGNED
from rushlight.engine.formulas.lanes import any_lane, fraction_bits, fused, patched, with_sign
from rushlight.engine.language.control import libm, repeat
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, intrinsic, select


def _unsigned(x: Value) -> Value:
    return x.to(UNSIGNED[x.type.bytes])


def truncated_quotient(x: Value, y: Value) -> Value:
    if x.type.kind == "f":
        return intrinsic("trunc", x / y)
    # Processors divide vectors of floats only. That is exact while the integers fit the fraction.
    real = F32 if x.type.bits <= 16 else F64
    negates = y == -1 if x.type.kind == "i" else y != y
    divisor = select((y == 0) | negates, 1, y)
    dividend = x.to(real)
    quotient = dividend / divisor.to(real)
    if x.type.bits < 64:
        quotient = quotient.to(I32 if x.type.highest <= I32.highest else I64).to(x.type)
    else:
        quotient = patched(quotient.to(x.type), abs(dividend) >= 2.0**52, lambda: x // divisor)
    return select(negates, -x, quotient)


def truncated_remainder(x: Value, y: Value) -> Value:
    """It has the sign of `x`, and is exact."""
    if x.type.kind != "f":
        return x - truncated_quotient(x, y) * y
    a, b = abs(x), abs(y)
    quotient = intrinsic("trunc", a / b)
    rest = fused(-quotient, b, a)
    rest = with_sign(select(rest < 0, rest + b, rest), x)
    inexact = (quotient >= 2.0 ** fraction_bits(x)) | (b == math.inf)
    return patched(rest, inexact, lambda: libm("fmod", x, y))


def _overshoots(rest: Value, y: Value) -> Value:
    return (rest != 0) & ((rest < 0) != (y < 0))


def floored_remainder(x: Value, y: Value) -> Value:
    """It has the sign of `y`."""
    rest = truncated_remainder(x, y)
    return select(_overshoots(rest, y), rest + y, rest)


def floored_quotient(x: Value, y: Value) -> Value:
    if x.type.kind != "f":
        quotient = truncated_quotient(x, y)
        return quotient - _overshoots(x - quotient * y, y).to(x.type)
    # Flooring x / y would be wrong where that quotient is rounded up to a whole number.
    rest = truncated_remainder(x, y)
    nearly = (x - rest) / y - _overshoots(rest, y).to(x.type)
    whole = intrinsic("floor", nearly)
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    plain = x / y
    return select(y == 0, plain, select(nearly == 0, with_sign(0, plain), whole))


def shifted_left(x: Value, count: Value) -> Value:
    return select(_unsigned(count) < x.type.bits, x << (count & (x.type.bits - 1)), 0)


def shifted_right(x: Value, count: Value) -> Value:
    last = x.type.bits - 1
    return select(_unsigned(count) <= last, x >> (count & last), (x >> last) >> 1)


def integer_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent gives the truncated fraction."""
    product, square = Variable(base.like(1)), Variable(base)
    bits = Variable(_unsigned(select(exponent < 0, exponent & 1, exponent)))
    with repeat() as leave_if:
        product.value = select((bits.value & 1) != 0, product.value * square.value, product.value)
        square.value = square.value * square.value
        bits.value = bits.value >> 1
        leave_if(~any_lane(bits.value != 0))
    return select((exponent < 0) & (abs(base) != 1), 0, product.value)


def common_divisor(x: Value, y: Value) -> Value:
    """Euclid's algorithm, until every lane has finished."""
    larger, smaller = Variable(_unsigned(abs(x))), Variable(_unsigned(abs(y)))
    with repeat() as leave_if:
        a, b = larger.value, smaller.value
        leave_if(~any_lane(b != 0))
        larger.value = select(b == 0, a, b)
        smaller.value = select(b == 0, b, truncated_remainder(a, b))
    return larger.value.to(x.type)
