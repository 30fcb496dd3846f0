"""Plans tensors whose elements follow from their positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.plans import Launch
from rushlight.engine.cuda import map as kernels
from rushlight.engine.cuda.launch import bind
from rushlight.engine.runtime.program import Call


def generate(call: Call, formula: Callable[..., Any], nanoseconds: float) -> Launch:
    """A contiguous result of `formula(position, *numbers)`."""
    (result,) = call.results
    kernel = kernels.generate, formula, result.dtype.element, tuple(call.operands)
    return bind(call, kernel, items=result.numel)
