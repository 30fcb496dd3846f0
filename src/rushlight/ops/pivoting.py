"""LU factors. NumPy does not expose LAPACK's, so these are made of other ops."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import int32
from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor
from rushlight.ops.lapack import check_matrices, diagonal_of, identity_like
from rushlight.ops.registry import FUNCTIONS, function, op
from rushlight.ops.solving import solve_triangular

_Packed = result_type("linalg_lu_factor", "LU pivots")
_Factors = result_type("linalg_lu", "P L U")
_Unpacked = result_type("lu_unpack", "P L U")


def _swapped(rows: Tensor, at: int, others: Tensor) -> Tensor:
    """A copy in which each matrix has exchanged row `at` for its own one of `others`."""
    order = FUNCTIONS["arange"](rows.size(-2), device=rows.device)
    others = others.unsqueeze(-1)
    order = others.where(order == at, order.masked_fill(order == others, at))
    return rows.take_along_dim(order.unsqueeze(-1), -2)


def _eliminate(name: str, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    check_matrices(name, a)
    if not pivot:
        raise NotImplementedError(f"{name}: pivot=False is not supported")
    pivots = a.new_zeros((*a.shape[:-2], min(a.shape[-2:])), dtype=int32)
    packed = a.clone()
    for at in range(pivots.size(-1)):
        column = packed.detach()[..., at:, at]
        sizes = column.real.abs() + column.imag.abs() if a.is_complex() else column.abs()
        best = sizes.argmax(-1) + at
        pivots[..., at] = best + 1
        packed = _swapped(packed, at, best)
        row = packed[..., at : at + 1, at:].clone()
        corner = row[..., :1]
        factors = packed[..., at + 1 :, at : at + 1].clone() / corner.masked_fill(corner == 0, 1)
        packed[..., at + 1 :, at : at + 1] = factors
        packed[..., at + 1 :, at + 1 :] -= factors * row[..., 1:]
    return packed, pivots


def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """`L` and `U` in one matrix, and the row (counted from 1) that each was exchanged with."""
    packed, pivots = _eliminate("linalg.lu_factor", A, pivot)
    if not diagonal_of(packed).all():
        raise RuntimeError(f"linalg.lu_factor: {A._spec} is singular; linalg.lu accepts that")
    return _Packed((packed, pivots))


@op(name="lu")
def _lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """As `linalg.lu_factor`; `get_infos` adds where each `U` first has a zero, counted from 1."""
    packed, pivots = _eliminate("lu", A, pivot)
    zeros = diagonal_of(packed) == 0
    infos = ((zeros.cumsum(-1) == 0).sum(-1) + 1) * zeros.any(-1)
    return (packed, pivots, infos.int()) if get_infos else (packed, pivots)


@function(out=True)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    """The matrices `P`, `L` and `U` that `linalg.lu_factor` packed."""
    check_matrices("lu_unpack", LU_data)
    *batch, height, width = LU_data.shape
    size = min(height, width)
    exchanges = lower = upper = LU_data.new_empty(0)
    if unpack_data:
        lower, upper = LU_data[..., :size].tril(-1), LU_data[..., :size, :].triu()
        lower = lower + identity_like(lower)
    if unpack_pivots:
        if LU_pivots.dtype is not int32 or LU_pivots.shape != (*batch, size):
            raise RuntimeError(f"lu_unpack: {LU_pivots._spec} can't be pivots of {LU_data._spec}")
        if ((LU_pivots < 1) | (LU_pivots > height)).any():
            raise RuntimeError(f"lu_unpack: pivots must be from 1 to {height}")
        exchanges = identity_like(LU_data.new_empty((*batch, height, height)))
        for at in reversed(range(size)):
            exchanges = _swapped(exchanges, at, LU_pivots[..., at].long() - 1)
    return _Unpacked((exchanges, lower, upper))


def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """A permutation `P`, a unit lower triangle `L` and an upper triangle `U`, with `P @ L @ U = A`."""
    return _Factors(lu_unpack(*_eliminate("linalg.lu", A, pivot)))


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """As `linalg.solve` with the matrix that was factored, or with its adjoint."""
    check_matrices("linalg.lu_solve", LU, B, square=True)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    exchanges, lower, upper = lu_unpack(LU, pivots)
    if adjoint:
        half = solve_triangular(upper.mH, B, upper=False)
        return exchanges @ solve_triangular(lower.mH, half, upper=True)
    half = solve_triangular(lower, exchanges.mT @ B, upper=False)
    return solve_triangular(upper, half, upper=True)


@op(name="lu_solve", out=True)
def _lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return lu_solve(LU_data, LU_pivots, input)
