"""LU factors. NumPy does not expose LAPACK's, so these have a kernel, or are made of other ops."""

from __future__ import annotations

from typing import Any, NoReturn

from rushlight.core.dtypes import int32, int64
from rushlight.core.plans import Launch, planner
from rushlight.core.results import result_type
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import FUNCTIONS, function, op
from rushlight.engine.graph.nodes import Needs, rule, saved_result
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.linalg.lapack import (
    LinAlgError,
    check_matrices,
    check_specs,
    diagonal_of,
    has_kernel,
    identity_like,
)
from rushlight.engine.ops.linalg.solving import (
    holds_vectors,
    solution_spec,
    solve,
    solve_triangular,
)
from rushlight.engine.ops.shape.joining import cat

_Packed = result_type("linalg_lu_factor", "LU pivots")
_PackedAndStatus = result_type("linalg_lu_factor_ex", "LU pivots info")
_SolutionAndStatus = result_type("linalg_solve_ex", "result info")
_Factors = result_type("linalg_lu", "P L U")
_Unpacked = result_type("lu_unpack", "P L U")


def _swapped(rows: Tensor, at: int, others: Tensor) -> Tensor:
    """A copy in which each matrix has exchanged row `at` for its own one of `others`."""
    order = FUNCTIONS["arange"](rows.size(-2), device=rows.device)
    others = others.unsqueeze(-1)
    order = others.where(order == at, order.masked_fill(order == others, at))
    return rows.take_along_dim(order.unsqueeze(-1), -2)


