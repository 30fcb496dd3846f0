"""Sharing memory with NumPy."""

from __future__ import annotations

from typing import Any

from rushlight.backends.arrays import adopter, to_array
from rushlight.core.tensor import Tensor
from rushlight.ops.registry import function, method


@function
def from_numpy(ndarray: Any) -> Tensor:
    """A tensor over the array's memory."""
    return adopter(ndarray.dtype, ndarray.shape, ndarray.strides)(ndarray)


@method
def numpy(input: Tensor) -> Any:
    """An array over the tensor's memory."""
    return to_array(input)
