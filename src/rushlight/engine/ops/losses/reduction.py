"""The `reduction` argument of losses, and the two flags that it replaced."""

from __future__ import annotations

import warnings

from rushlight.core.tensor import Tensor

REDUCTIONS = ("none", "mean", "sum")


def get_enum(reduction: str) -> int:
    """The position of `reduction` among none, mean and sum."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return REDUCTIONS.index(reduction)


def chosen(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless one of the older flags is given and overrides it."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        reduction = "none"
    else:
        reduction = "mean" if size_average is None or size_average else "sum"
    advice = f"size_average and reduce are deprecated; pass reduction={reduction!r}"
    warnings.warn(advice, stacklevel=3)
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The losses themselves, their mean or their sum."""
    if not get_enum(reduction):
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()
