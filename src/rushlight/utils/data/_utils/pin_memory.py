"""Puts a batch's tensors in page-locked memory."""

from __future__ import annotations

from collections.abc import MutableMapping
from copy import copy
from typing import Any


def pin_memory(data: Any, device: Any = None) -> Any:
    """The same structure, with whatever has a `pin_memory` method replaced by its result."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    if isinstance(data, MutableMapping):
        pinned = copy(data)
        pinned.update({key: pin_memory(value) for key, value in data.items()})
        return pinned
    if isinstance(data, tuple) and hasattr(data, "_fields"):
        return type(data)(*map(pin_memory, data))
    return [*map(pin_memory, data)] if isinstance(data, (tuple, list)) else data
