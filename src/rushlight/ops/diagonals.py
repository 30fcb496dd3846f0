"""Diagonals and triangles of matrices."""

from __future__ import annotations

from operator import index

from rushlight import backends
from rushlight.autograd.nodes import Needs, rule
from rushlight.autograd.recording import view
from rushlight.core.plans import planner
from rushlight.core.shapes import Shape, wrap_dim
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.registry import op


@planner
def _diagonal(spec: Spec, offset: int, dim1: int, dim2: int) -> tuple[Spec, int]:
    a, b = wrap_dim("diagonal", dim1, spec.ndim), wrap_dim("diagonal", dim2, spec.ndim)
    if a == b:
        raise RuntimeError(f"diagonal: dimensions {dim1} and {dim2} of {spec} are the same one")
    row, column = max(-offset, 0), max(offset, 0)
    size = max(min(spec.shape[a] - row, spec.shape[b] - column), 0)
    rest = spec.permuted([dim for dim in range(spec.ndim) if dim not in (a, b)])
    shift = row * spec.strides[a] + column * spec.strides[b] if size else 0
    return spec.viewed(
        (*rest.shape, size), (*rest.strides, spec.strides[a] + spec.strides[b])
    ), shift


@rule("DiagonalBackward0")
def _diagonal_backward(grad: Tensor, needs: Needs, shape: Shape, *where: int) -> tuple[Tensor]:
    whole = backends.empty(grad._spec.fresh(shape=shape)).zero_()
    diagonal(whole, *where).copy_(grad)
    return (whole,)


@op(direct=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, as the last dimension. A positive offset lies above the main one."""
    where = index(offset), dim1, dim2
    spec, shift = _diagonal(input._spec, *where)
    return view(input, spec, input._offset + shift, _diagonal_backward, input._spec.shape, *where)
