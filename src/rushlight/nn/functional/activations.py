"""Activation functions."""

from __future__ import annotations

import rushlight
from rushlight.core.tensor import Tensor

__all__ = ["relu", "relu_", "sigmoid", "tanh"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero where it is negative."""
    return rushlight.relu_(input) if inplace else rushlight.relu(input)


def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return rushlight.relu_(input)


def sigmoid(input: Tensor) -> Tensor:
    """The logistic function of each element."""
    return rushlight.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return rushlight.tanh(input)
