"""Records everything that a call launches, so that it can be done again with no op's Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.tensor import Tensor, span_of
from rushlight.engine.runtime.program import Program
from rushlight.engine.runtime.tracing import NotRepeatable, trace


def record(function: Callable[..., Any], *inputs: Tensor) -> tuple[Any, Program]:
    """Call a function of tensors. Returns its result, and a program that `runner.bind` can replay.

    The program repeats the call's effects on memory, backward pass and optimizer included, with new
    inputs of the same specs. Other tensors are read and written where they lie now. Python's own
    state is neither read nor changed again; a call that shows it a tensor's values is refused.
    """
    spans = sorted(filter(None, map(span_of, inputs)), key=lambda span: span.start)
    if any(first.stop > second.start for first, second in zip(spans, spans[1:], strict=False)):  # noqa: RUF007
        raise NotRepeatable("the inputs share memory, so a launch's operands can't be told apart")
    return trace(function, inputs, pretends=False)
