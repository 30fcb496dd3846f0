"""Forward rules for the ops that read or replace chosen elements."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import (
    TRANSPOSE,
    Call,
    applied_to_tangents,
    jointly_linear,
    linear,
    rule,
)
from rushlight.engine.transforms.forward.links import Link
from rushlight.engine.transforms.forward.shape import again, follow

linear("gather index_select masked_select take take_along_dim")
jointly_linear("index_add index_copy index_put masked_scatter put scatter_add")


@rule("__getitem__", always=True)
def _getitem(call: Call, input: Tensor, key: Any) -> Any:
    result = call.run()
    if not input._spec.dtype.differentiable:
        return result
    return follow(call, input, result, Link(again(call)))


@rule("scatter")
def _scatter(call: Call, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 4 or not isinstance(args[3], Tensor):
        return TRANSPOSE
    return applied_to_tangents(call)
