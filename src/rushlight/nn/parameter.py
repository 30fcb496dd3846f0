"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.tensor import Tensor, alias, make

__all__ = ["Buffer", "Parameter"]


def _source(name: str, data: Tensor | None) -> Tensor:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(data).__name__}")
    return rushlight.empty(0) if data is None else data


class Parameter(Tensor):
    """A leaf over the memory of `data`, which a module lists among its `parameters()`."""

    _is_param = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        data = _source("Parameter", data)
        if data.is_sparse:
            return data._as_class(cls).requires_grad_(requires_grad)  # type: ignore[attr-defined]
        return make(data._spec, data._storage, data._offset, cls).requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done everything, also for subclasses that take other arguments."""

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Parameter containing:\n{super().__repr__()}"


class _ByMark(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        marked = isinstance(instance, Tensor) and getattr(instance, "_is_buffer", False)
        return (cls is Buffer and marked) or super().__instancecheck__(instance)


class Buffer(Tensor, metaclass=_ByMark):
    """Marks a plain tensor, so that assigning it to a module does what `register_buffer` does."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _source("Buffer", data)
        tensor = alias(data).requires_grad_(data.requires_grad)
        vars(tensor).update(persistent=persistent, _is_buffer=True)
        return tensor
