"""The ways in which an output combines its taps, which are the inputs that it draws on.

A code says which tap held a maximum. Taps arrive last to first.
"""

from __future__ import annotations

from typing import Any

from rushlight.core.element_types import F32, I32, U32, Type
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, constant, fma, larger, select, smaller

SUM = "sum"  # weighted
MEAN = "mean"  # the plain sum over a divisor
PICK = "pick"  # the only tap, or zero
MAX = "max"
ARGMAX = "argmax"  # the maximum and its code
FETCH = "fetch"  # the tap that the output's code names
ROUTE = "route"  # the sum of the taps whose own codes name them: the transpose of FETCH
CODED = (ARGMAX, FETCH, ROUTE)


def computed_as(how: str, stored: Type) -> Type:
    """The type of the arithmetic."""
    if stored.kind in "fh":
        return stored.widened
    return F32 if how == SUM else stored if stored.bits >= 32 else I32


class Total:
    """A vector of outputs in the making."""

    def __init__(self, how: str, stored: Type, computed: Type, lanes: int) -> None:
        self.how, self.stored = how, stored
        start = stored.lowest if how in (MAX, ARGMAX) else 0
        self.held = Variable(constant(computed, start, lanes))
        self.code = Variable(constant(I32, -1, lanes))

    def take(self, tap: Value, mark: Any, valid: Value | None = None, code: Any = None) -> None:
        """`mark` is the tap's weight or code, and `code` the one that is stored beside it."""
        how, held = self.how, self.held.value
        wanted = None
        if how in (MAX, ARGMAX):  # the first of equals wins, and the last NaN
            wanted = ~(tap < held) & (held == held)
        elif how in (FETCH, ROUTE):
            wanted = mark == (self.code.value if how == FETCH else code)
        if valid is not None:
            wanted = valid if wanted is None else valid & wanted
        if how == SUM:
            tap = fma(tap, mark, held)
        elif how in (MEAN, ROUTE):
            tap = held + tap
        self.held.value = tap if wanted is None else select(wanted, tap, held)
        if how == ARGMAX and wanted is not None:
            self.code.value = select(wanted, mark, self.code.value)

    def take_best(self, tap: Value, code: Value, valid: Value) -> None:
        """For ARGMAX, in any order: `tap` is the maximum of several, and codes ascend."""
        held, own = self.held.value, self.code.value
        earlier = (tap > held) | ((tap == held) & (code.to(U32) < own.to(U32)))
        wanted = valid & select(tap == tap, earlier, (held == held) | (code > own))
        self.held.value, self.code.value = select(wanted, tap, held), select(wanted, code, own)

    def result(self, divisor: Any) -> Value:
        held = self.held.value
        if self.how == MEAN:
            return held / divisor if held.type.kind == "f" else held // divisor
        if self.how == SUM and self.stored.kind == "u":  # pixels are rounded and saturate
            return smaller(larger(held + 0.5, 0), self.stored.highest)
        return held
