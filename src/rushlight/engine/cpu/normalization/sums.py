"""The sums behind a norm's statistics.

One pass gives a mean and a variance: it sums, in double precision, the distances from the first
element and their squares, so a large mean cancels nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.core.element_types import F64, Type
from rushlight.engine.language.memory import Pointer, Variable, first_lanes
from rushlight.engine.language.values import Value, constant, fma, fold, select

Steps = Iterator[tuple[Value, Value | None]]


class Sums:
    """Running sums of `a` and of `a * b`."""

    def __init__(self, type: Type, lanes: int) -> None:
        self.type, self.lanes = type, lanes
        self.plain, self.products = (Variable(constant(type, 0, lanes)) for _ in range(2))

    def add(self, a: Value, b: Value, count: Value | None = None) -> None:
        if count is not None:
            a, b = (select(first_lanes(count, self.lanes), each, 0) for each in (a, b))
        self.plain.value += a.to(self.type)
        self.products.value = fma(a.to(self.type), b.to(self.type), self.products.value)

    def totals(self) -> list[Value]:
        both = self.plain.value, self.products.value
        return [fold(each, lambda a, b: a + b).to(F64) for each in both]


def deviations(x: Pointer, steps: Steps, origin: Value, lanes: int) -> list[Value]:
    sums = Sums(F64, lanes)
    for at, count in steps:
        distance = (x + at).load(lanes, count).widen() - origin
        sums.add(distance, distance, count)
    return sums.totals()
