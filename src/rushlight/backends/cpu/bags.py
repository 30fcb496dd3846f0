"""Plans the sums of a table's rows over bags of indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from rushlight.backends import Call
from rushlight.backends.cpu.launch import bind
from rushlight.backends.formulas import stored_as
from rushlight.compiler.jit import host
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.kernels.cpu import bags as kernels


def pool(call: Call, refused: Callable[..., NoReturn], averages: bool) -> Launch:
    """Takes the table, indices, offsets or a bag's size, scales or 1.0, and the row to skip."""
    table, indices, offsets, scales, _ = call.operands
    stored, width, has_offsets = table.dtype.element, table.shape[1], isinstance(offsets, Spec)
    lanes = host().lanes(stored)
    lanes *= 4 if width >= 4 * lanes else 2 if width > lanes else 1
    return bind(
        call,
        (kernels.pool, lanes, stored, stored_as(scales), has_offsets, averages),
        [*table.shape, indices.numel, offsets.numel if has_offsets else 0],
        items=call.results[0].shape[0],
        nanoseconds=indices.numel * (2 + width * 0.05),
        refused=refused,
    )
