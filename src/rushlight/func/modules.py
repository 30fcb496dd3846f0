"""Calls a module as a function of its tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.batchnorm import _BatchNorm
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import stateless
from rushlight.utils._pytree import tree_map


def functional_call(
    module: Module, parameter_and_buffer_dicts: Any, *args: Any, **options: Any
) -> Any:
    """`module(*args, **kwargs)` with its tensors replaced by those of a dict, or of several."""
    given = parameter_and_buffer_dicts
    tables = [given] if isinstance(given, Mapping) else given
    merged = {name: value for table in tables for name, value in table.items()}
    if len(merged) != sum(map(len, tables)):
        raise ValueError("functional_call: a name appears in more than one dict")
    return stateless.functional_call(module, merged, *args, **options)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], ...]:
    """The parameters and the buffers of like models, each stacked into a new leaf."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected models of one class, in one mode")

    def stacked(*tensors: Tensor) -> Tensor:
        return rushlight.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)

    states = [(dict(model.named_parameters()), dict(model.named_buffers())) for model in models]
    return tree_map(stacked, *states)


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Make every batch norm in a model keep no running statistics, which samples can't share."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.track_running_stats = False
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, None)
    return root