def _by_columns(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    pivots = a.new_zeros((*a.shape[:-2], min(a.shape[-2:])), dtype=int32)
    packed = alias(a).clone()
    for at in range(pivots.size(-1)):
        column = packed[..., at:, at]
        sizes = column.real.abs() + column.imag.abs() if a.is_complex() else column.abs()
        best = sizes.argmax(-1) + at
        pivots[..., at] = best + 1
        packed = _swapped(packed, at, best)
        row = packed[..., at : at + 1, at:]
        corner = row[..., :1]
        factors = packed[..., at + 1 :, at : at + 1] / corner.masked_fill(corner == 0, 1)
        packed[..., at + 1 :, at : at + 1] = factors
        packed[..., at + 1 :, at + 1 :] -= factors * row[..., 1:]
    zeros = diagonal_of(packed) == 0
    return packed, pivots, (((zeros.cumsum(-1) == 0).sum(-1) + 1) * zeros.any(-1)).int()


@planner
def _plan_factors(name: str, a: Spec) -> Launch:
    check_specs(name, False, a)
    if not has_kernel(a, "lu.factor"):
        return _by_columns
    batch = a.shape[:-2]
    results = [a.fresh(), a.fresh(int32, (*batch, min(a.shape[-2:]))), a.fresh(int32, batch)]
    return backend.plan("lu.factor", Call(name, results, [a]))


@planner
def _plan_order(packed: Spec, pivots: Spec, inverse: bool) -> Launch:
    """From pivots to the row of the matrix that each row of `L @ U` is, or the reverse."""
    *batch, height, width = packed.shape
    if pivots.dtype is not int32 or pivots.shape != (*batch, min(height, width)):
        raise RuntimeError(f"lu_unpack: {pivots} can't be pivots of {packed}")

    def refuse(*arguments: Any) -> NoReturn:
        raise RuntimeError(f"lu_unpack: pivots must be from 1 to {height}")

    def by_swaps(pivots: Tensor) -> Tensor:
        if ((pivots < 1) | (pivots > height)).any():
            refuse()
        order = FUNCTIONS["arange"](height, device=pivots.device).repeat(*batch, 1).unsqueeze(-1)
        for at in range(pivots.size(-1))[:: -1 if inverse else 1]:
            order = _swapped(order, at, pivots[..., at].long() - 1)
        return order.squeeze(-1)

    if not backend.offers(backend.device_of("lu_unpack", [packed, pivots]), "lu.order"):
        return by_swaps
    call = Call("lu_unpack", [pivots.fresh(int64, (*batch, height))], [pivots])
    return backend.plan("lu.order", call, inverse, refuse)


def _order(packed: Tensor, pivots: Tensor, inverse: bool = False) -> Tensor:
    pivots = pivots.contiguous()
    return _plan_order(packed._spec, pivots._spec, inverse)(pivots)


def _reordered(rows: Tensor, order: Tensor) -> Tensor:
    if order._spec.ndim == 1:
        return rows.index_select(-2, order)
    extra = rows._spec.ndim - order._spec.ndim - 1
    return rows[(None,) * -extra].take_along_dim(order[(None,) * extra].unsqueeze(-1), -2)


@rule("LinalgLuFactorExBackward0")
def _factors_backward(grad: Tensor, needs: Needs, packed: Tensor, pivots: Tensor) -> tuple[Tensor]:
    size = pivots.size(-1)
    square, own = packed[..., :size, :size], grad[..., :size, :size]

    def under_lower(matrix: Tensor) -> Tensor:
        return solve_triangular(square.mH, matrix, upper=True, unitriangular=True)

    def over_upper(matrix: Tensor) -> Tensor:
        return solve_triangular(square.mH, matrix, upper=False, left=False)

    # What lies beside or below the leading square was solved for with one of its triangles.
    of_lower, of_upper, rest, dim = own, own, [], -1
    if packed.size(-1) > size:
        rest = [under_lower(grad[..., size:])]
        of_lower = own - rest[0] @ packed[..., size:].mH
    elif packed.size(-2) > size:
        rest, dim = [over_upper(grad[..., size:, :])], -2
        of_upper = own - packed[..., size:, :].mH @ rest[0]
    lower, upper = _triangles(square)
    middle = (lower.mH @ of_lower.tril(-1)).tril(-1) + (of_upper.triu() @ upper.mH).triu()
    whole = cat([over_upper(under_lower(middle)), *rest], dim)
    return (_reordered(whole, _order(packed, pivots, True)),)


def _eliminate(name: str, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The packed factors, the pivots, and where each `U` first has a zero, counted from 1."""
    launch = _plan_factors(name, a._spec)
    if not pivot:
        raise NotImplementedError(f"{name}: pivot=False is not supported")
    packed, pivots, infos = launch(a)
    if a._node is not None:
        record(packed, _factors_backward, (a,), saved_result(packed), pivots)
    return packed, pivots, infos


def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """`L` and `U` in one matrix, and the row (counted from 1) that each was exchanged with."""
    packed, pivots, infos = _eliminate("linalg.lu_factor", A, pivot)
    if infos.any():
        raise RuntimeError(f"linalg.lu_factor: {A._spec} is singular; linalg.lu accepts that")
    return _Packed((packed, pivots))


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """`lu_factor`, and for each matrix 0, or where `U` first has a zero, counted from 1."""
    packed, pivots, infos = _eliminate("linalg.lu_factor_ex", A, pivot)
    if check_errors and infos.any():
        raise RuntimeError(f"linalg.lu_factor_ex: {A._spec} is singular")
    return _PackedAndStatus((packed, pivots, infos))


@op(name="lu")
def _lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """As `linalg.lu_factor`; `get_infos` adds where each `U` first has a zero, counted from 1."""
    return _eliminate("lu", A, pivot)[: 3 if get_infos else 2]


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    height, width = packed._spec.shape[-2:]
    lower = (packed if width <= height else packed[..., :height]).tril(-1)
    upper = (packed if height <= width else packed[..., :width, :]).triu()
    return lower + identity_like(lower), upper


@function(out=True)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    """The matrices `P`, `L` and `U` that `linalg.lu_factor` packed."""
    check_matrices("lu_unpack", LU_data)
    lower, upper = _triangles(LU_data) if unpack_data else [LU_data.new_empty(0)] * 2
    if not unpack_pivots:
        return _Unpacked((LU_data.new_empty(0), lower, upper))
    places = _order(LU_data, LU_pivots, True)
    exchanges = LU_data.new_zeros((*places._spec.shape, places._spec.shape[-1]))
    return _Unpacked((exchanges.scatter_(-1, places.unsqueeze(-1), 1), lower, upper))


def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """A permutation `P`, a unit lower triangle `L` and an upper triangle `U`, with `P @ L @ U = A`."""
    return _Factors(lu_unpack(*_eliminate("linalg.lu", A, pivot)[:2]))


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """As `linalg.solve` with the matrix that was factored, or with its adjoint."""
    if not left:
        check_matrices("linalg.lu_solve", LU, B, square=True)
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mT.conj_physical()
    solution_spec("linalg.lu_solve", LU._spec, B._spec)
    order = _order(LU, pivots, bool(adjoint))
    if adjoint:
        half = solve_triangular(LU.mH, B, upper=False)
        return _reordered(solve_triangular(LU.mH, half, upper=True, unitriangular=True), order)
    half = solve_triangular(LU, _reordered(B, order), upper=False, unitriangular=True)
    return solve_triangular(LU, half, upper=True)


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """`solve`, and the status that `lu_factor_ex` gives. A singular system yields inf or NaN."""
    try:
        return _SolutionAndStatus((solve(A, B, left=left), A.new_zeros(A.shape[:-2], dtype=int32)))
    except LinAlgError:
        if check_errors:
            raise
    packed, pivots, infos = _eliminate("linalg.solve_ex", A, True)
    if holds_vectors(A, B):
        return _SolutionAndStatus((lu_solve(packed, pivots, B.unsqueeze(-1)).squeeze(-1), infos))
    return _SolutionAndStatus((lu_solve(packed, pivots, B, left=left), infos))


@op(name="lu_solve", out=True)
def _lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return lu_solve(LU_data, LU_pivots, input)
