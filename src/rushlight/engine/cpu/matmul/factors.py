"""What products are made of: real numbers, complex numbers, or pairs of bfloat16.

A vector of complex numbers is a vector of their parts, and so has twice their lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.core.element_types import BF16, BF16_PAIR, F32, F64, I64, Type
from rushlight.engine.language.builder import target
from rushlight.engine.language.memory import Index, Pointer, Variable, first_lanes
from rushlight.engine.language.values import (
    Value,
    constant,
    constants,
    fma,
    pack,
    pair_products,
    shuffle,
    totals,
    transpose,
)

COMPLEX = {F32: Type("c64", "c", 64), F64: Type("c128", "c", 128)}
_PART = {whole: part for part, whole in COMPLEX.items()}


class _Complexes(Pointer):
    """Offsets, strides, lanes and counts are of whole numbers."""

    __slots__ = ()

    @property
    def _parts(self) -> Pointer:
        return self.cast(_PART[self.type])

    def __add__(self, offset: Index) -> Pointer:
        return _Complexes(self.type, (self._parts + 2 * offset).address)

    def _places(self, lanes: int, count: Value, stride: Value) -> tuple[Value, Value]:
        numbers = constants(I64, [lane & -2 for lane in range(lanes)])
        return numbers * stride + constants(I64, [0, 1] * (lanes // 2)), first_lanes(count, lanes)

    def load(
        self, lanes: int = 1, count: Value | None = None, stride: Value | None = None
    ) -> Value:
        count = count if count is None else 2 * count
        if stride is None:
            return self._parts.load(2 * lanes, count)
        if count is None:
            return joined([self[stride * lane] for lane in range(lanes)])
        return self._parts.gather(*self._places(2 * lanes, count, stride))

    def store(self, value: Value, count: Value | None = None, stride: Value | None = None) -> None:
        count = count if count is None else 2 * count
        if stride is None:
            self._parts.store(value, count)
        elif count is None:
            for lane in range(value.lanes // 2):
                self[stride * lane] = shuffle(value, [2 * lane, 2 * lane + 1])
        else:
            offsets, mask = self._places(value.lanes, count, stride)
            self._parts.scatter(offsets, value, mask)


def pointer_to(type: Type, address: Value) -> Pointer:
    return (_Complexes if type in _PART else Pointer)(type, address)


def joined(numbers: Sequence[Value]) -> Value:
    """A vector of a power of two of them."""
    if numbers[0].lanes == 1:
        return pack(numbers)
    level = list(numbers)
    while len(level) > 1:
        both = zip(level[::2], level[1::2], strict=True)
        level = [shuffle(a, range(2 * a.lanes), b) for a, b in both]
    return level[0]


def _part(numbers: Value, which: int) -> Value:
    return shuffle(numbers, range(which, numbers.lanes, 2))


def _from_parts(real: Value, imag: Value) -> Value:
    lanes = real.lanes
    return shuffle(real, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], imag)


def turned(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square block."""
    lanes = rows[0].lanes
    if lanes == len(rows):
        return transpose(rows)
    block, step = list(rows), lanes // 2
    while step > 1:
        low = [lanes + lane - step if lane & step else lane for lane in range(lanes)]
        high = [lanes + lane if lane & step else lane + step for lane in range(lanes)]
        for top in range(len(rows)):
            if not 2 * top & step:
                a, b = block[top], block[top + step // 2]
                block[top], block[top + step // 2] = shuffle(a, low, b), shuffle(a, high, b)
        step //= 2
    return block


def across(type: Type, sums: Sequence[Value]) -> Value:
    """A vector with the total of each of several."""
    if type not in _PART:
        return totals(sums)
    return _from_parts(*(totals([_part(each, which) for each in sums]) for which in (0, 1)))


def rounded_sum(total: Value) -> Value:
    """A sum of `pair_products` as bfloat16. Like them, it may take subnormals for zero."""
    if not target().multiplies_pairs:
        return total.to(BF16)
    own = Type("bfloat", "h", 16, "bfloat")
    function = "@llvm.x86.avx512bf16.cvtneps2bf16.512"
    return total.derive(f"call <16 x bfloat> {function}({total})", own).bits_as(BF16)


def packed_type(type: Type) -> Type:
    """What a panel holds, in a kernel that is given bfloat16 only where pairs can be multiplied."""
    return BF16_PAIR if type is BF16 else type


def paired(low: Value, high: Value) -> Value:
    """Each lane's two floats as a pair of bfloat16, rounded as by `rounded_sum`."""
    lanes = low.lanes
    order = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    return shuffle(rounded_sum(low), order, rounded_sum(high)).bits_as(BF16_PAIR)


class Sum:
    """A vector of sums of products. Complex ones take two registers, one for each part of a scale."""

    def __init__(self, type: Type, lanes: int) -> None:
        self._type, parts = type, 1 + (type in _PART)
        own = F32 if type is BF16_PAIR else _PART.get(type, type).widened
        self._lanes = parts * lanes
        self._totals = [Variable(constant(own, 0, self._lanes)) for _ in range(parts)]

    def add(self, scale: Value, line: Value) -> None:
        """`scale` is one number, or a vector like `line`."""
        lanes, add = self._lanes, pair_products if self._type is BF16_PAIR else fma
        for which, total in enumerate(self._totals):
            if len(self._totals) == 1:
                factor = scale.widen().broadcast(lanes)
            elif scale.lanes == 2:
                factor = scale[which].broadcast(lanes)
            else:
                factor = shuffle(scale, [lane & -2 | which for lane in range(lanes)])
            total.value = add(factor, line.widen(), total.value)

    @property
    def value(self) -> Value:
        if len(self._totals) == 1:
            return self._totals[0].value
        by_real, by_imag = (total.value for total in self._totals)
        swapped = shuffle(by_imag, [lane ^ 1 for lane in range(self._lanes)])
        return fma(swapped, constants(swapped.type, [-1, 1] * (self._lanes // 2)), by_real)
