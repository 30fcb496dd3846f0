"""Branches and loops as functions, which programs write for a compiler's sake."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def _chosen(pred: Any, first: Any, second: Any) -> Any:
    if isinstance(first, (tuple, list)):
        return type(first)([_chosen(pred, *pair) for pair in zip(first, second, strict=True)])
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        raise RuntimeError(f"cond: the branches give {first._spec} and {second._spec}")
    return first.where(pred, second)


def cond(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """`true_fn(*operands)` if `pred` holds, and otherwise `false_fn(*operands)`.

    Under `vmap`, where `pred` may differ among the samples, both run.
    """
    if hasattr(pred, "with_value"):
        return _chosen(pred.bool().view(()), true_fn(*operands), false_fn(*operands))
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]
) -> Any:
    """Replace the values by `body_fn` of them for as long as `cond_fn` of them holds."""
    values = carried_inputs
    while cond_fn(*values):
        values = body_fn(*values)
    return values
