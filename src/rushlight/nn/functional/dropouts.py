"""Dropout of elements and of channels."""

from __future__ import annotations

import warnings

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import functional
from rushlight.engine.ops.layers.dropout import drop


def _check(name: str, input: Tensor, p: float) -> None:
    if p < 0 or p > 1:
        raise ValueError(f"{name}: the probability must be between 0 and 1, but is {p}")
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}")


@functional
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest to keep the mean."""
    if not (0 <= p <= 1 and isinstance(input, Tensor)):
        _check("dropout", input, p)
    return drop("dropout", input, p, True, in_place=inplace) if training else input


def _channels(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, batched: bool
) -> Tensor:
    batch = input if batched else input.unsqueeze(0)
    result = drop(name, batch, p, training, by_channel=True, in_place=inplace)
    return input if inplace else result if batched else result.squeeze(0)


@functional
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, L] or [C, L]."""
    _check("dropout1d", input, p)
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, but got {input._spec}")
    return _channels("dropout1d", input, p, training, inplace, input.ndim == 3)


@functional
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, H, W]."""
    _check("dropout2d", input, p)
    if input.ndim != 4:
        advice = f"dropout2d: {input._spec} is read as [N, C, ...]; prefer dropout or dropout1d"
        warnings.warn(advice, stacklevel=2)
    return _channels("dropout2d", input, p, training, inplace, True)


@functional
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, D, H, W] or [C, D, H, W]."""
    _check("dropout3d", input, p)
    if input.ndim not in (4, 5):
        warnings.warn(f"dropout3d: {input._spec} is read as [C, ...]", stacklevel=2)
    return _channels("dropout3d", input, p, training, inplace, input.ndim == 5)


@functional
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout that keeps the mean and variance of SELU's outputs."""
    _check("alpha_dropout", input, p)
    return drop("alpha_dropout", input, p, training, alpha=True, in_place=inplace)


@functional
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels."""
    name = "feature_alpha_dropout"
    _check(name, input, p)
    return drop(name, input, p, training, by_channel=True, alpha=True, in_place=inplace)
