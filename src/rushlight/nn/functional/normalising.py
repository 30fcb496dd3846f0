"""Normalisation."""

from __future__ import annotations

from typing import Any


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Zero mean and unit variance over the last dimensions."""
    dims = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(dims, True)
    result = centred * ((centred * centred).mean(dims, True) + eps).rsqrt()
    result = result if weight is None else result * weight
    return result if bias is None else result + bias
