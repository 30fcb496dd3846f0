"""NumPy warns of overflows and NaN, where PyTorch says nothing."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any, TypeVar

from rushlight.lazy import np

_Result = TypeVar("_Result")


@cache
def _silence() -> Context:
    context = Context()
    context.run(np.seterr, all="ignore")
    return context


def quietly(function: Callable[..., _Result], *arguments: Any, **named: Any) -> _Result:
    """Call NumPy with its floating-point warnings off, and the caller's settings untouched."""
    return _silence().copy().run(function, *arguments, **named)
