"""Orthogonal matrices kept as products of Householder reflections, `I - tau * v @ v.mH`."""

from __future__ import annotations

from typing import Any

from rushlight.core.results import result_type
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.reducing import no_backward
from rushlight.engine.dispatch.registry import op
from rushlight.engine.graph.recording import record_several
from rushlight.engine.ops.linalg.lapack import check_matrices, compute, identity_like
from rushlight.engine.ops.linalg.solving import solve_triangular
from rushlight.lazy import np

_Reflections = result_type("geqrf", "a tau")


def _check(name: str, input: Tensor, tau: Tensor) -> None:
    check_matrices(name, input)
    fits = tau.ndim == input.ndim - 1 and tau.shape[:-1] == input.shape[:-2]
    if not fits or tau.size(-1) > min(input.shape[-2:]) or tau.dtype is not input.dtype:
        raise RuntimeError(f"{name}: {tau._spec} can't scale the reflections in {input._spec}")


def _reflected(input: Tensor, tau: Tensor, other: Tensor, adjoint: bool = False) -> Tensor:
    """The product of the reflections, or its adjoint, times `other`.

    Each reflection subtracts a multiple of its vector. Those multiples solve a triangular system,
    so all are found at once.
    """
    below = input[..., : tau.size(-1)].tril(-1)
    vectors = below + identity_like(below)
    scaled = (tau.conj() if adjoint else tau).unsqueeze(-1) * vectors.mH
    multiples = solve_triangular(
        scaled @ vectors, scaled @ other, upper=not adjoint, unitriangular=True
    )
    return other - vectors @ multiples


def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of reflections whose vectors lie below the diagonal."""
    _check("linalg.householder_product", input, tau)
    if input.size(-2) < input.size(-1):
        raise RuntimeError(f"linalg.householder_product: {input._spec} is wider than it is tall")
    return _reflected(input, tau, identity_like(input))


@op(out=True)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`, under LAPACK's name."""
    return householder_product(input, input2)


@op(out=True)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3`, or `input3 @ Q` if not `left`, for the `Q` that `geqrf` gave or its adjoint."""
    _check("ormqr", input, input2)
    check_matrices("ormqr", input, input3)
    if input3.shape[:-2] != input.shape[:-2] or input3.size(-2 if left else -1) != input.size(-2):
        raise RuntimeError(f"ormqr: the reflections {input._spec} don't fit {input3._spec}")
    if left:
        return _reflected(input, input2, input3, transpose)
    return _reflected(input, input2, input3.mH, not transpose).mH.resolve_conj()


def _raw_qr(a: Any) -> tuple[Any, Any]:
    transposed, tau = np.linalg.qr(a, mode="raw")
    return transposed.swapaxes(-2, -1), tau


@op(out=True)
def geqrf(input: Tensor) -> Any:
    """A QR factorisation: `R` with the reflections that make `Q` beneath it, and their scales."""
    check_matrices("geqrf", input)
    results = compute("geqrf", _raw_qr, input)
    record_several(results, no_backward, (input,), "geqrf")
    return _Reflections(results)
