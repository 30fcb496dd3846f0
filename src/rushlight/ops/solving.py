"""Linear systems, inverses and determinants."""

from __future__ import annotations

from typing import Any

from rushlight.autograd.nodes import Gradients, Needs, rule, saved_result
from rushlight.autograd.recording import record, record_several
from rushlight.core import dtypes
from rushlight.core.results import result_type
from rushlight.core.shapes import broadcast
from rushlight.core.tensor import Tensor, alias
from rushlight.lazy import np
from rushlight.ops.joining import cat, stack
from rushlight.ops.lapack import (
    LinAlgError,
    as_scale,
    check_matrices,
    compute,
    diagonal_of,
    identity_like,
)
from rushlight.ops.registry import op

_SMALL_TRIANGLE = 48
_SignAndLog = result_type("linalg_slogdet", "sign logabsdet")


@rule("LinalgInvExBackward0")
def _inverse_backward(grad: Tensor, needs: Needs, result: Tensor) -> tuple[Tensor]:
    return (-(result.mH @ grad @ result.mH),)


@op(out=True)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix."""
    check_matrices("linalg.inv", input, square=True)
    result = compute("linalg.inv", np.linalg.inv, input)
    return record(result, _inverse_backward, (input,), saved_result(result))


@rule("LinalgSolveExBackward0")
def _solve_backward(grad: Tensor, needs: Needs, a: Tensor, x: Tensor) -> tuple[Any, Tensor]:
    grad_b = _solve(a.mH, grad)
    return -(grad_b @ x.mH) if needs[0] else None, grad_b


def _check_system(name: str, a: Tensor, b: Tensor) -> None:
    check_matrices(name, a, b, square=True)
    if a.size(-1) != b.size(-2):
        raise RuntimeError(f"{name}: {a._spec} and {b._spec} do not make a system of equations")
    broadcast(name, a.shape[:-2], b.shape[:-2])


def _solve(a: Tensor, b: Tensor) -> Tensor:
    _check_system("linalg.solve", a, b)
    x = compute("linalg.solve", np.linalg.solve, a, b)
    return record(x, _solve_backward, (a, b), a, saved_result(x))


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether the right-hand side `b` is one vector, or one for each matrix of `a`."""
    return b._spec.ndim == 1 or b._spec.shape == a._spec.shape[:-1]


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X = B`, or `X @ A = B` if not `left`."""
    check_matrices("linalg.solve", A, square=True)
    if not holds_vectors(A, B):
        return _solve(A, B) if left else _solve(A.mT, B.mT).mT
    if not left:
        raise RuntimeError(f"linalg.solve: left=False needs matrices, but B is {B._spec}")
    return _solve(A, B.unsqueeze(-1)).squeeze(-1)


def _back_substitute(a: Tensor, b: Tensor) -> Tensor:
    """Solve an upper triangle by halves, which leaves most of the work to matmul."""
    size = a.size(-1)
    if size == 1:
        return b / a
    # Elimination finds nothing to do in an upper triangle, but refuses a zero on its diagonal.
    if size <= _SMALL_TRIANGLE and diagonal_of(a).all():
        return compute("linalg.solve_triangular", np.linalg.solve, a, b)
    half = size // 2
    low = _back_substitute(a[..., half:, half:], b[..., half:, :])
    high = _back_substitute(a[..., :half, :half], b[..., :half, :] - a[..., :half, half:] @ low)
    return cat([high, low], -2)


@rule("LinalgSolveTriangularBackward0")
def _triangular_backward(
    grad: Tensor, needs: Needs, a: Tensor, x: Tensor, upper: bool
) -> tuple[Any, Tensor]:
    grad_b = solve_triangular(a.mH, grad, upper=not upper)
    return -(grad_b @ x.mH) if needs[0] else None, grad_b


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, reading only the upper or the lower triangle."""
    check_matrices("linalg.solve_triangular", input, B, square=True)
    if not left:
        return solve_triangular(input.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    _check_system("linalg.solve_triangular", input, B)
    a = input.triu(int(unitriangular)) if upper else input.tril(-int(unitriangular))
    a = a + identity_like(a) if unitriangular else a
    if upper:
        x = _back_substitute(alias(a), alias(B))
    else:
        x = _back_substitute(alias(a).flip(-2, -1), alias(B).flip(-2)).flip(-2)
    return record(x, _triangular_backward, (a, B), a, saved_result(x), upper)


def _cofactors(a: Any) -> Any:
    """The derivative of the determinant, from an SVD so that it holds for singular matrices too."""
    u, values, vh = np.linalg.svd(a)
    own = np.diag(np.ones_like(values, bool, shape=a.shape[-1:]))
    others = np.where(own, 1, values[..., None, :]).prod(-1)
    phase = np.linalg.det(u @ vh)[..., None, None]
    return phase.conj() * (u * others[..., None, :]) @ vh


@rule("LinalgDetBackward0")
def _det_backward(grad: Tensor, needs: Needs, a: Tensor, result: Tensor) -> tuple[Tensor]:
    if result.all():
        return (as_scale(grad * result.conj()) * inverse(a).mH,)
    cofactors = compute("linalg.det", _cofactors, a)
    return (as_scale(grad) * record(cofactors, _singular_twice, (a,)),)


@rule("LinalgDetBackwardBackward0")
def _singular_twice(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    raise NotImplementedError("linalg.det: no second derivative at a singular matrix")


@op(out=True)
def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    check_matrices("linalg.det", input, square=True)
    result = compute("linalg.det", np.linalg.det, input)
    return record(result, _det_backward, (input,), input, saved_result(result))


@rule("LinalgSlogdetBackward0")
def _slogdet_backward(grads: Gradients, needs: Needs, a: Tensor, sign: Tensor) -> tuple[Any]:
    scale = grads.get(1)
    if 0 in grads and sign.is_complex():
        turn = (grads[0].conj() * sign).imag * -1j
        scale = turn if scale is None else scale + turn
    if scale is None:
        return (None,)
    singular = as_scale(sign == 0)
    inverted = inverse(identity_like(a).where(singular, a)).masked_fill(singular, float("nan"))
    return (as_scale(scale) * inverted.mH,)


@op(out=True)
def slogdet(input: Tensor) -> Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
    check_matrices("linalg.slogdet", input, square=True)
    results = compute("linalg.slogdet", np.linalg.slogdet, input)
    record_several(results, _slogdet_backward, (input,), input, saved_result(results[0]))
    return _SignAndLog(results)


@op
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN where a real one is negative."""
    sign, magnitude = slogdet(input)
    return (
        magnitude + sign.log()
        if sign.is_complex()
        else magnitude.masked_fill(sign < 0, float("nan"))
    )


@op(out=True)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; a negative `n` inverts it first."""
    if input._spec.ndim < 2 or input.size(-1) != input.size(-2):
        raise RuntimeError(f"linalg.matrix_power: expected square matrices, but got {input._spec}")
    if n == 0:
        return input.clone().copy_(identity_like(input))
    base = inverse(input) if n < 0 else input.clone()
    result = base
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@op(out=True)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    check_matrices("linalg.matrix_exp", input, square=True)
    if not input.numel():
        return input.clone()
    wide = input.to(dtypes.complex128 if input.is_complex() else dtypes.float64)
    # Halve each matrix until its series converges within 18 terms, then square the sum back.
    halvings = wide.detach().abs().sum(-1).amax(-1).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    scaled = wide * as_scale(0.5**halvings)
    result = identity = identity_like(wide)
    for term in range(18, 0, -1):
        result = identity + scaled @ result / term
    for done in range(int(halvings.max())):
        result = (result @ result).where(as_scale(halvings > done), result)
    return result.to(input.dtype)


def with_status(routine: Any, a: Tensor, status_of: Any) -> tuple[Tensor, Tensor]:
    """For the `_ex` forms: NaN and a positive status, in place of an error, where a matrix fails."""
    try:
        return routine(a), a.new_zeros(a.shape[:-2], dtype=dtypes.int32)
    except LinAlgError:
        if a.ndim == 2:
            return a * float("nan"), a.new_full((), status_of(a.detach()), dtype=dtypes.int32)
    results, statuses = zip(*(with_status(routine, each, status_of) for each in a), strict=True)
    return stack(results), stack(statuses)
