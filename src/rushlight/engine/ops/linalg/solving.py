"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.results import result_type
from rushlight.core.shapes import broadcast
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.registry import FUNCTIONS, op
from rushlight.engine.graph.nodes import (
    Gradients,
    Needs,
    pass_zeros,
    relabelled,
    rule,
    saved_result,
)
from rushlight.engine.graph.recording import copied, record, record_several
from rushlight.engine.ops.linalg.addmm import baddbmm
from rushlight.engine.ops.linalg.lapack import (
    LinAlgError,
    as_scale,
    check_matrices,
    check_specs,
    compute,
    diagonal_of,
    has_kernel,
    identity_like,
)
from rushlight.engine.ops.reductions.norms import vector_norm
from rushlight.engine.ops.shape.joining import cat, stack
from rushlight.lazy import np

_SMALL_TRIANGLE = 48
(_constant_backward,) = relabelled(pass_zeros, "CopyBackwards")
_SignAndLog = result_type("linalg_slogdet", "sign logabsdet")


@rule("LinalgInvExBackward0")
def _inverse_backward(grad: Tensor, needs: Needs, result: Tensor) -> tuple[Tensor]:
    return (-(result.mH @ grad @ result.mH),)


@op(out=True)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix."""
    check_matrices("linalg.inv", input, square=True)
    result = compute("linalg.inv", np.linalg.inv, input)
    if input._node is not None:
        record(result, _inverse_backward, (input,), saved_result(result))
    return result


@rule("LinalgSolveExBackward0")
def _solve_backward(grad: Tensor, needs: Needs, a: Tensor, x: Tensor) -> tuple[Any, Tensor]:
    grad_b = _solve(a.mH, grad)
    return -(grad_b @ x.mH) if needs[0] else None, grad_b


@planner
def solution_spec(name: str, a: Spec, b: Spec) -> Spec:
    """Raises unless the two make a system of equations."""
    check_specs(name, True, a, b)
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(f"{name}: {a} and {b} do not make a system of equations")
    return a.fresh(shape=broadcast(name, a.shape[:-2], b.shape[:-2]) + b.shape[-2:])


def _solve(a: Tensor, b: Tensor) -> Tensor:
    solution_spec("linalg.solve", a._spec, b._spec)
    x = compute("linalg.solve", np.linalg.solve, a, b)
    if a._node is not None or b._node is not None:
        record(x, _solve_backward, (a, b), copied(a), saved_result(x))
    return x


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


def _by_halves(a: Tensor, b: Tensor, upper: bool, unit: bool, left: bool) -> Tensor:
    if not left:
        return alias(_by_halves(a.mT, b.mT, not upper, unit, True).mT)
    a, b = alias(a), alias(b)
    a = a.triu(int(unit)) if upper else a.tril(-int(unit))
    a = a + identity_like(a) if unit else a
    if upper:
        return _back_substitute(a, b)
    return _back_substitute(a.flip(-2, -1), b.flip(-2)).flip(-2)


@planner
def _plan_triangular(a: Spec, b: Spec, upper: bool, unit: bool, left: bool) -> Launch:
    name = "linalg.solve_triangular"
    result = solution_spec(name, a, b) if left else solution_spec(name, a, b.flipped()).flipped()
    if not has_kernel(a, "lu.solve"):
        return lambda a, b: _by_halves(a, b, upper, unit, left)
    return backend.plan("lu.solve", Call(name, [result], [a, b]), upper, unit, left)


@rule("LinalgSolveTriangularBackward0")
def _triangular_backward(
    grad: Tensor, needs: Needs, a: Tensor, x: Tensor, upper: bool, unit: bool, left: bool
) -> tuple[Any, Tensor]:
    grad_b = solve_triangular(a.mH, grad, upper=not upper, left=left, unitriangular=unit)
    if not needs[0]:
        return None, grad_b
    whole = -grad_b @ x.mH if left else x.mH @ -grad_b
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit)), grad_b


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, reading only the upper or the lower triangle."""
    options = bool(upper), bool(unitriangular), bool(left)
    x: Tensor = _plan_triangular(input._spec, B._spec, *options)(input, B)
    if input._node is not None or B._node is not None:
        record(x, _triangular_backward, (input, B), input, saved_result(x), *options)
    return x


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
    if input._node is not None:
        record(result, _det_backward, (input,), copied(input), saved_result(result))
    return result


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
    if input._node is not None:
        record_several(
            results, _slogdet_backward, (input,), copied(input), saved_result(results[0])
        )
    return _SignAndLog(results)


@op
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN where a real one is negative."""
    sign, magnitude = slogdet(input)
    if sign.is_complex():
        return magnitude + sign.log()
    return magnitude.masked_fill(sign < 0, math.nan)


@op(out=True)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; a negative `n` inverts it first."""
    shape = input._spec.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise RuntimeError(f"linalg.matrix_power: expected square matrices, but got {input._spec}")
    if n == 0:
        result = identity_like(input)
        return result if input._node is None else record(result, _constant_backward, (input,))
    result = base = inverse(input) if n < 0 else input.clone() if n == 1 else input
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@planner
def _series(dtype: dtypes.dtype, device: Any) -> Tensor:
    """The exponential's first twenty coefficients, four to a row."""
    terms = [[1 / math.factorial(first + at) for at in range(4)] for first in range(0, 20, 4)]
    return FUNCTIONS["tensor"](terms, dtype=dtype, device=device)


def _small_exp(a: Tensor) -> Tensor:
    """Of a stack with norms up to 1: a polynomial in the fourth power, of cubic coefficients."""
    square = a @ a
    powers, fourth = stack([identity_like(a), a, square, square @ a]), square @ square
    cubics = _series(a._spec.dtype, a._spec.device) @ powers.view(4, -1)
    result, *others = cubics.view(-1, *a._spec.shape).unbind()[::-1]
    for cubic in others:
        result = baddbmm(cubic, fourth, result)
    return result


@op(out=True)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    check_matrices("linalg.matrix_exp", input, square=True)
    if not input.numel():
        return input.clone()
    wide = input.to(dtypes.complex128 if input.is_complex() else dtypes.float64)
    wide = wide.reshape(-1, *input._spec.shape[-2:])
    # Halve each matrix until its series converges quickly, then square the sum back.
    norms = vector_norm(alias(wide), 1, -1, True).amax(-2, True)
    halvings = norms.log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    fewest, most = (int(each) for each in halvings.aminmax())
    result = _small_exp(wide * 0.5**halvings)
    for done in range(most):
        squared = result @ result
        result = squared if done < fewest else squared.where(halvings > done, result)
    return result.view(input._spec.shape).to(input.dtype)


def with_status(routine: Any, a: Tensor, status_of: Any) -> tuple[Tensor, Tensor]:
    """For the `_ex` forms: NaN and a positive status, in place of an error, where a matrix fails."""
    try:
        return routine(a), a.new_zeros(a.shape[:-2], dtype=dtypes.int32)
    except LinAlgError:
        if a.ndim == 2:
            return a * float("nan"), a.new_full((), status_of(a.detach()), dtype=dtypes.int32)
    results, statuses = zip(*(with_status(routine, each, status_of) for each in a), strict=True)
    return stack(results), stack(statuses)
