"""What the linear algebra ops share: checks, and calls to the array library's LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import backends
from rushlight.backends.arrays import computed
from rushlight.core.tensor import Tensor
from rushlight.lazy import np


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive-definite, or made an algorithm fail."""


def check_matrices(name: str, *tensors: Tensor, square: bool = False) -> None:
    """Raise unless all are stacks of matrices of one dtype that LAPACK knows, the first square."""
    specs = [tensor._spec for tensor in tensors]
    backends.device_of(name, specs)
    first = specs[0]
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


def identity_like(matrix: Tensor) -> Tensor:
    identity = matrix.new_zeros(matrix.shape)
    identity.diagonal(0, -2, -1).fill_(1)
    return identity


def diagonal_of(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def as_scale(numbers: Tensor) -> Tensor:
    """One number a matrix, shaped to broadcast over the stack."""
    return numbers.unsqueeze(-1).unsqueeze(-1)
