"""Complex numbers in kernels: an element travels as one word, and is computed as two floats."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from rushlight.core.element_types import BOOL, F32, F64, U64, U128, Type
from rushlight.engine.formulas.lanes import fenced
from rushlight.engine.formulas.trigonometry import hypot
from rushlight.engine.language.values import Value, fma, select, shuffle

_PARTS = {U64: F32, U128: F64}


class Pair:
    """A complex vector. The functions in `maths` take it to their namesakes in `complex_functions`."""

    def __init__(self, real: Value, imag: Value | None = None) -> None:
        self.real, self.imag = real, real.like(0) if imag is None else imag

    def like(self, other: Pair | Value | complex) -> Pair:
        """An operand as a Pair of this one's precision."""
        if isinstance(other, (Pair, Value)):
            return other if isinstance(other, Pair) else Pair(other)
        return Pair(self.real.like(other.real), self.real.like(other.imag))

    def to(self, parts: Type) -> Pair:
        return Pair(self.real.to(parts), self.imag.to(parts))

    def apart(self) -> Pair:
        """For tests of both parts, which would be compiled as one and a slow shuffle of its bits."""
        return Pair(fenced(self.real), fenced(self.imag))

    def __add__(self, other: Any) -> Pair:
        other = self.like(other)
        return Pair(self.real + other.real, self.imag + other.imag)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Pair:
        other = self.like(other)
        return Pair(self.real - other.real, self.imag - other.imag)

    def __rsub__(self, other: Any) -> Pair:
        return self.like(other) - self

    def __eq__(self, other: Any) -> Any:
        a, b = self.apart(), self.like(other).apart()
        return (a.real == b.real) & (a.imag == b.imag)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Pair:
        if isinstance(other, (int, float)):
            return Pair(self.real * other, self.imag * other)
        other = self.like(other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(a * c - b * d, a * d + b * c)  # unfused, so that z * conj(z) is real

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Pair:
        """Smith's method, which squares nothing and so does not overflow."""
        other = self.like(other)
        flat = abs(other.real) >= abs(other.imag)
        big, small = select(flat, other.real, other.imag), select(flat, other.imag, other.real)
        a, b = select(flat, self.real, self.imag), select(flat, self.imag, self.real)
        ratio = select(small == 0, small, small / big)
        divisor = select(big == 0, 0, fma(small, ratio, big))
        imag = fma(-a, ratio, b) / divisor
        return Pair(fma(b, ratio, a) / divisor, select(flat, imag, -imag))

    def __rtruediv__(self, other: Any) -> Pair:
        return self.like(other) / self

    def __abs__(self) -> Value:
        return hypot(self.real, self.imag)


def _unpacked(word: Value) -> Pair:
    floats = word.bits_as(_PARTS[word.type])
    return Pair(*(shuffle(floats, range(part, floats.lanes, 2)) for part in (0, 1)))


def _packed(value: Pair | Value, word: Type) -> Value:
    pair = value.to(_PARTS[word])
    pair = pair if isinstance(pair, Pair) else Pair(pair)
    lanes = pair.real.lanes
    order = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
    return shuffle(pair.real, order, pair.imag).bits_as(word)


class Reading(NamedTuple):
    """How a formula comes by an operand."""

    given: str  # "word", "parts" for a number that comes as two floats, or "real"
    type: Type  # what it is converted to, or each of its parts
    is_pair: bool = True

    def read(self, values: list[Value]) -> Pair | Value:
        """Takes its share off the front of the list."""
        first = values.pop(0)
        if self.given == "real":
            return Pair(first) if self.is_pair else first
        pair = _unpacked(first) if self.given == "word" else Pair(first, values.pop(0))
        if self.is_pair:
            return pair.to(self.type)
        return pair != 0 if self.type is BOOL else pair.real.to(self.type).widen()


@cache
def on_words(
    formula: Callable[..., Any], takes: tuple[Reading, ...], gives: tuple[Type | None, ...]
) -> Any:
    """The formula as one of real values alone. `gives` has the word of each complex result."""

    def wrapped(*operands: Value) -> Any:
        values = [*operands]
        found = formula(*[each.read(values) for each in takes])
        pairs = zip(found if isinstance(found, tuple) else (found,), gives, strict=True)
        results = [_packed(result, word) if word else result for result, word in pairs]
        return results[0] if len(results) == 1 else tuple(results)

    return wrapped
