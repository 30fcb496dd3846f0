"""What `import functorch` gives: `torch.func` under its former name, and its former modules."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from rushlight import __version__ as __version__
from rushlight.core.tensor import Tensor
from rushlight.func import *  # noqa: F403
from rushlight.func import functional_call, stack_module_state
from rushlight.nn.modules.module import Module

Tensors = tuple[Tensor, ...]


class _Stateless(Module):
    """Holds a copy of a model, whose tensors are given with each call."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.param_names = tuple(dict(model.named_parameters()))
        self.buffer_names = tuple(dict(model.named_buffers()))
        vars(self)["stateless_model"] = deepcopy(model)  # unregistered, so it lends no parameters

    def train(self, mode: bool = True) -> Any:
        self.stateless_model.train(mode)
        return super().train(mode)

    def _run(self, tensors: Sequence[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = dict(zip(self.param_names + self.buffer_names, tensors, strict=True))
        return functional_call(self.stateless_model, state, args, kwargs)


class FunctionalModule(_Stateless):
    """Is called with a model's parameters, and then its arguments."""

    def forward(self, params: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return self._run(params, args, kwargs)


class FunctionalModuleWithBuffers(_Stateless):
    """Is called with a model's parameters, its buffers, and then its arguments."""

    def forward(
        self, params: Sequence[Tensor], buffers: Sequence[Tensor], *args: Any, **kwargs: Any
    ) -> Any:
        return self._run([*params, *buffers], args, kwargs)


def _parameters(function: _Stateless, disable_autograd_tracking: bool) -> Tensors:
    parameters = tuple(function.stateless_model.parameters())
    if disable_autograd_tracking:
        for each in parameters:
            each.requires_grad_(False)
    return parameters


def make_functional(
    model: Module, disable_autograd_tracking: bool = False
) -> tuple[FunctionalModule, Tensors]:
    """A model as a function of its parameters, and copies of those."""
    if list(model.buffers()):
        raise RuntimeError(
            "make_functional: the model has buffers; use make_functional_with_buffers"
        )
    function = FunctionalModule(model)
    return function, _parameters(function, disable_autograd_tracking)


def make_functional_with_buffers(
    model: Module, disable_autograd_tracking: bool = False
) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """A model as a function of its parameters and buffers, and copies of those."""
    function = FunctionalModuleWithBuffers(model)
    buffers = tuple(function.stateless_model.buffers())
    return function, _parameters(function, disable_autograd_tracking), buffers


def combine_state_for_ensemble(
    models: Sequence[Module],
) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """One function for like models, and their parameters and buffers stacked for `vmap`."""
    parameters, buffers = stack_module_state(models)
    stacked = tuple(each.detach() for each in parameters.values())
    return FunctionalModuleWithBuffers(models[0]), stacked, tuple(buffers.values())
