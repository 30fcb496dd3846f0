"""Memoisation of everything that depends only on operands' specs.

An op checks shapes, promotes dtypes and picks a kernel in a `@planner`, so a repeated call costs
one lookup.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

Launch = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_PLANS_PER_OP = 2048
_planners: list[Any] = []


def planner(function: _Function) -> _Function:
    """Remember the function's recent results. Arguments must be hashable, and 1 equals 1.0."""
    remembering = lru_cache(_PLANS_PER_OP)(function)
    _planners.append(remembering)
    return cast(_Function, remembering)


def forget_plans() -> None:
    """To be called when a setting that plans depend on has changed."""
    for remembering in _planners:
        remembering.cache_clear()
