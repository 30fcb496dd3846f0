"""Tensors whose elements follow from their positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.element_types import Type
from rushlight.core.plans import Launch
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.thread import Thread
from rushlight.engine.language.values import Value
from rushlight.engine.runtime.program import Call


def generate_kernel(
    thread: Thread, formula: Callable[..., Value], stored: Type, kinds: tuple[type, ...]
) -> None:
    result, numbers = thread.pointer(stored), [thread.number(kind) for kind in kinds]
    for at in thread.items():
        result[at] = formula(at, *numbers)


def generate(call: Call, formula: Callable[..., Any], nanoseconds: float) -> Launch:
    """A contiguous result of `formula(position, *numbers)`."""
    (result,) = call.results
    kernel = generate_kernel, formula, result.dtype.element, tuple(call.operands)
    return bind(call, kernel, items=result.numel)
