"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.fitting import check_fits
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.graph.recording import flat
from rushlight.engine.ops.layers.padding import constant_pad_nd, plan_edges


@functional
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad before and after the last dimension, then the one before it, and so on.

    mode: "constant", "reflect", "replicate" or "circular". Negative amounts trim.
    """
    if mode == "constant":
        if value and input._spec.dtype.kind == "u":  # a float here, so it may not wrap around
            check_fits("pad", float(value), input._spec.dtype)
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: the mode {mode!r} takes no value, but got {value}")
    result = plan_edges(input._spec, tuple(map(index, pad)), mode)(input)
    return result if input._node is None or mode == "circular" else flat(result)
