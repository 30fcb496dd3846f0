"""The arithmetic of weight normalisation."""

from __future__ import annotations

from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import function
from rushlight.engine.graph.recording import is_recorded


@function
def norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. -1 stands for the whole tensor."""
    if dim == -1:
        return v.norm(pow)
    kept = wrap_dim("norm_except_dim", dim, v._spec.ndim)
    others = [each for each in range(v.ndim) if each != kept]
    if is_recorded(v):  # PyTorch saves a copy, or else a view
        v = v.clone() if kept or not v._spec.contiguous else v.view(v.shape)
    return v.norm(pow, others, True) if others else v.abs()


@function
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """`v` with its slices along `dim` scaled to the lengths `g`."""
    return v * (g / norm_except_dim(v, 2, dim))
