"""LDL factors of symmetric or Hermitian matrices that need not be definite, from SciPy's LAPACK."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import int32, int64
from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import no_backward
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.linalg.lapack import check_matrices, compute
from rushlight.engine.ops.linalg.solving import solution_spec
from rushlight.lazy import np, scipy_module

_Factors = result_type("linalg_ldl_factor", "LD pivots")
_FactorsAndStatus = result_type("linalg_ldl_factor_ex", "LD pivots info")


def _routine(name: str, step: str, a: Any, hermitian: bool) -> Any:
    kind = "he" if hermitian and a.dtype.kind == "c" else "sy"
    return scipy_module("scipy.linalg", name).get_lapack_funcs(kind + step, dtype=a.dtype)


def _factor(a: Any, hermitian: bool) -> tuple[Any, Any, Any]:
    factor = _routine("linalg.ldl_factor", "trf", a, hermitian)
    packed = np.zeros(a.shape, a.dtype)
    pivots, infos = np.zeros(a.shape[:-1], np.int32), np.zeros(a.shape[:-2], np.int32)
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[at], pivots[at], infos[at] = factor(a[at], lower=True)
    return np.tril(packed), pivots, infos


def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    """`ldl_factor`, and for each matrix 0, or where `D` first has a zero, counted from 1."""
    check_matrices("linalg.ldl_factor", input, square=True)
    results = compute("linalg.ldl_factor", _factor, input.cpu(), hermitian=hermitian)
    packed, pivots, infos = (each.to(input.device) for each in results)
    if check_errors and infos.any():
        raise RuntimeError(f"linalg.ldl_factor: {input._spec} is singular")
    record(packed, no_backward, (input,), "linalg.ldl_factor")
    return _FactorsAndStatus((packed, pivots, infos))


def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    """`L` and the block diagonal `D` in one matrix, and the pivots. Reads the lower triangle."""
    return _Factors(ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


def _check_pivots(pivots: list[int]) -> None:
    """LAPACK trusts them. Each 2×2 block of `D` has two negative ones."""
    in_block = False
    for pivot in pivots:
        if not 1 <= abs(pivot) <= len(pivots) or (in_block and pivot > 0):
            break
        in_block = pivot < 0 and not in_block
    else:
        if not in_block:
            return
    raise RuntimeError(f"linalg.ldl_solve: ldl_factor can't have given the pivots {pivots}")


def _solve(packed: Any, pivots: Any, b: Any, hermitian: bool) -> Any:
    solve = _routine("linalg.ldl_solve", "trs", packed, hermitian)
    x = np.zeros(b.shape, b.dtype)
    for at in np.ndindex(b.shape[:-2]) if b.size else ():
        _check_pivots(pivots[at].tolist())
        x[at] = solve(packed[at], pivots[at], b[at], lower=True)[0]
    return x


def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """As `solve`, with the matrix that `ldl_factor` was given."""
    name = "linalg.ldl_solve"
    batch = solution_spec(name, LD._spec, B._spec).shape[:-2]
    if pivots.shape != LD.shape[:-1] or pivots.dtype not in (int32, int64):
        raise RuntimeError(f"{name}: {pivots._spec} can't be pivots of {LD._spec}")
    operands = LD.expand(*batch, -1, -1), pivots.expand(*batch, -1), B.expand(*batch, -1, -1)
    x = compute(name, _solve, *(each.cpu() for each in operands), hermitian=hermitian)
    return record(x.to(B.device), no_backward, (LD, B), name)
