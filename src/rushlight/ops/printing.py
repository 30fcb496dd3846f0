"""Tensors as text."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.ops.registry import method


@method(direct=True)
def __repr__(input: Tensor) -> str:
    return f"tensor({input.tolist()}, dtype={input.dtype})"
