"""Plans tensors whose elements follow from their positions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.cpu.mask import allocate
from rushlight.core.plans import Launch
from rushlight.core.tensor import Tensor
from rushlight.kernels.cpu import positions as kernels


def generate(call: Call, formula: Callable[..., Any], nanoseconds: float) -> Launch:
    """A contiguous result of `formula(position, *numbers)`, which takes that long an element."""
    (result,) = call.results
    return bind(
        call,
        (kernels.generate, formula, result.dtype.element, tuple(call.operands)),
        [result.numel],
        items=-(-result.numel // kernels.BLOCK),
        nanoseconds=result.numel * nanoseconds,
    )


def repeated(call: Call) -> Launch:
    """Each position of contiguous counts, that often; None if a count is negative or huge."""
    (counts,) = call.operands
    stored, sizes = counts.dtype.element, [counts.numel]
    total = bind(call, (kernels.total, stored), sizes)
    write = bind(
        Call(call.name, [], [counts, int, int]),
        (kernels.repeated, stored),
        sizes,
        nanoseconds=counts.numel,
    )

    def launch(tensor: Tensor) -> Tensor | None:
        if not 0 <= (length := total(tensor)) < 1 << 32:
            return None
        result = allocate(counts.dtype, length, (), False)
        write(tensor, result._storage.address, length)
        return result

    return launch
