"""Between a model's parameters and one flat vector."""

from __future__ import annotations

from collections.abc import Iterable

import rushlight
from rushlight.core.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' elements, in order."""
    return rushlight.cat([each.reshape(-1) for each in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Point the parameters at consecutive parts of `vec`, whose memory they then share."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, but got {type(vec).__name__}")
    listed, start = list(parameters), 0
    needed = sum(each.numel() for each in listed)
    if len(vec) < needed:
        raise RuntimeError(f"vector_to_parameters: {needed} elements are needed, not {len(vec)}")
    for each in listed:
        each.data = vec[start : start + each.numel()].view(each.shape)
        start += each.numel()
