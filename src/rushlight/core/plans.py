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


def planner(function: _Function, typed: bool = False) -> _Function:
    """Remember the function's recent results. Arguments must hash; 1 equals 1.0 unless `typed`."""
    remembering = lru_cache(_PLANS_PER_OP, typed)(function)
    _planners.append(remembering)
    return cast(_Function, remembering)


def forget_plans() -> None:
    """To be called when a setting that plans depend on has changed."""
    for remembering in _planners:
        remembering.cache_clear()
