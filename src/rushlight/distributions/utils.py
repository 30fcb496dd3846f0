"""What distributions, including users' own, have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight.core.dtypes import dtype
from rushlight.core.tensor import Tensor, number_kind
from rushlight.engine.dispatch.pointwise import fused_formula as fused_formula
from rushlight.engine.graph.grad_mode import enable_grad, mode
from rushlight.engine.interception.layers import state, step_of_engine

euler_constant = 0.5772156649015329


def is_watched() -> bool:
    """Whether a transform or a subclass may need to see each op, so that shortcuts are off."""
    return state.are_up


@step_of_engine
def all_true(tests: Tensor) -> bool:
    """Whether every element is; under `vmap`, in every sample."""
    return bool(tests.all())


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    tensors = [each for each in values if isinstance(each, Tensor)]
    if len(tensors) < len(values):
        for each in values:
            if not (isinstance(each, Tensor) or number_kind(type(each))):
                raise ValueError(f"a parameter is a tensor or a number, not {type(each).__name__}")
        kind = tensors[0].dtype if tensors else rushlight.get_default_dtype()
        device = tensors[0].device if tensors else None
        tensors = [
            each if isinstance(each, Tensor) else rushlight.tensor(each, dtype=kind, device=device)
            for each in values
        ]
    for each in tensors:
        if each._spec.shape != tensors[0]._spec.shape:
            return rushlight.broadcast_tensors(*tensors)
    return tuple(tensors)


def _standard_normal(shape: Sequence[int], dtype: dtype, device: Any) -> Tensor:
    return rushlight.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """The sum over the last `dim` dimensions."""
    return value.sum(-1 if dim == 1 else tuple(range(-dim, 0))) if dim else value


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log odds if binary, else from log weights along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """The probabilities, kept one rounding step away from 0 and 1."""
    eps = rushlight.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log odds if binary, else log probabilities; always finite."""
    clamped = clamp_probs(probs)
    return clamped.logit() if is_binary else clamped.log()


def _triangle(size: int, diag: int, device: Any) -> tuple[Tensor, ...]:
    return tuple(rushlight.tril_indices(size, size, diag, device=device))


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of each square matrix on and below diagonal `diag`, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: a matrix of size {size} has no diagonal {diag}")
    return mat[..., *_triangle(size, diag, mat.device)]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above the diagonal."""
    count, above = vec.shape[-1], max(diag, 0)
    # A positive `diag` cuts two corners off a larger triangle.
    size = (math.isqrt(8 * (count + above * (above + 1)) + 1) - 1) // 2 - diag
    rows, columns = _triangle(size, diag, vec.device)
    if len(rows) != count:
        raise ValueError(f"vec_to_tril_matrix: {count} elements don't fill a triangle")
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., rows, columns] = vec
    return matrix


class lazy_property:
    """An attribute that is computed on first use, with gradients on, and then kept."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if mode.enabled:
            value = self.wrapped(instance)
        else:
            with enable_grad():
                value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value
