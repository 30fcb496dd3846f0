"""Eigenvalues and singular values, and what follows from them."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.nodes import Gradients, Needs, rule, saved_result
from rushlight.engine.graph.recording import is_recorded, record, record_several
from rushlight.engine.ops.linalg.lapack import check_matrices, compute, diagonal_of
from rushlight.engine.ops.linalg.solving import holds_vectors, solve
from rushlight.lazy import np

_Eig = result_type("linalg_eig", "eigenvalues eigenvectors")
_Eigh = result_type("linalg_eigh", "eigenvalues eigenvectors")
_Svd = result_type("linalg_svd", "U S Vh")
_SvdWithV = result_type("svd", "U S V")
_LeastSquares = result_type("linalg_lstsq", "solution residuals rank singular_values")
_EPSILON = {4: 2.0**-23, 8: 2.0**-52}


def _over_gaps(matrix: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) divided by `values[j] - values[i]`, and zero on the diagonal."""
    on_diagonal = values.new_ones(values.size(-1), dtype=dtypes.bool_).diag()
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(on_diagonal, 1)
    return (matrix / gaps).masked_fill(on_diagonal, 0)


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mH


def _check_phase(name: str, drift: Tensor) -> None:
    """Complex vectors are fixed only up to a phase, so a loss may not depend on it."""
    if drift.is_complex() and (diagonal_of(drift).imag.abs() > 1e-2).any():
        raise RuntimeError(
            f"{name}: the loss depends on the phase of the vectors, which is arbitrary"
        )


def _check_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"{name}: driver={driver!r} is not supported")


@rule("LinalgEighBackward0")
def _eigh_backward(
    grads: Gradients, needs: Needs, values: Tensor, vectors: Tensor
) -> tuple[Tensor]:
    middle: Any = grads[0].diag_embed().to(vectors.dtype) if 0 in grads else 0
    if 1 in grads:
        turned = vectors.mH @ grads[1]
        _check_phase("linalg.eigh", turned)
        middle = middle + _over_gaps(_skew(turned) / 2, values)
    return (vectors @ middle @ vectors.mH,)


def _triangle(name: str, a: Tensor, which: str) -> str:
    check_matrices(name, a, square=True)
    if which.upper() not in ("L", "U"):
        raise RuntimeError(f"{name}: UPLO is 'L' or 'U', not {which!r}")
    return which


def eigh(input: Tensor, UPLO: str = "L") -> Any:
    """The ascending eigenvalues and the eigenvectors of Hermitian matrices, read from one triangle."""
    results = compute(
        "linalg.eigh", np.linalg.eigh, input, UPLO=_triangle("linalg.eigh", input, UPLO)
    )
    if input._node is not None:
        record_several(results, _eigh_backward, (input,), *map(saved_result, results, range(2)))
    return _Eigh(results)


def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of Hermitian matrices."""
    _triangle("linalg.eigvalsh", input, UPLO)
    if is_recorded(input):
        return eigh(input, UPLO)[0]
    return compute("linalg.eigvalsh", np.linalg.eigvalsh, input, UPLO=UPLO)


@rule("LinalgEigBackward0")
def _eig_backward(grads: Gradients, needs: Needs, values: Tensor, vectors: Tensor) -> tuple[Tensor]:
    middle: Any = grads[0].diag_embed() if 0 in grads else 0
    if 1 in grads:
        turned = vectors.mH @ grads[1]
        _check_phase("linalg.eig", turned)
        stretch = vectors.mH @ (vectors * diagonal_of(turned).real.unsqueeze(-2))
        middle = middle + _over_gaps(turned - stretch, values.conj())
    return (solve(vectors.mH, middle @ vectors.mH),)


def eig(input: Tensor) -> Any:
    """The complex eigenvalues and unit eigenvectors of square matrices."""
    check_matrices("linalg.eig", input, square=True)
    results = [
        each.to(input.dtype.to_complex()) for each in compute("linalg.eig", np.linalg.eig, input)
    ]
    record_several(results, _eig_backward, (input,), *map(saved_result, results, range(2)))
    return _Eig(results)


def eigvals(input: Tensor) -> Tensor:
    """The complex eigenvalues of square matrices."""
    check_matrices("linalg.eigvals", input, square=True)
    if is_recorded(input):
        return eig(input)[0]
    return compute("linalg.eigvals", np.linalg.eigvals, input).to(input.dtype.to_complex())


@rule("LinalgSvdBackward0")
def _svd_backward(
    grads: Gradients, needs: Needs, u: Tensor, values: Tensor, vh: Tensor
) -> tuple[Tensor]:
    rank = values.size(-1)
    u, vh = u[..., :rank], vh[..., :rank, :]
    middle: Any = grads[1].diag_embed().to(u.dtype) if 1 in grads else 0
    if 0 not in grads and 2 not in grads:
        return (u @ middle @ vh,)
    grad_u = grads[0][..., :rank] if 0 in grads else u.new_zeros(u.shape)
    grad_vh = grads[2][..., :rank, :] if 2 in grads else vh.new_zeros(vh.shape)
    left, right = u.mH @ grad_u, vh @ grad_vh.mH
    _check_phase("linalg.svd", left + right)
    by_column, by_row = values.unsqueeze(-2), values.unsqueeze(-1)
    middle = middle + _over_gaps(_skew(left) * by_column + by_row * _skew(right), values * values)
    if u.is_complex():
        middle = middle + (diagonal_of(_skew(left)) / (2 * values)).diag_embed()
    grad = u @ middle @ vh
    if u.size(-2) > rank:
        grad = grad + (grad_u - u @ left) / by_column @ vh
    if vh.size(-1) > rank:
        grad = grad + u / by_column @ (grad_vh - right.mH @ vh)
    return (grad,)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    """`U`, descending `S` and `Vh` with `U @ diag(S) @ Vh = A`."""
    check_matrices("linalg.svd", A)
    _check_driver("linalg.svd", driver)
    results = compute("linalg.svd", np.linalg.svd, A, full_matrices=full_matrices)
    if A._node is not None:
        record_several(results, _svd_backward, (A,), *map(saved_result, results, range(3)))
    return _Svd(results)


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The descending singular values."""
    check_matrices("linalg.svdvals", A)
    _check_driver("linalg.svdvals", driver)
    if is_recorded(A):
        return svd(A, False)[1]
    return compute("linalg.svdvals", np.linalg.svd, A, compute_uv=False)


