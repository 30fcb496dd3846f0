"""Linear algebra on stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from rushlight.core.plans import planner
from rushlight.core.shapes import Dims, Shape, wrap_dims
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import hashable
from rushlight.engine.dispatch.registry import FUNCTIONS, public_in
from rushlight.engine.graph.recording import pinned
from rushlight.engine.ops.linalg import cholesky_qr, eig_svd, products, solving
from rushlight.engine.ops.linalg import lu as pivoting
from rushlight.engine.ops.linalg.lapack import LinAlgError as LinAlgError
from rushlight.engine.ops.linalg.lapack import as_scale, check_matrices
from rushlight.engine.ops.reductions import norms

_published = public_in("linalg")
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_LAST_TWO = (-2, -1)

cholesky = _published(cholesky_qr.cholesky)
cholesky_ex = _published(cholesky_qr.cholesky_ex)
det = _published(solving.det)
eig = _published(eig_svd.eig)
eigh = _published(eig_svd.eigh)
eigvals = _published(eig_svd.eigvals)
eigvalsh = _published(eig_svd.eigvalsh)
inv = _published(solving.inverse, "inv")
inv_ex = _published(cholesky_qr.inv_ex)
lstsq = _published(eig_svd.lstsq)
lu = _published(pivoting.lu)
lu_factor = _published(pivoting.lu_factor)
lu_solve = _published(pivoting.lu_solve)
matmul = _published(FUNCTIONS["matmul"])
matrix_exp = _published(solving.matrix_exp)
matrix_power = _published(solving.matrix_power)
matrix_rank = _published(eig_svd.matrix_rank)
pinv = _published(eig_svd.pinv)
qr = _published(cholesky_qr.qr)
slogdet = _published(solving.slogdet)
solve = _published(solving.solve)
solve_triangular = _published(solving.solve_triangular)
svd = _published(eig_svd.svd)
svdvals = _published(eig_svd.svdvals)


@_published
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of order `ord` over the given dimensions, or over all."""
    return norms.vector_norm(x, ord, dim, keepdim, dtype)


@planner
def _matrix_dims(spec: Spec, dim: Dims) -> Shape:
    if spec.ndim < 2 or not spec.dtype.differentiable:
        raise RuntimeError(f"linalg.matrix_norm: expected floating-point matrices, not {spec}")
    dims = wrap_dims("linalg.matrix_norm", dim, spec.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"linalg.matrix_norm: expected two dimensions, not {dim}")
    return dims


@_published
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


@_published
def norm(
    input: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two; by default, the 2-norm of all."""
    count = len(wrap_dims("linalg.norm", dim, input._spec.ndim))
    if count not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"linalg.norm: expected 1 or 2 dimensions, not {count} of {input._spec}")
    if ord is not None and (count == 2 or isinstance(ord, str)):
        return matrix_norm(input, ord, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    return norms.vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype)


@_published
def cond(input: Tensor, p: Any = None) -> Tensor:
    """The condition number of each matrix in the norm `p`, by default the 2-norm."""
    if p in (None, 2, -2):
        values = eig_svd.svdvals(input)
        if not values.size(-1):
            return values.sum(-1)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    check_matrices("linalg.cond", input, square=True)
    inverse, status = cholesky_qr.inv_ex(input)
    sizes = matrix_norm(input, p) * matrix_norm(inverse.masked_fill(as_scale(status > 0), 0), p)
    return sizes.masked_fill(status > 0, math.inf)


@_published
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product along a dimension of size 3."""
    return products.cross(input, other, dim)


@_published
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Inner products along a dimension, with `x` conjugated."""
    if not x._spec.dtype.differentiable or x._spec.dtype is not y._spec.dtype:
        raise RuntimeError(f"linalg.vecdot: {x._spec} and {y._spec} need one floating-point dtype")
    return (x.conj() * y).sum(dim)


@_published
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)


@planner
def _plan_chain(*specs: Spec) -> Callable[[Sequence[Tensor]], Tensor]:
    if (
        len(specs) < 2
        or any(spec.ndim != 2 for spec in specs[1:-1])
        or {specs[0].ndim, specs[-1].ndim} - {1, 2}
    ):
        raise RuntimeError(f"linalg.multi_dot: expected two or more matrices, but got {[*specs]}")
    sizes = [
        math.prod(specs[0].shape[:-1]),
        *(spec.shape[0] for spec in specs[1:]),
        math.prod(specs[-1].shape[1:]),
    ]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        costs = (
            (
                cheapest(start, cut)[0]
                + cheapest(cut, stop)[0]
                + sizes[start] * sizes[cut] * sizes[stop],
                cut,
            )
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, 0))

    def product(start: int, stop: int) -> Callable[[Sequence[Tensor]], Tensor]:
        cut = cheapest(start, stop)[1]
        if not cut:
            return itemgetter(start) if specs[start].ndim == 2 else lambda each: pinned(each[start])
        left, right = product(start, cut), product(cut, stop)
        return lambda tensors: left(tensors) @ right(tensors)

    return product(0, len(specs))


@_published
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, in the order that takes the fewest multiplications."""
    return _plan_chain(*[each._spec for each in tensors])(tensors)
