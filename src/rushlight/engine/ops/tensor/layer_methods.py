"""The layers' functions that are also methods. The layers load when one is first called."""

from __future__ import annotations

from importlib import import_module

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import method, op


@op(out=True)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """See `nn.functional.hardshrink`."""
    return import_module("rushlight.engine.ops.layers.activations").hardshrink(input, lambd)


@method
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """See `nn.functional.prelu`."""
    return import_module("rushlight.engine.ops.layers.activations").prelu(input, weight)
