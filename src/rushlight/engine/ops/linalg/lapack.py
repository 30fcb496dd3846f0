"""What the linear algebra ops share: checks, and calls to the array library's LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend.arrays import computed
from rushlight.engine.ops.shape.copying import filler
from rushlight.lazy import np


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive-definite, or made an algorithm fail."""


def check_matrices(name: str, first: Tensor, *others: Tensor, square: bool = False) -> None:
    """Raise unless all are stacks of matrices of one dtype that LAPACK knows, the first square."""
    check_specs(name, square, first._spec, *[each._spec for each in others] if others else ())


@planner
def check_specs(name: str, square: bool, *given: Spec) -> None:
    specs, first = list(given), given[0]
    backend.device_of(name, specs)
    if any(spec.ndim < 2 for spec in specs) or (square and first.shape[-1] != first.shape[-2]):
        raise RuntimeError(f"{name}: expected {'square ' * square}matrices, but got {specs}")
    if first.dtype.element.kind != "f" or any(spec.dtype is not first.dtype for spec in specs):
        raise RuntimeError(
            f"{name}: expected one dtype, float or complex, of 32 bits or more, not {specs}"
        )


def compute(name: str, routine: Callable[..., Any], *tensors: Tensor, **options: Any) -> Any:
    """`routine` of the tensors as arrays. Its new arrays come back as tensors without history."""
    try:
        return computed(routine, tensors, options)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{name}: {str(error).lower()}, given {tensors[0]._spec}") from None


def has_kernel(spec: Spec, path: str) -> bool:
    """Whether a routine of our own serves these matrices."""
    return spec.dtype.is_floating_point and backend.offers(spec.device, path)


@planner
def diagonal_spec(matrix: Spec) -> Spec:
    shape, strides = matrix.shape, matrix.strides
    return matrix.viewed((*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])))


@planner
def _plan_identity(matrix: Spec) -> tuple[Launch, Launch, Spec]:
    diagonal = diagonal_spec(matrix.fresh())
    return filler(matrix.fresh(), bool, False), filler(diagonal, bool, True), diagonal


def identity_like(matrix: Tensor) -> Tensor:
    new, fill, diagonal = _plan_identity(matrix._spec)
    identity: Tensor = new(False)
    fill(make(diagonal, identity._storage), True)
    return identity


def diagonal_of(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def as_scale(numbers: Tensor) -> Tensor:
    """One number a matrix, shaped to broadcast over the stack."""
    return numbers.unsqueeze(-1).unsqueeze(-1)
