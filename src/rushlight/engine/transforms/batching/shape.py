"""Batching rules for views, copies and joins."""

from __future__ import annotations

from typing import Any

from rushlight.core.dtypes import dtype
from rushlight.core.shapes import as_shape
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.shape import views
from rushlight.engine.transforms.batching.batched import Batched, aligned
from rushlight.engine.transforms.batching.declaring import Call, leading, nested_rule

leading(
    "clone contiguous to cpu bool byte char bfloat16 short int long half float double cfloat cdouble"
)


def _reshaped(call: Call, input: Batched, shape: tuple[int, ...]) -> Tensor:
    return views.reshaped(input.value, call.sizes + shape)


@nested_rule("view reshape")
def _reshape(call: Call, input: Batched, *sizes: Any, **named: Any) -> Tensor:
    sizes = (*sizes, *[each for each in named.values() if each is not None])
    if len(sizes) == 1 and isinstance(sizes[0], (dtype, type)):
        return call(input.value, sizes[0])
    shape = views.planned(views.inferred, call.entry.op.name, input._spec, sizes)
    return call(input.value, call.sizes + shape)


@nested_rule("unsqueeze")
def _unsqueeze(call: Call, input: Batched, dim: int) -> Tensor:
    return call(input.value, call.dim(dim, input._spec.ndim + 1))


@nested_rule("expand broadcast_to")
def _expand(call: Call, input: Batched, *sizes: Any, size: Any = None) -> Tensor:
    shape = as_shape("expand", sizes if size is None else (*sizes, size))
    if len(shape) < input._spec.ndim or -1 in shape[: len(shape) - input._spec.ndim]:
        raise RuntimeError(f"expand: {input._spec} can't be expanded to {list(shape)}")
    return call(aligned(input, call.levels, len(shape)), call.sizes + shape)


@nested_rule("permute")
def _permute(call: Call, input: Batched, *order: Any, dims: Any = None) -> Tensor:
    own = as_shape("permute", order if dims is None else (*order, dims))
    shifted = [call.dim(dim, input._spec.ndim) for dim in own]
    return call(input.value, (*range(call.count), *shifted))


@nested_rule("transpose swapaxes")
def _transpose(call: Call, input: Batched, dim0: int, dim1: int) -> Tensor:
    ndim = input._spec.ndim
    first, second = call.dim(dim0, ndim), call.dim(dim1, ndim)
    return call(input.value, first, second) if ndim else call(input.value, 0, 0)
