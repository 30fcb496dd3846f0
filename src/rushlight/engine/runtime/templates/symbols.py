"""Numbers that remember how they were computed, and what was assumed of them.

A Symbol has a value, so a planner runs on it as usual. Each comparison narrows the range of some
Unknown to the values that give the same answer. Whatever else looks at the value, such as `range`,
`int` or a hash, *pins* it: the range becomes that one value.
"""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.spec import Spec, interned

INPUT, ADD, MULTIPLY, DIVIDE, FLOOR_DIVIDE, BIT_LENGTH, POWER_OF_TWO = range(7)
LARGEST = 1 << 48  # templates compute in float64, which must hold every integer exactly
_LARGEST_REAL = 1e300  # infinities and NaNs are out of every range

Term = tuple["Unknown | None", int, Any]  # scale * unknown + shift


class Unknown:
    """A size that varies, or one operation on two terms."""

    __slots__ = ("high", "is_checked", "left", "low", "number", "op", "right", "trace", "value")

    def __init__(self, trace: Trace, op: int, left: Term, right: Term, value: Any) -> None:
        self.trace, self.op, self.left, self.right, self.value = trace, op, left, right, value
        self.number = len(trace.unknowns)
        self.high: Any = LARGEST if type(value) is int else _LARGEST_REAL
        self.low: Any = -self.high
        self.is_checked = True  # whether the range says more than follows from the terms' ranges
        if not self.low <= value <= self.high:
            raise OverflowError("a size is too large for a template")

    def narrow(self, low: Any, high: Any) -> None:
        if low > self.low:
            self.low, self.is_checked = low, True
        if high < self.high:
            self.high, self.is_checked = high, True


class Trace:
    """One run of a planner on symbols."""

    def __init__(self) -> None:
        self.unknowns: dict[Any, Unknown] = {}  # by what they compute, earliest first
        self.specs: dict[Any, list[Spec]] = {}  # by all but their sizes and strides
        self.tables: dict[int, tuple[Any, dict[int, Symbol]]] = {}  # by id: with its symbols

    def input(self, position: int, value: int) -> Symbol:
        """The key's number at that position. Its sign stays, and it is never 0 or 1."""
        unknown = Unknown(self, INPUT, (None, 0, position), (None, 0, 0), value)
        unknown.narrow(*((2, LARGEST) if value > 0 else (-LARGEST, -2)))
        self.unknowns[position] = unknown
        return Symbol(unknown, 1, 0, value)

    def computed(self, op: int, left: Term, right: Term, value: Any) -> Unknown:
        key = op, left, right, type(value)
        if (unknown := self.unknowns.get(key)) is None:
            unknown = self.unknowns[key] = Unknown(self, op, left, right, value)
            if type(value) is int and (implied := _implied(op, _range(left), _range(right))):
                unknown.narrow(*implied)
                unknown.is_checked = (unknown.low, unknown.high) != implied
        return unknown

    def table(self, cls: Any, words: Sequence[Any]) -> Any:
        """A table of the words' values."""
        made = cls(array("q", map(_value, words)))
        self.tables[id(made)] = made, {at: x for at, x in enumerate(words) if type(x) is Symbol}
        return made

    def integers(self, sizes: Any) -> tuple[Any, ...]:
        return tuple(
            [plain(x) if type(x) is Symbol and not x.is_real else operator.index(x) for x in sizes]
        )

    def spec(self, dtype: Any, shape: Any, strides: Any, device: Any, layout: Any) -> Spec:
        """Interns a spec by comparing it with the others, so that `is` has its checks too."""
        shape, strides = self.integers(shape), self.integers(strides)
        alike = self.specs.setdefault((dtype, device, layout, len(shape)), [])
        for known in alike:
            if known.shape == shape and known.strides == strides:
                return known
        key = dtype, shape, strides, device, layout
        alike.append(Spec.measured(*key) if Symbol in map(type, shape + strides) else interned(key))
        return alike[-1]


def _range(term: Term) -> tuple[Any, Any]:
    unknown, scale, shift = term
    if unknown is None:
        return shift, shift
    ends = scale * unknown.low + shift, scale * unknown.high + shift
    return ends if scale > 0 else ends[::-1]


