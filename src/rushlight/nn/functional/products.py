"""Affine maps."""

from rushlight.ops import matmul
from rushlight.ops.registry import public

__all__ = ["linear"]

linear = public(matmul.linear)
