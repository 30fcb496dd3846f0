"""Activation functions."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.ops import activations
from rushlight.ops.registry import FUNCTIONS

__all__ = ["relu", "relu_", "sigmoid", "tanh"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero where it is negative."""
    return relu_(input) if inplace else activations.relu(input)


def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return FUNCTIONS["relu_"](input)


def sigmoid(input: Tensor) -> Tensor:
    """The logistic function of each element."""
    return activations.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return activations.tanh(input)
