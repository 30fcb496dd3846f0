"""Replaces a module's tensors without the checks of assignment."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.utils.stateless import _slot

_MISSING: Any = object()  # stands for an attribute that does not exist


def swap_tensor(module: Module, name: str, tensor: Any, allow_missing: bool = False) -> Any:
    """Put a tensor in the place of a parameter, buffer or attribute, and return what was there."""
    if not isinstance(module, Module):
        raise TypeError(f"swap_tensor: expected a module, not {type(module).__name__}")
    if not name or "." in name:
        raise KeyError(f"swap_tensor: {name!r} is not the name of an attribute")
    table, _ = _slot(module, name)
    before = table.get(name, _MISSING)
    if before is _MISSING and not allow_missing:
        raise AttributeError(f"{type(module).__name__} has no attribute {name!r}")
    for value in (tensor, before):
        if not (value is None or value is _MISSING or isinstance(value, Tensor)):
            raise TypeError(f"swap_tensor: {name!r} must be a tensor, not {type(value).__name__}")
    if tensor is _MISSING:
        table.pop(name, None)
    else:
        table[name] = tensor
    return before


def set_tensor(module: Module, name: str, tensor: Tensor | None) -> None:
    """As `swap_tensor`, whether or not the attribute exists."""
    swap_tensor(module, name, tensor, allow_missing=True)
