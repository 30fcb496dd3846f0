"""The norms of matrices, and `norm`, which gives those or a vector's."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core.plans import planner
from rushlight.core.shapes import Dims, Shape, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import hashable
from rushlight.engine.dispatch.registry import op
from rushlight.engine.ops.linalg import eig_svd
from rushlight.engine.ops.linalg.lapack import as_scale
from rushlight.engine.ops.reductions import norms

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_LAST_TWO = (-2, -1)


@planner
def _matrix_dims(spec: Spec, dim: Dims) -> Shape:
    if spec.ndim < 2 or not spec.dtype.differentiable:
        raise RuntimeError(f"linalg.matrix_norm: expected floating-point matrices, not {spec}")
    dims = wrap_dims("linalg.matrix_norm", dim, spec.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"linalg.matrix_norm: expected two dimensions, not {dim}")
    return dims


def matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Dims = _LAST_TWO,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    """The norm of the matrices in two dimensions: "fro", "nuc", or of order ±1, ±2 or ±inf."""
    if ord not in _MATRIX_ORDERS:
        raise RuntimeError(f"linalg.matrix_norm: there is no norm of order {ord!r}")
    dims = _matrix_dims(input._spec, dim if dim is _LAST_TWO else hashable(dim))
    if ord == "fro":
        return norms.vector_norm(input, 2, dims, keepdim, dtype)
    matrices = input.to(dtype=dtype).movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        values = eig_svd.svdvals(matrices)
    else:
        values = norms.vector_norm(matrices, 1, -2 if abs(ord) == 1 else -1)
    if ord == "nuc" or (ord > 0 and not values.size(-1)):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord > 0 else values.amin(-1)
    return as_scale(result).movedim((-2, -1), dims) if keepdim else result


@op(out=True)
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """The `p`-norm of the elements as one vector, or along `dim`; "nuc" is the nuclear norm."""
    if type(p) is not str:
        return norms.vector_norm(input, 2 if p is None else p, dim, keepdim, dtype)
    if p == "fro":
        return norms.vector_norm(input, 2, dim, keepdim, dtype)
    if p != "nuc":
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', not {p!r}")
    dims = tuple(range(input._spec.ndim)) if dim is None else dim
    return matrix_norm(input, p, dims, keepdim, dtype=dtype)
