"""Building blocks of vectorised maths: polynomials, a float's bits, and detours for rare lanes."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence

from rushlight.core.element_types import BF16, BOOL, F32, SIGNED, Type
from rushlight.engine.language.builder import current, target
from rushlight.engine.language.control import when
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import (
    Operand,
    Value,
    fma,
    halves,
    intrinsic,
    select,
    shuffle,
    suffix,
)

_NATIVE_BF16 = Type("bfloat", "h", 16, "bfloat")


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


def fenced(x: Value) -> Value:
    """The same vector of floats, which the optimiser won't merge with what is done to it next."""
    return intrinsic("arithmetic.fence", x) if x.lanes > 1 else x


def narrowed(x: Value, type: Type) -> Value:
    """`x.to(type)`, by the processor's own rounding to bfloat16 where it has that."""
    if not (type is BF16 and x.type is F32 and x.lanes in (16, 32) and target().multiplies_pairs):
        return x.to(type)
    parts = [x] if x.lanes == 16 else [*reversed(halves(x))]
    name = f"@llvm.x86.avx512bf16.{'cvtneps2bf16' if x.lanes == 16 else 'cvtne2ps2bf16'}.512"
    call = f"call <{x.lanes} x bfloat> {name}({', '.join(map(str, parts))})"
    rounded = Variable(x.derive(call, _NATIVE_BF16).bits_as(BF16))
    test = "call <16 x i1> @llvm.x86.avx512.fpclass.ps.512({}, i32 32)"
    subnormal = [each.derive(test.format(each), BOOL) for each in parts]
    with when(any_lane(subnormal[0] | subnormal[-1])):  # the instruction takes these for zero
        rounded.value = x.to(BF16)
    return rounded.value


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


def bias(x: Value) -> int:
    return 127 if x.type is F32 else 1023


def fitted(x: Value, by_bits: Mapping[int, Sequence[float]]) -> Value:
    """One of the polynomials in `coefficients`."""
    return polynomial(x, by_bits[x.type.bits])


def rounder(x: Value) -> float:
    """Adding this rounds a small float to a whole number, which the sum's low bits then hold."""
    return 1.5 * (1 << fraction_bits(x))


def exact_sum(big: Operand, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. `big` is zero or the larger in magnitude."""
    total = big + small
    return total, (big - total) + small


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product and its error."""
    product = a * b
    return product, fused(a, b, -product)


def pieces(x: Value, digits: str, count: int = 2) -> list[float]:
    """Floats of `x`'s precision, each far smaller than the last, that add up to a decimal."""
    whole, fraction = digits.split(".")
    top, bottom, found = int(whole + fraction), 10 ** len(fraction), []
    for _ in range(count):
        found.append(array("f" if x.type is F32 else "d", [top / bottom])[0])
        numerator, denominator = found[-1].as_integer_ratio()
        top, bottom = top * denominator - numerator * bottom, bottom * denominator
    return found


def scaled(x: Value, exponent: Value) -> Value:
    """`x * 2 ** exponent`, for a whole exponent of up to twice the normal range."""
    if target().has_masks and x.lanes * x.type.bytes > 64:
        low, high = map(scaled, halves(x), halves(exponent))
        return shuffle(low, range(x.lanes), high)
    if target().has_masks and x.lanes * x.type.bytes == 64:
        name = f"@llvm.x86.avx512.mask.scalef.{'ps' if x.type is F32 else 'pd'}.512"
        return x.derive(f"call {x.ir} {name}({x}, {exponent}, {x}, i{x.lanes} -1, i32 4)")
    half = fma(exponent, 0.5, rounder(x)) - rounder(x)
    return x * power_of_two(half) * power_of_two(exponent - half)


def power_of_two(exponent: Value, more: int = 0) -> Value:
    """Of `exponent + more`, which is whole and within the normal range."""
    biased = bits_of(exponent + (rounder(exponent) + bias(exponent) + more))
    return (biased << fraction_bits(exponent)).bits_as(exponent.type)
