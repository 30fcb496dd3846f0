"""What modules and optimizers do to the gradients of many leaves at once."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight.core.tensor import Tensor


def clear_grads(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop the gradients, or cut off their history and fill them with zeros."""
    for leaf in leaves:
        if set_to_none:
            leaf._grad = None
        elif (grad := leaf._grad) is not None:
            (grad.requires_grad_(False) if grad.is_leaf else grad.detach_()).zero_()
