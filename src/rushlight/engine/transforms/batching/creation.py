"""Batching rules for tensors that are modelled on a mapped one. Each sample gets its own."""

from __future__ import annotations

from typing import Any

from rushlight.core.shapes import as_shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.transforms.batching.batched import Batched, wrap
from rushlight.engine.transforms.batching.declaring import Call, nested_rule
from rushlight.engine.transforms.batching.layer import watching
from rushlight.engine.transforms.batching.loop import LOOP
from rushlight.engine.transforms.batching.shape import blank, in_format


@nested_rule("empty_like zeros_like ones_like full_like", expands=False)
def _like(call: Call, input: Any, *args: Any, memory_format: Any = None, **options: Any) -> Any:
    if Batched in map(type, (*args, *options.values())):
        return LOOP
    result = call(input.value, *args, **options)
    return in_format(wrap(result, call.levels), memory_format) if memory_format else result


@nested_rule("new_empty new_zeros new_ones")
def _new(call: Call, input: Batched, *size: Any, **options: Any) -> Tensor:
    shape = as_shape(call.entry.op.name, size or [options.pop("size")])
    return call(input.value, call.sizes + shape, **options)


@nested_rule("new_full", expands=False)
def _new_full(call: Call, input: Any, size: Any, fill_value: Any, **options: Any) -> Any:
    if type(fill_value) is Batched:
        return LOOP
    return call(input.value, call.sizes + as_shape("new_full", [size]), fill_value, **options)


@nested_rule("new_empty_strided")
def _new_empty_strided(call: Call, input: Batched, size: Any, stride: Any, **options: Any) -> Any:
    room = Spec(input._spec.dtype, size, stride).last + 1
    outer = Spec(input._spec.dtype, (*call.sizes, room)).strides[:-1]
    return call(input.value, (*call.sizes, *size), (*outer, *stride), **options)


@nested_rule("tensor as_tensor asarray", expands=False)
def _from_data(call: Call, data: Any = None, *args: Any, **options: Any) -> Any:
    data = options.pop("obj", data)
    if type(data) is not Batched:
        return LOOP
    result = call(data.value, *args, **options)
    return data if result is data.value else result


@nested_rule("new_tensor", expands=False)
def _new_tensor(call: Call, input: Tensor, data: Any, **options: Any) -> Any:
    if type(data) is Batched:
        return wrap(call(blank(input), data.value, **options), data.levels)
    if isinstance(data, (tuple, list)) and Batched in map(type, data):
        return LOOP
    return DECLINED


@nested_rule("new", expands=False)
def _legacy_new(call: Call, input: Tensor, *args: Any, **options: Any) -> Any:
    if args and all(type(each) is int for each in args):
        return watching(input.new_empty, args, **options)
    return args[0] if len(args) == 1 and type(args[0]) is Batched else DECLINED
