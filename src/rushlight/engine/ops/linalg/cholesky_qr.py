"""Cholesky and QR factors."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Any

from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.nodes import Gradients, Needs, rule, saved_result
from rushlight.engine.graph.recording import record, record_several
from rushlight.engine.ops.linalg.lapack import (
    LinAlgError,
    check_matrices,
    compute,
    diagonal_of,
    diagonal_spec,
    identity_like,
)
from rushlight.engine.ops.linalg.solving import inverse, solve_triangular, with_status
from rushlight.engine.ops.shape.joining import cat
from rushlight.engine.runtime import tracing
from rushlight.lazy import np

_QR = result_type("linalg_qr", "Q R")
_OlderQR = result_type("qr", "Q R")
_CholeskyAndStatus = result_type("linalg_cholesky_ex", "L info")
_InverseAndStatus = result_type("linalg_inv_ex", "inverse info")


def _hermitian_from_lower(matrix: Tensor) -> Tensor:
    below = matrix.tril(-1)
    return below + below.mH + diagonal_of(matrix).real.diag_embed()


@rule("LinalgCholeskyExBackward0")
def _cholesky_backward(grad: Tensor, needs: Needs, lower: Tensor) -> tuple[Tensor]:
    product = (lower.mH @ grad).tril()
    middle = (product + product.tril(-1).mH) / 2
    half = solve_triangular(lower.mH, middle, upper=True)
    return (solve_triangular(lower, half, upper=False, left=False),)


@op(out=True)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The triangular `L` with `L @ L.mH` equal to a positive-definite matrix, or its adjoint."""
    check_matrices("linalg.cholesky", input, square=True)
    if upper:
        return cholesky(input.mT).mT
    lower = compute("linalg.cholesky", np.linalg.cholesky, input)
    trace = make(diagonal_spec(lower._spec), lower._storage, lower._offset).sum()
    if tracing.holds(math.isnan, trace.real):
        raise LinAlgError(f"linalg.cholesky: matrix is not positive definite, given {input._spec}")
    if input._node is not None:
        record(lower, _cholesky_backward, (input,), saved_result(lower))
    return lower


def _first_failing_order(a: Tensor, fails: Any) -> int:
    return bisect_left(range(1, a.size(-1)), True, key=fails) + 1


def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """`cholesky`, and for each matrix 0, or the order of its first minor that is not positive."""

    def status_of(a: Tensor) -> int:
        return _first_failing_order(
            a, lambda order: with_status(factor, a[:order, :order], lambda _: 1)[1].item() > 0
        )

    def factor(a: Tensor) -> Tensor:
        return cholesky(a, upper)

    if check_errors:
        factor(input.detach())
    return _CholeskyAndStatus(with_status(factor, input, status_of))


def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """`inv`, and for each matrix 0, or the number of its first column that depends on earlier ones."""

    def status_of(a: Tensor) -> int:
        return _first_failing_order(
            a,
            lambda order: compute("linalg.inv", np.linalg.matrix_rank, a[:, :order]).item() < order,
        )

    if check_errors:
        inverse(A.detach())
    return _InverseAndStatus(with_status(inverse, A, status_of))


@rule("CholeskySolveBackward0")
def _factored_backward(
    grad: Tensor, needs: Needs, factor: Tensor, x: Tensor, upper: bool
) -> tuple[Tensor, Any]:
    """As in PyTorch, the factor's gradient is that of a full matrix."""
    grad_b = cholesky_solve(grad, factor, upper)
    if not needs[1]:
        return grad_b, None
    half = -grad_b @ x.mH
    return grad_b, factor @ (half + half.mH) if upper else (half + half.mH) @ factor


@op(out=True)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` with `A @ X = input`, given the Cholesky factor of `A`."""
    lower = alias(input2).mH if upper else alias(input2)
    x = solve_triangular(lower.mH, solve_triangular(lower, alias(input), upper=False), upper=True)
    return record(x, _factored_backward, (input, input2), input2, saved_result(x), upper)


@op(out=True)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a positive-definite matrix, given its Cholesky factor."""
    check_matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(identity_like(input), input, upper)


def _tall_qr_backward(grad_q: Tensor, grad_r: Tensor, q: Tensor, r: Tensor) -> Tensor:
    middle = _hermitian_from_lower(r @ grad_r.mH - grad_q.mH @ q)
    return solve_triangular(r.mH, grad_q + q @ middle, upper=False, left=False)


@rule("LinalgQrBackward0")
def _qr_backward(grads: Gradients, needs: Needs, q: Tensor, r: Tensor, mode: str) -> tuple[Tensor]:
    rows, columns = r.shape[-2:]
    if mode == "r" or rows > columns:
        raise RuntimeError(f"linalg.qr: mode={mode!r} has no gradient here; use mode='reduced'")
    grad_q = grads[0] if 0 in grads else q.new_zeros(q.shape)
    grad_r = grads[1] if 1 in grads else r.new_zeros(r.shape)
    if rows == columns:
        return (_tall_qr_backward(grad_q, grad_r, q, r),)
    (square, rest), (grad_square, grad_rest) = (
        each.tensor_split([rows], -1) for each in (r, grad_r)
    )
    leading = _tall_qr_backward(grad_q + q @ rest @ grad_rest.mH, grad_square, q, square)
    return (cat([leading, q @ grad_rest], -1),)


def qr(A: Tensor, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and upper triangular `R` with `Q @ R = A`. The modes: reduced, complete, r."""
    check_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode is 'reduced', 'complete' or 'r', not {mode!r}")
    factors = compute("linalg.qr", np.linalg.qr, A, mode=mode)
    q, r = (A.new_empty(0), factors) if mode == "r" else factors
    if A._node is not None:
        record_several((q, r), _qr_backward, (A,), saved_result(q), saved_result(r, 1), mode)
    return _QR((q, r))


@op(name="qr", out=True)
def _qr(input: Tensor, some: bool = True) -> Any:
    """`linalg.qr`, reduced if `some` and otherwise complete."""
    return _OlderQR(qr(input, "reduced" if some else "complete"))
