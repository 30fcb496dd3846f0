"""Affine maps."""

from __future__ import annotations

from rushlight.backends import LayoutError
from rushlight.core.tensor import Tensor
from rushlight.ops import matmul
from rushlight.ops.registry import recover

__all__ = ["linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    try:  # what `registry.public` does, without the cost of packing arguments
        return matmul.linear(input, weight, bias)
    except (AttributeError, LayoutError) as error:
        return recover("linear", error, (input, weight, bias), {})
