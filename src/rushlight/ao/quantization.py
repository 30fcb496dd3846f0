"""Turns a trained model's Linear layers into ones with int8 weights."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import rushlight
from rushlight import nn
from rushlight.ao._qconfig import (
    check_dtype,
    default_dynamic_qconfig,
    float16_dynamic_qconfig,
    per_channel_dynamic_qconfig,
)
from rushlight.ao.nn.quantized import dynamic
from rushlight.engine.runtime import buffers
from rushlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from rushlight.nn.utils.parametrize import type_before_parametrizations

__all__ = [
    "default_dynamic_qconfig",
    "float16_dynamic_qconfig",
    "per_channel_dynamic_qconfig",
    "quantize_dynamic",
]

_RECURRENT = (nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
# What PyTorch would replace. None marks a layer that has no quantized form here.
_MAPPING: dict[type, Any] = {
    nn.Linear: dynamic.Linear,
    NonDynamicallyQuantizableLinear: dynamic.Linear,
    **dict.fromkeys((*_RECURRENT, nn.Embedding, nn.EmbeddingBag)),
}


def quantize_dynamic(
    model: Any,
    qconfig_spec: Any = None,
    dtype: Any = rushlight.qint8,
    mapping: Any = None,
    inplace: bool = False,
) -> Any:
    """The model in eval mode, with chosen submodules replaced by ones that have int8 weights.

    qconfig_spec: a set of classes and of submodules' names, or a dict from those to a qconfig or
        None. A submodule takes its name's choice, or else its class's, or else its parent's.
    mapping: from a class to the one whose `from_float` replaces it.
    """
    if qconfig_spec is None:
        qconfig_spec = {nn.Linear, *_RECURRENT}
    if isinstance(qconfig_spec, (set, frozenset)):
        check_dtype(dtype)
        qconfig_spec = dict.fromkeys(qconfig_spec, default_dynamic_qconfig)
    if not isinstance(qconfig_spec, Mapping):
        raise TypeError(f"qconfig_spec must be a set or a dict, not {type(qconfig_spec).__name__}")
    model = model if inplace else copy.deepcopy(model)
    _replace_layers(model, qconfig_spec, _MAPPING if mapping is None else mapping)
    buffers.release()  # the floats' memory would otherwise wait for reuse
    return model.eval()


def _replace_layers(model: Any, spec: Any, mapping: Any) -> None:
    chosen = [*_chosen(model, "", None, spec, mapping)]
    # All are made before any is put in, so that an error leaves the model as it was.
    made: dict[tuple[int, int], Any] = {}  # a layer that has two paths stays one
    for path, layer, qconfig in chosen:
        if (key := (id(layer), id(qconfig))) not in made:
            made[key] = _converted(layer, path, qconfig, mapping)
    for path, layer, qconfig in chosen:
        model.set_submodule(path, made[id(layer), id(qconfig)])


def _chosen(module: Any, path: str, inherited: Any, spec: Any, mapping: Any) -> Any:
    """The path, the layer and the qconfig of each submodule that is to be replaced."""
    cls = type_before_parametrizations(module)
    qconfig = getattr(module, "qconfig", spec.get(path, spec.get(cls, inherited)))
    if path and qconfig is not None and cls in mapping:
        yield path, module, qconfig
        return
    for name, child in module._modules.items():
        if child is not None:
            yield from _chosen(child, f"{path}.{name}" if path else name, qconfig, spec, mapping)


def _converted(layer: Any, path: str, qconfig: Any, mapping: Any) -> Any:
    cls = type_before_parametrizations(layer)
    if mapping[cls] is None:
        raise NotImplementedError(
            f"quantize_dynamic: rushlight can't quantize the {cls.__name__} {path!r}. To quantize "
            "only the Linear layers, pass qconfig_spec={torch.nn.Linear}"
        )
    configured = object.__new__(type(layer))  # `copy.copy` refuses a parametrized layer
    vars(configured).update(vars(layer), qconfig=qconfig)
    made = mapping[cls].from_float(configured)
    for key, hook in layer._forward_pre_hooks.items():
        takes_kwargs = key in layer._forward_pre_hooks_with_kwargs
        made.register_forward_pre_hook(hook, with_kwargs=takes_kwargs)
    for key, hook in layer._forward_hooks.items():
        takes_kwargs = key in layer._forward_hooks_with_kwargs
        always = key in layer._forward_hooks_always_called
        made.register_forward_hook(hook, with_kwargs=takes_kwargs, always_call=always)
    return made
