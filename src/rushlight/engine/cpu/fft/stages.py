"""The steps of a float32 Fourier transform. Each is a function of its own, compiled once.

They work in place on a buffer of vectors, in which each lane belongs to another signal. So nothing
is shuffled, and every length is served alike. A complex number takes two neighbouring vectors.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from rushlight.core.element_types import ADDRESS, F32, I32, I64
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import define, finish, loop
from rushlight.engine.language.memory import Index, Pointer
from rushlight.engine.language.values import Operand, Value, constant, fma


class Stage(NamedTuple):
    """A step's code and what it is called with. `places` and `factors` are tables' addresses."""

    code: int
    turns: int
    span: int
    places: int
    factors: int


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times(self, real: Operand, imag: Operand) -> Complex:
        a, b = self
        return Complex(fma(a, real, -(b * imag)), fma(a, imag, b * real))

    def times_minus_i(self) -> Complex:
        return Complex(self.imag, -self.real)


def _arguments() -> tuple[Pointer, Value, Value, Pointer, Pointer]:
    buffer, turns, span, places, factors = define(None, ADDRESS, I64, I64, ADDRESS, ADDRESS)
    return Pointer(F32, buffer), turns, span, Pointer(I32, places), Pointer(F32, factors)


def _load(place: Pointer) -> Complex:
    lanes = target().lanes(F32)
    return Complex(place.load(lanes), (place + lanes).load(lanes))


def _store(place: Pointer, number: Complex) -> None:
    place.store(number.real)
    (place + number.real.lanes).store(number.imag)


def _factor(factors: Pointer, at: Index) -> tuple[Value, Value]:
    return factors[2 * at], factors[2 * at + 1]


def _of_prime_length(x: Sequence[Complex]) -> list[Complex]:
    """Opposite terms share their cosines and sines, which saves three products in four."""
    size, pairs = len(x), range(1, len(x) // 2 + 1)
    sums = {j: x[j].plus(x[-j]) for j in pairs}
    gaps = {j: x[j].minus(x[-j]).times_minus_i() for j in pairs}
    y = [x[0]] * size
    for k in pairs:
        y[0] = y[0].plus(sums[k])
        angle = math.tau * k / size
        even, odd = x[0], Complex(*(part * math.sin(angle) for part in gaps[1]))
        for j in pairs:
            even = _add_scaled(even, sums[j], math.cos(angle * j))
            odd = _add_scaled(odd, gaps[j], math.sin(angle * j)) if j > 1 else odd
        y[k], y[-k] = even.plus(odd), even.minus(odd)
    return y


def _add_scaled(total: Complex, term: Complex, scale: float) -> Complex:
    return Complex(fma(term.real, scale, total.real), fma(term.imag, scale, total.imag))


def _transformed(x: Sequence[Complex]) -> list[Complex]:
    """The transform of a few numbers, written out."""
    size = len(x)
    if size % 2:
        return _of_prime_length(x)
    evens, odds = _transformed(x[::2]), _transformed(x[1::2])
    for k in range(1, size // 2):
        root = cmath.exp(-1j * math.tau * k / size)
        odds[k] = odds[k].times_minus_i() if 4 * k == size else odds[k].times(root.real, root.imag)
    return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]


def butterflies(radix: int, is_last: bool) -> None:
    """Split each of `turns` transforms into `radix` of length `span`, by decimation in frequency."""
    buffer, turns, span, start, factors = _arguments()
    buffer += start[0]
    pitch = 2 * target().lanes(F32)
    step: Index = pitch if is_last else span * pitch
    for block in loop(turns):
        for at in [0] if is_last else loop(span):
            first = buffer + block * radix * step + at * pitch
            places = [first + step * k for k in range(radix)]
            own = factors + at * 2 * (radix - 1)
            for k, number in enumerate(_transformed([*map(_load, places)])):
                is_turned = k and not is_last
                _store(places[k], number.times(*_factor(own, k - 1)) if is_turned else number)
    finish()


def untangled(low: Complex, high: Complex, real: Value, imag: Value) -> tuple[Complex, Complex]:
    """Two opposite frequencies of a real signal, from those of its pairs read as complex numbers.

    They come out doubled. With conjugated factors it goes the other way.
    """
    even, odd = low.plus(high.conj()), low.minus(high.conj()).times(real, imag)
    return even.plus(odd), even.minus(odd).conj()


def untangle() -> None:
    """Each turn has three places: the low frequency, the high one, and where the high one goes."""
    buffer, turns, _, places, factors = _arguments()
    for turn in loop(turns):
        low, high, new_high = (buffer + places[3 * turn + at] for at in range(3))
        numbers = untangled(_load(low), _load(high), *_factor(factors, turn))
        _store(new_high, numbers[1])
        _store(low, numbers[0])
    finish()


def multiply() -> None:
    """Each turn has two places: a number, and where its product with a factor goes."""
    buffer, turns, _, places, factors = _arguments()
    for turn in loop(turns):
        source, result = (buffer + places[2 * turn + at] for at in range(2))
        _store(result, _load(source).times(*_factor(factors, turn)))
    finish()


def clear() -> None:
    """Each turn has the place of one vector."""
    buffer, turns, _, places, _ = _arguments()
    for turn in loop(turns):
        (buffer + places[turn]).store(constant(F32, 0, target().lanes(F32)))
    finish()
