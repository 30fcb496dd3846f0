"""Square brackets."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.ops.registry import method
from rushlight.ops.slicing import basic_view


@method(name="__getitem__", direct=True)
def get_item(input: Tensor, key: Any) -> Tensor:
    found = basic_view(input, key if type(key) is tuple else (key,))
    if found is None:
        raise NotImplementedError("indexing with tensors")
    return found


@method(name="__setitem__", direct=True)
def set_item(input: Tensor, key: Any, value: Any) -> None:
    get_item(input, key).copy_(value)