@op(name="svd", out=True)
def _svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    """`linalg.svd` with `V` in place of `Vh`; without `compute_uv`, both factors are zeros."""
    if compute_uv:
        u, values, vh = svd(input, not some)
        return _SvdWithV((u, values, vh.mT.conj_physical()))
    values = svdvals(input)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return _SvdWithV((u, values, v))


def _significant(a: Tensor, values: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which of a matrix's singular values count as more than zero."""
    if not values.size(-1):
        return values > 0
    if atol is None and (rtol is None or type(rtol) in (int, float)):
        share = _EPSILON[values.itemsize] * max(a._spec.shape[-2:]) if rtol is None else rtol
        return values > values.amax(-1, True) * max(share, 0)
    absolute = values.new_tensor(0 if atol is None else atol).unsqueeze(-1)
    if rtol is None:
        relative = (absolute <= 0).to(values.dtype) * (
            _EPSILON[values.itemsize] * max(a.shape[-2:])
        )
    else:
        relative = values.new_tensor(rtol).unsqueeze(-1)
    return values > absolute.maximum(relative * values.amax(-1, True))


def matrix_rank(
    input: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """The number of singular values above the larger of `atol` and `rtol` times the greatest."""
    values = eigvalsh(alias(input)).abs() if hermitian else svdvals(alias(input))
    return _significant(input, values, *((atol, rtol) if tol is None else (tol, 0))).sum(-1)


@rule("LinalgPinvBackward0")
def _pinv_backward(grad: Tensor, needs: Needs, a: Tensor, p: Tensor) -> tuple[Tensor]:
    outside_columns, outside_rows = grad.mH @ p @ p.mH, p.mH @ p @ grad.mH
    projected = a @ (p @ outside_columns) + (outside_rows @ p) @ a
    return (outside_columns + outside_rows - projected - p.mH @ grad @ p.mH,)


def _pinv(input: Tensor, hermitian: bool, atol: Any, rtol: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also the singular values, and which of them were kept."""
    if hermitian:
        values, u = eigh(alias(input))
        vh = u.mH
    else:
        u, values, vh = svd(alias(input), False)
    kept = _significant(input, values.abs() if hermitian else values, atol, rtol)
    result = (vh.mH * values.reciprocal().where(kept, 0).unsqueeze(-2)) @ u.mH
    if input._node is not None:
        record(result, _pinv_backward, (input,), input, saved_result(result))
    return result, values, kept


def pinv(
    input: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """The Moore-Penrose inverse, with singular values dropped as `matrix_rank` drops them."""
    return _pinv(input, hermitian, atol, rtol if rcond is None else rcond)[0]


@op
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv` with a relative tolerance."""
    return pinv(input, rcond)


def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Any:
    """The smallest `X` that minimises `input @ X - b`. `driver` decides which other fields are filled."""
    driver = driver or "gelsy"
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: driver is gels, gelsy, gelsd or gelss, not {driver!r}")
    vectors = holds_vectors(input, b)
    right = b.unsqueeze(-1) if vectors else b
    check_matrices("linalg.lstsq", input, right)
    if input.size(-2) != right.size(-2):
        raise RuntimeError(
            f"linalg.lstsq: {input._spec} and {b._spec} have different numbers of rows"
        )
    rcond = 0 if driver == "gels" else rcond
    inverse, values, kept = _pinv(input, False, None, rcond)
    solution = inverse @ right
    rank, residuals = kept.sum(-1), values.new_empty(0)
    if driver != "gelsy" and input.size(-2) > input.size(-1) and (rank == input.size(-1)).all():
        residuals = (input @ solution - right).abs().square().sum(-2)
    return _LeastSquares(
        (
            solution.squeeze(-1) if vectors else solution,
            residuals,
            rank.new_empty(0) if driver == "gels" else rank,
            values if driver in ("gelsd", "gelss") else values.new_empty(0),
        )
    )