def _implied(op: int, left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[int, int] | None:
    """The range of an integer result, if it follows from those of its terms."""
    if op == ADD:
        return left[0] + right[0], left[1] + right[1]
    if op == BIT_LENGTH:
        return left[0].bit_length(), left[1].bit_length()
    if op == POWER_OF_TWO:
        return 1 << left[0], 1 << left[1]
    if op == FLOOR_DIVIDE and (right[0] <= 0 <= right[1] or type(left[0]) is float):
        return None
    combine = operator.mul if op == MULTIPLY else operator.floordiv
    corners = [combine(a, b) for a in left for b in right]
    return min(corners), max(corners)


def _scaled(unknown: Unknown, scale: int, shift: int) -> Any:
    value = scale * unknown.value + shift
    return Symbol(unknown, scale, shift, value) if scale and unknown.low != unknown.high else value


def plain(number: Any) -> Any:
    """The number itself, if it has been pinned."""
    if type(number) is Symbol and number.unknown.low == number.unknown.high:
        return number.value
    return number


def term_of(number: Any) -> Term:
    if type(number) is Symbol:
        return number.unknown, number.scale, number.shift
    return None, 0, number


def _value(number: Any) -> Any:
    return number.value if type(number) is Symbol else number


def _computed(op: int, a: Any, b: Any, value: Any) -> Any:
    trace = (a if type(a) is Symbol else b).unknown.trace
    unknown = trace.computed(op, term_of(a), term_of(b), value)
    return Symbol(unknown, 1, 0, value) if unknown.low != unknown.high else value


def _is_real(a: Any, b: Any) -> bool:
    return type(_value(a)) is float or type(_value(b)) is float


def _add(a: Any, b: Any) -> Any:
    if type(b) is int and type(a.value) is int:
        return Symbol(a.unknown, a.scale, a.shift + b, a.value + b)
    if _is_real(a, b):
        return _computed(ADD, a, b, _value(a) + _value(b))
    if type(a) is not Symbol or (type(b) is Symbol and b.unknown.number < a.unknown.number):
        a, b = b, a
    if type(b) is not Symbol:
        return _add(a, b)
    if a.unknown is b.unknown:
        return _scaled(a.unknown, a.scale + b.scale, a.shift + b.shift)
    # One Unknown serves all multiples of a sum, so what is learned of `a - b` holds for `b - a`.
    common = math.gcd(a.scale, b.scale) * (1 if a.scale > 0 else -1)
    left, right = (a.unknown, a.scale // common, 0), (b.unknown, b.scale // common, 0)
    value = left[1] * a.unknown.value + right[1] * b.unknown.value
    return _scaled(a.unknown.trace.computed(ADD, left, right, value), common, a.shift + b.shift)


def _multiply(a: Any, b: Any) -> Any:
    if type(b) is int and type(a.value) is int:
        return _scaled(a.unknown, a.scale * b, a.shift * b)
    if _is_real(a, b):
        return _computed(MULTIPLY, a, b, _value(a) * _value(b))
    if type(a) is not Symbol or (type(b) is Symbol and b.unknown.number < a.unknown.number):
        a, b = b, a
    if type(b) is not Symbol:
        return _multiply(a, b)
    of_a, of_b = math.gcd(a.scale, a.shift), math.gcd(b.scale, b.shift)
    left = a.unknown, a.scale // of_a, a.shift // of_a
    right = b.unknown, b.scale // of_b, b.shift // of_b
    value = a.value * b.value // (of_a * of_b)
    return _scaled(a.unknown.trace.computed(MULTIPLY, left, right, value), of_a * of_b, 0)


def _subtract(a: Any, b: Any) -> Any:
    return _add(a, -b)


def _divide(a: Any, b: Any) -> Any:
    return _computed(DIVIDE, a, b, _value(a) / _value(b))


def _floor_divide(a: Any, b: Any) -> Any:
    if _is_real(a, b):  # Python does not round the quotient first; `math.floor(a / b)` is followed
        return pinned(a) // pinned(b)
    value = _value(a) // _value(b)
    if type(b) is not Symbol and a.scale % b == 0:
        return _scaled(a.unknown, a.scale // b, a.shift // b)
    return _computed(FLOOR_DIVIDE, a, b, value)


def _remainder(a: Any, b: Any) -> Any:
    return a - a // b * b if not _is_real(a, b) else pinned(a) % pinned(b)


def _power_of_two(exponent: Any) -> Any:
    if type(exponent) is Symbol and 0 <= exponent < LARGEST.bit_length():
        return _computed(POWER_OF_TWO, exponent, 0, 1 << exponent.value)
    return 1 << pinned(exponent)


def _masked(a: Any, b: Any) -> Any:
    """`&` is followed where it takes or clears the lowest bits."""
    number, mask = (a, pinned(b)) if type(a) is Symbol else (b, a)
    if mask >= 0 and mask & (mask + 1) == 0:
        return number % (mask + 1)
    return number // -mask * -mask if mask < 0 and -mask & ~mask == 0 else pinned(number) & mask


def _is_negative(difference: Any) -> bool:
    if type(difference) is not Symbol:
        return bool(difference < 0)
    unknown, scale, shift = difference.unknown, difference.scale, difference.shift
    if difference.is_real:
        last, first = -math.ulp(0), 0.0
    else:  # the neighbours between which the sign changes
        last = (-shift - 1) // scale if scale > 0 else shift // -scale
        first = last + 1
    unknown.narrow(*((unknown.low, last) if unknown.value <= last else (first, unknown.high)))
    return bool(difference.value < 0)


def _is_zero(difference: Any) -> bool:
    if type(difference) is not Symbol:
        return bool(difference == 0)
    if difference.is_real:
        return not (difference < 0 or difference > 0)
    unknown = difference.unknown
    root, rest = divmod(-difference.shift, difference.scale)
    if rest or not unknown.low <= root <= unknown.high:
        return False
    if unknown.value == root:
        unknown.narrow(root, root)
    elif root in (unknown.low, unknown.high):
        unknown.narrow(unknown.low + (root == unknown.low), unknown.high - (root == unknown.high))
    else:  # a hole in the range: the distance from it has a square of at least 1
        distance, square = (unknown, 1, -root), float(unknown.value - root) ** 2
        unknown.trace.computed(MULTIPLY, distance, distance, square).narrow(1.0, _LARGEST_REAL)
    return bool(unknown.value == root)


def pinned(number: Any) -> Any:
    if type(number) is not Symbol:
        return number
    number.unknown.narrow(number.unknown.value, number.unknown.value)
    return number.value


def _operator(usual: Any, symbolic: Any, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if (cls := type(b)) is Symbol:
            b = plain(b)
        elif cls is bool:
            b = int(b)
        elif cls is not int and cls is not float:
            return NotImplemented
        function = symbolic
        if a.unknown.low == a.unknown.high:
            a, function = a.value, symbolic if type(b) is Symbol else usual
        return function(b, a) if swapped else function(a, b)

    return apply


def _operators(usual: Any, symbolic: Any = None) -> tuple[Any, Any]:
    """An operator and its reflection. Without a symbolic form, it pins its operands."""
    symbolic = symbolic or (lambda a, b: usual(pinned(a), pinned(b)))
    return _operator(usual, symbolic), _operator(usual, symbolic, swapped=True)


def _pinning(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments: function(pinned(self), *arguments)


class Symbol:
    """`scale * unknown + shift`. It is no subclass of int, or C code would read it unseen."""

    __slots__ = ("scale", "shift", "unknown", "value")

    def __init__(self, unknown: Unknown, scale: int, shift: int, value: Any) -> None:
        self.unknown, self.scale, self.shift, self.value = unknown, scale, shift, value

    __add__, __radd__ = _operators(operator.add, _add)
    __sub__, __rsub__ = _operators(operator.sub, _subtract)
    __mul__, __rmul__ = _operators(operator.mul, _multiply)
    __truediv__, __rtruediv__ = _operators(operator.truediv, _divide)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv, _floor_divide)
    __mod__, __rmod__ = _operators(operator.mod, _remainder)
    __divmod__, __rdivmod__ = _operators(divmod, lambda a, b: (a // b, a % b))
    __lshift__, __rlshift__ = _operators(operator.lshift, lambda a, b: a * _power_of_two(b))
    __rshift__, __rrshift__ = _operators(operator.rshift, lambda a, b: a // _power_of_two(b))
    __and__, __rand__ = _operators(operator.and_, _masked)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __pow__, __rpow__ = _operators(operator.pow)
    __lt__, __gt__ = _operators(operator.lt, lambda a, b: _is_negative(_subtract(a, b)))
    __ge__, __le__ = _operators(operator.ge, lambda a, b: not _is_negative(_subtract(a, b)))
    __eq__ = _operator(operator.eq, lambda a, b: _is_zero(_subtract(a, b)))
    __index__, __int__, __float__ = map(_pinning, (operator.index, int, float))
    __hash__, __format__, __round__ = map(_pinning, (hash, format, round))
    __class__: Any = property(lambda self: type(self.value))  # for `isinstance`

    @property
    def is_real(self) -> bool:
        return type(self.value) is float

    def __repr__(self) -> str:
        """A message that is never raised pins nothing. One in a plan will differ from its twin."""
        return "?" if plain(self) is self else repr(self.value)

    def __bool__(self) -> bool:
        return not _is_zero(plain(self))

    def __neg__(self) -> Any:
        return self * -1 if self.is_real else _scaled(self.unknown, -self.scale, -self.shift)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> Any:
        return _computed(FLOOR_DIVIDE, self, 1, math.floor(self.value)) if self.is_real else self

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def bit_length(self) -> Any:
        size = plain(abs(self))
        length = _value(size).bit_length()
        return _computed(BIT_LENGTH, size, 0, length) if type(size) is Symbol else length
