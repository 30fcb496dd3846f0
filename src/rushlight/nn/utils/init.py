"""Builds a module without the cost of initialising it."""

from __future__ import annotations

import inspect
from typing import Any

from rushlight.nn.modules.module import Module

__all__ = ["skip_init"]


def skip_init(module_cls: type[Module], *args: Any, **kwargs: Any) -> Any:
    """A module whose tensors hold whatever was in their memory. It draws no random numbers."""
    if (
        not issubclass(module_cls, Module)
        or "device" not in inspect.signature(module_cls).parameters
    ):
        raise RuntimeError(f"skip_init: {module_cls.__name__} is not a Module that takes a device")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **kwargs, device="meta").to_empty(device=device)
