"""Reductions, described apart from any device's loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.core.element_types import BOOL, F64, I64, Type
from rushlight.engine.language.values import Value, larger, select, smaller


def unchanged(*values: Value) -> tuple[Value, ...]:
    return values


def state_itself(count: Value, *state: Value) -> tuple[Value, ...]:
    return state


class Reduction(NamedTuple):
    """A state of one or more values, folded over the elements in any grouping.

    start: from the first term's type to the state's types and neutral values.
    combine: from two states, as one list of arguments, to one.
    term: from the operands' elements to a state.
    finish: from the number of elements and the state to the results.
    indexed: whether each term is followed by its row-major position among the reduced elements.

    Kernels are cached by these functions' identity, so define them at the top of a module.
    """

    start: Callable[[Type], tuple[tuple[Type, float], ...]]
    combine: Callable[..., Any]
    term: Callable[..., Any] = unchanged
    finish: Callable[..., Any] = state_itself
    indexed: bool = False


def accumulator(type: Type) -> Type:
    """Floats add up in double precision, so a long sum does not drift."""
    return F64 if type.kind in "fh" else I64


def _greater(a: Value, b: Value) -> Value:
    return (a > b) | (a != a)


def _less(a: Value, b: Value) -> Value:
    return (a < b) | (a != a)


def _or_nan(better: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def combine(a: Value, b: Value) -> Value:
        # With `b` in place of the constant, the compiler merges both choices into a slower one.
        return select(b != b, math.nan, better(b, a)) if b.type.kind == "f" else better(b, a)

    return combine


def _first_best(beats: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def combine(a: Value, i: Value, b: Value, j: Value) -> tuple[Value, Value]:
        a_wins, b_wins = beats(a, b), beats(b, a)
        take_b = select(a_wins == b_wins, j < i, b_wins)
        return select(take_b, b, a), select(take_b, j, i)

    return combine


SUM = Reduction(lambda type: ((accumulator(type), 0),), lambda a, b: a + b)
MEAN = SUM._replace(finish=lambda count, total: total / count.to(F64))
PRODUCT = Reduction(lambda type: ((accumulator(type), 1),), lambda a, b: a * b)
ALL = Reduction(lambda type: ((BOOL, 1),), lambda a, b: a & b)
ANY = Reduction(lambda type: ((BOOL, 0),), lambda a, b: a | b)
XOR = Reduction(lambda type: ((type, 0),), lambda a, b: a ^ b)
MAX = Reduction(lambda type: ((type, type.lowest),), _or_nan(larger))
MIN = Reduction(lambda type: ((type, type.highest),), _or_nan(smaller))
MAX_AT = Reduction(
    lambda type: ((type, type.lowest), (I64, I64.highest)), _first_best(_greater), indexed=True
)
MIN_AT = Reduction(
    lambda type: ((type, type.highest), (I64, I64.highest)), _first_best(_less), indexed=True
)
ARGMAX = MAX_AT._replace(finish=lambda count, value, position: position)
ARGMIN = MIN_AT._replace(finish=ARGMAX.finish)
MIN_AND_MAX = Reduction(
    lambda type: MIN.start(type) + MAX.start(type),
    lambda low, high, other_low, other_high: (
        MIN.combine(low, other_low),
        MAX.combine(high, other_high),
    ),
    lambda x: (x, x),
)
ALL_EQUAL = ALL._replace(term=lambda a, b: a == b)
ANY_EQUAL = ANY._replace(term=ALL_EQUAL.term)


def _last_best(matches: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def combine(a: Value, i: Value, b: Value, j: Value) -> tuple[Value, Value]:
        take_b = matches(b, a) | (b != b)
        return select(take_b, b, a), select(take_b, j, i)

    return combine


# Only for scans, which keep the elements in order.
RUNNING_MAX = MAX_AT._replace(combine=_last_best(lambda b, a: b >= a))
RUNNING_MIN = MIN_AT._replace(combine=_last_best(lambda b, a: b <= a))
