"""Linear algebra on stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.core.dtypes import bool_
from rushlight.core.shapes import Dims, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, public_in
from rushlight.engine.ops.linalg import (
    _ldl,
    cholesky_qr,
    eig_svd,
    householder,
    matrix_norms,
    products,
    solving,
)
from rushlight.engine.ops.linalg import lu as pivoting
from rushlight.engine.ops.linalg import multi_dot as chains
from rushlight.engine.ops.linalg.lapack import LinAlgError as LinAlgError
from rushlight.engine.ops.linalg.lapack import as_scale, check_matrices
from rushlight.engine.ops.reductions import norms

_published = public_in("linalg")

cholesky = _published(cholesky_qr.cholesky)
cholesky_ex = _published(cholesky_qr.cholesky_ex)
det = _published(solving.det)
eig = _published(eig_svd.eig)
eigh = _published(eig_svd.eigh)
eigvals = _published(eig_svd.eigvals)
eigvalsh = _published(eig_svd.eigvalsh)
householder_product = _published(householder.householder_product)
inv = _published(solving.inverse, "inv")
inv_ex = _published(cholesky_qr.inv_ex)
ldl_factor = _published(_ldl.ldl_factor)
ldl_factor_ex = _published(_ldl.ldl_factor_ex)
ldl_solve = _published(_ldl.ldl_solve)
lstsq = _published(eig_svd.lstsq)
lu = _published(pivoting.lu)
lu_factor = _published(pivoting.lu_factor)
lu_factor_ex = _published(pivoting.lu_factor_ex)
lu_solve = _published(pivoting.lu_solve)
matmul = _published(FUNCTIONS["matmul"])
matrix_exp = _published(solving.matrix_exp)
matrix_norm = _published(matrix_norms.matrix_norm)
matrix_power = _published(solving.matrix_power)
matrix_rank = _published(eig_svd.matrix_rank)
multi_dot = _published(chains.multi_dot)
pinv = _published(eig_svd.pinv)
qr = _published(cholesky_qr.qr)
slogdet = _published(solving.slogdet)
solve = _published(solving.solve)
solve_ex = _published(pivoting.solve_ex)
solve_triangular = _published(solving.solve_triangular)
svd = _published(eig_svd.svd)
svdvals = _published(eig_svd.svdvals)


@_published
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of order `ord` over the given dimensions, or over all."""
    return norms.vector_norm(x, ord, dim, keepdim, dtype)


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


@_published
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse of a tensor seen as a matrix, whose rows are its first `ind` dimensions."""
    rows, columns = input.shape[:ind], input.shape[ind:]
    size = math.prod(rows)
    if ind <= 0 or size != math.prod(columns):
        raise RuntimeError(
            f"linalg.tensorinv: ind={ind} doesn't make {input._spec} a square matrix"
        )
    return solving.inverse(input.reshape(size, size)).reshape((*columns, *rows))


@_published
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(input, X, X.ndim) = other`. First, `dims` are moved to the end."""
    if dims is not None:
        input = input.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    shape = input.shape[other.ndim :]
    size = math.prod(shape)
    if size != other.numel() or size * size != input.numel():
        raise RuntimeError(
            f"linalg.tensorsolve: {input._spec} and {other._spec} make no square system"
        )
    return solving.solve(input.reshape(size, size), other.flatten()).reshape(shape)


@public_in("linalg", out=False)
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each element its first `N` powers, from the zeroth; by default as many as make squares."""
    column = (x if x.ndim else x[None]).unsqueeze(-1)
    count = column.size(-2) if N is None else N
    if count < 2 or x.dtype is bool_:
        raise RuntimeError(f"linalg.vander: expected numbers and N > 1, not {x._spec} and {count}")
    powers = column.expand(*column.shape[:-1], count - 1).cumprod(-1)
    return FUNCTIONS["cat"]([powers.new_ones(column.shape), powers], -1)
