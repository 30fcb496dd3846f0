"""The wrapper that older programs put around tensors."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor, alias


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """`Variable(data, requires_grad)` is a new leaf over the same memory. Every tensor is one."""

    def __new__(cls, data: Any = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            from warnings import warn

            warn("volatile has no effect; use no_grad()", stacklevel=2)
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable takes a tensor, not {type(data).__name__}")
        return alias(data).requires_grad_(requires_grad)
