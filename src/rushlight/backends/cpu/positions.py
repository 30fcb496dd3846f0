"""Plans tensors whose elements follow from their positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.core.plans import Launch
from rushlight.kernels.cpu.positions import BLOCK
from rushlight.kernels.cpu.positions import generate as kernel


def generate(call: Call, formula: Callable[..., Any], nanoseconds: float) -> Launch:
    """A contiguous result of `formula(position, *numbers)`, which takes that long an element."""
    (result,) = call.results
    return bind(
        call,
        (kernel, formula, result.dtype.element, tuple(call.operands)),
        [result.numel],
        items=-(-result.numel // BLOCK),
        nanoseconds=result.numel * nanoseconds,
    )
