"""Complex numbers in kernels: an element travels as one word, and is computed as two floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from rushlight.compiler.types import F32, F64, U64, U128, Type
from rushlight.compiler.values import Value, fma, select, shuffle

_PARTS = {U64: F32, U128: F64}
_Formula = TypeVar("_Formula")
PAIRED: set[Any] = set()


def paired(formula: _Formula) -> _Formula:
    """Mark a formula that needs no more of a complex operand than `Pair` has."""
    PAIRED.add(formula)
    return formula


class Pair:
    """Its methods are also what the functions of their names in `maths` call."""

    def __init__(self, real: Value, imag: Value | None = None) -> None:
        self.real, self.imag = real, real.like(0) if imag is None else imag

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.real - other.real, self.imag - other.imag)

    def __eq__(self, other: Any) -> Any:
        # Two comparisons would be compiled as one and a slow shuffle of its bits.
        return select(self.real == other.real, self.imag, math.nan) == other.imag

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __mul__(self, other: Pair) -> Pair:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(a * c - b * d, a * d + b * c)  # unfused, so that z * conj(z) is real

    def __truediv__(self, other: Pair) -> Pair:
        """Smith's method, which squares nothing and so does not overflow."""
        flat = abs(other.real) >= abs(other.imag)
        big, small = select(flat, other.real, other.imag), select(flat, other.imag, other.real)
        a, b = select(flat, self.real, self.imag), select(flat, self.imag, self.real)
        ratio = select(small == 0, small, small / big)
        divisor = select(big == 0, 0, fma(small, ratio, big))
        imag = fma(-a, ratio, b) / divisor
        return Pair(fma(b, ratio, a) / divisor, select(flat, imag, -imag))

    def __abs__(self) -> Value:
        from rushlight.kernels.trigonometry import hypot

        return hypot(self.real, self.imag)

    def angle(self) -> Value:
        from rushlight.kernels.trigonometry import atan2

        return atan2(self.imag, self.real)

    def exp(self) -> Pair:
        from rushlight.kernels.exponentials import exp
        from rushlight.kernels.trigonometry import cos, sin

        size, turn = exp(self.real), self.imag
        imag = select(turn == 0, turn, size * sin(turn))
        return Pair(select(size == 0, 0, size * cos(turn)), select(size == 0, 0, imag))

    def conj(self) -> Pair:
        return Pair(self.real, -self.imag)

    def multiply_add(self, factor: Pair, term: Pair) -> Pair:
        return self * factor + term

    def _evaluate(self, name: str, *operands: Pair) -> Any:
        return getattr(Pair, name)(*operands)


def _unpacked(value: Value, real: Type) -> Pair:
    if value.type not in _PARTS:
        return Pair(value)
    floats = value.bits_as(_PARTS[value.type]).to(real)
    return Pair(*(shuffle(floats, range(part, floats.lanes, 2)) for part in (0, 1)))


def _packed(pair: Pair, word: Type) -> Value:
    lanes = pair.real.lanes
    order = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
    return shuffle(pair.real, order, pair.imag).to(_PARTS[word]).bits_as(word)


@cache
def on_words(formula: Callable[..., Any], parts: Type | None, gives: Type | None) -> Any:
    """The formula as one of words for complex operands, and of floats for real ones.

    parts: the precision of the pairs that it takes, if it does. gives: a complex result's word.
    """

    def wrapped(*operands: Value) -> Any:
        result = formula(*(_unpacked(each, parts) if parts else each for each in operands))
        result = result[0] if isinstance(result, tuple) else result
        if gives:
            return _packed(result if isinstance(result, Pair) else Pair(result), gives)
        return result

    return wrapped
