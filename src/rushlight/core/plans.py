"""Memoisation of everything that depends only on operands' specs.

An op checks shapes, promotes dtypes and picks a kernel in a `@planner`, so a repeated call costs
one lookup.

Plans share their parts, so no one of them can be freed alone. Their memory is bounded by counting
the bytes that go into them, and forgetting them all when the count passes a budget.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

from rushlight.core import events

Launch = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

BUDGET = 96 << 20
_PLANS_PER_OP = 2048
_PLAN_BYTES, _ITEM_BYTES = 1024, 160  # guesses: for any plan, and for each item of its arguments
_planners: list[Any] = []
_spent = _largest = 0


def planner(function: _Function, typed: bool = False) -> _Function:
    """Remember the function's recent results. Arguments must hash; 1 equals 1.0 unless `typed`."""

    def plan(*arguments: Any, **named: Any) -> Any:
        items = len(arguments)
        for each in arguments:
            if type(each) is tuple:
                items += len(each)
        charge(_PLAN_BYTES + _ITEM_BYTES * items)
        if not events.observers:
            return function(*arguments, **named)
        with events.announced("planning", getattr(function, "__name__", "")):
            return function(*arguments, **named)

    remembering = lru_cache(_PLANS_PER_OP, typed)(plan)
    _planners.append(remembering)
    return cast(_Function, remembering)


def charge(nbytes: int) -> None:
    """Count memory that a plan is about to keep. A table that grows with a shape needs this."""
    global _spent, _largest
    # The largest table is not counted, or one over the budget would be rebuilt for every call.
    if _spent + (nbytes if nbytes < _largest else _largest) > BUDGET:
        forget_plans()
    if nbytes > _largest:
        nbytes, _largest = _largest, nbytes
    _spent += nbytes


def forget_plans() -> None:
    """To be called when a setting that plans depend on has changed."""
    global _spent, _largest
    _spent = _largest = 0
    for remembering in _planners:
        remembering.cache_clear()
