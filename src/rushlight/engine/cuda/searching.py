"""Searching inside a kernel."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.engine.language.control import repeat
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import Value, select


def first_where(length: Value, reached: Callable[[Value], Value]) -> Value:
    """A binary search for the first position from which `reached` holds, or else `length`."""
    low, high = Variable(0), Variable(length)
    with repeat() as leave_if:
        leave_if(low.value >= high.value)
        middle = (low.value + high.value) >> 1
        found = reached(middle)
        low.value, high.value = (
            select(found, low.value, middle + 1),
            select(found, middle, high.value),
        )
    return low.value
