"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, NoReturn

import rushlight
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.dispatch.registry import METHODS
from rushlight.engine.interception.overrides import disabled, overriders

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter"]


def _source(name: str, data: Tensor | None) -> Tensor:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(data).__name__}")
    return rushlight.empty(0) if data is None else data


class _ParameterMeta(type):
    """A tensor of any other class can be marked as a Parameter or as a Buffer."""

    def __instancecheck__(cls, instance: Any) -> bool:
        mark = "_is_param" if cls is Parameter else "_is_buffer" if cls is Buffer else ""
        marked = isinstance(instance, Tensor) and getattr(instance, mark, False)
        return marked or super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A leaf over the memory of `data`, which a module lists among its `parameters()`."""

    _is_param = True
    __torch_function__ = disabled

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        data = _source("Parameter", data)
        if data.layout is not strided:
            return data._as_class(cls).requires_grad_(requires_grad)  # type: ignore[attr-defined]
        if cls is Parameter and overriders([data]):  # it keeps its class, and so its overrides
            leaf = data.detach().requires_grad_(requires_grad)
            leaf._is_param = True
            return leaf
        return make(data._spec, data._storage, data._offset, cls).requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done everything, also for subclasses that take other arguments."""

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor, metaclass=_ParameterMeta):
    """Marks a plain tensor, so that assigning it to a module does what `register_buffer` does."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _source("Buffer", data)
        tensor = data.detach().requires_grad_(data.requires_grad)
        vars(tensor).update(persistent=persistent, _is_buffer=True)
        return tensor


_CONVERSIONS = ("to", "cpu", "cuda", "half", "bfloat16", "float", "double")
_NEED_NO_VALUES = {
    *_CONVERSIONS,
    *("copy_", "is_complex", "is_floating_point", "requires_grad_", "size"),
    *("__copy__", "__deepcopy__", "__getstate__", "__reduce_ex__"),
}


class UninitializedTensorMixin:
    """A placeholder that has a dtype and a device, and gets its shape from `materialize`."""

    cls_to_become: type[Tensor]
    __torch_function__ = disabled

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
            raise ValueError(f"{self!r} has no values yet; call its module once first")

        for name, member in METHODS.items():
            inherited = getattr(cls, name, None) is member
            if inherited and callable(member) and name not in _NEED_NO_VALUES:
                setattr(cls, name, refuse)

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of that shape, whose values are still to be set."""
        self.data = rushlight.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @property
    def shape(self) -> Any:
        raise RuntimeError(f"{self!r} has no shape yet; call its module once first")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)


def is_lazy(param: Any) -> bool:
    """Whether this is a placeholder that has not been materialised."""
    return isinstance(param, UninitializedTensorMixin)


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[misc, override]
    """A parameter whose shape is not known yet."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return super().__new__(cls, rushlight.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):  # type: ignore[misc, override]
    """A buffer whose shape is not known yet."""

    cls_to_become = Tensor
    persistent: bool

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: Any = None,
        persistent: bool = True,
    ) -> Any:
        data = rushlight.empty(0, device=device, dtype=dtype)
        tensor = make(data._spec, data._storage, 0, cls).requires_grad_(requires_grad)
        vars(tensor).update(persistent=persistent, _is_buffer=True)
        return tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done everything."""


def _keep_placeholder(name: str) -> None:
    """A module replaces its buffers with their conversions, which must still be placeholders."""

    def convert(self: UninitializedBuffer, *args: Any, **kwargs: Any) -> UninitializedBuffer:
        data = getattr(alias(self), name)(*args, **kwargs)
        return UninitializedBuffer(self.requires_grad, data.device, data.dtype, self.persistent)

    setattr(UninitializedBuffer, name, convert)


for _name in _CONVERSIONS:
    _keep_placeholder(_name)
