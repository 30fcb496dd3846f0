"""Plans the sums over alignments. Operands are contiguous."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.compiler.jit import host
from rushlight.core.plans import Launch
from rushlight.kernels.cpu import alignments as kernels


def likelihoods(call: Call, refused: Callable[..., NoReturn], never: float) -> Launch:
    """From scores, states, durations and lengths to log-likelihoods, and perhaps their gradient."""
    scores, states = call.operands[:2]
    type, (steps, batch, _) = scores.dtype.element, scores.shape
    return bind(
        call,
        (kernels.likelihoods, host().lanes(type), type, never, len(call.results) > 1),
        [*scores.shape, states.shape[1]],
        items=batch,
        nanoseconds=steps * states.numel * 3 * len(call.results),
        refused=refused,
    )
