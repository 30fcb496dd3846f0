"""Learns a weight's length and direction apart, through a hook. See also `parametrizations`."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter, is_lazy

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]
_Module = TypeVar("_Module", bound=Module)


class WeightNorm:
    """The hook that recomputes the weight before each call."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        direction, length = getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g")
        return rushlight._weight_norm(direction, length, self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def apply(cls, module: Module, name: str, dim: int | None) -> WeightNorm:
        hook, weight = cls(name, dim), take_parameter(module, cls, name)
        module.register_parameter(
            f"{name}_g", Parameter(rushlight.norm_except_dim(weight, 2, hook.dim))
        )
        module.register_parameter(f"{name}_v", Parameter(weight))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Module) -> None:
        weight = self.compute_weight(module)
        for suffix in ("", "_g", "_v"):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight))


def _hook_ids(module: Module, cls: type[Any], name: str) -> list[int]:
    hooks = module._forward_pre_hooks.items()
    return [key for key, hook in hooks if isinstance(hook, cls) and hook.name == name]


def take_parameter(module: Module, cls: type[Any], name: str) -> Parameter:
    """Remove and return the parameter that a hook of class `cls` is to compute."""
    if _hook_ids(module, cls, name):
        raise RuntimeError(f"'{name}' of {module._get_name()} has a {cls.__name__} already")
    weight: Parameter = getattr(module, name)
    if weight is None or is_lazy(weight):
        raise ValueError(f"{cls.__name__}: '{name}' of {module._get_name()} has no values")
    del module._parameters[name]
    return weight


def take_hook(module: Module, cls: type[Any], name: str) -> Any:
    """Remove and return the hook of class `cls` that computes `name`."""
    for key in _hook_ids(module, cls, name):
        return module._forward_pre_hooks.pop(key)
    raise ValueError(f"'{name}' of {module._get_name()} has no {cls.__name__}")


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Replace a parameter by `name_g`, the lengths of its slices along `dim`, and `name_v`."""
    message = "nn.utils.weight_norm is deprecated; use nn.utils.parametrizations.weight_norm"
    warnings.warn(message, FutureWarning, stacklevel=2)
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    take_hook(module, WeightNorm, name).remove(module)
    return module
