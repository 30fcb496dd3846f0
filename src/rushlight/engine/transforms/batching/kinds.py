"""The kinds of batching rule that layers, losses and linear algebra have in common."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from inspect import signature
from math import prod
from typing import Any, TypeVar

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import SYNONYMS
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.records import OPS, Entry, Function
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import Batched, Levels, levels_of
from rushlight.engine.transforms.batching.declaring import Call, nested_rule, raw_rule
from rushlight.engine.transforms.batching.layer import Args, Kwargs, watching
from rushlight.engine.transforms.batching.loop import LOOP

_Function = TypeVar("_Function", bound=Function)


@cache
def _parameters(entry: Entry) -> tuple[str, ...]:
    return (*signature(getattr(entry.function, "__wrapped__", entry.implementation)).parameters,)


def by_name(entry: Entry, args: Args, kwargs: Kwargs) -> Kwargs:
    """All the arguments that were given, as keywords."""
    names = _parameters(entry)
    named = dict(zip(names, args, strict=False))
    for key, value in kwargs.items():
        named[key if key in names else SYNONYMS.get(key, key)] = value
    if len(named) != len(args) + len(kwargs):
        raise TypeError(f"{entry.path} got too many arguments, or one of them twice")
    return named


def twin(names: str) -> Callable[[_Function], _Function]:
    """The function is the op for one sample, written with public ops. It may return LOOP."""

    def declare(function: _Function) -> _Function:
        @raw_rule(names)
        def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
            if kwargs:
                return watching(function, **by_name(entry, args, kwargs))
            return watching(function, *args)

        return function

    return declare


def only_in_functional(names: str) -> None:
    """These rules serve `nn.functional`, which the namesakes at the top level call."""

    def narrow(name: str, rule: Any) -> None:
        @raw_rule(name)
        def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
            return DECLINED if entry.path == name else rule(entry, levels, args, kwargs)

    for name in names.split():
        narrow(name, OPS[name].batch)


def folded(call: Call, operand: Tensor) -> Tensor:
    """A plain tensor in which the levels have joined a sample's first dimension."""
    value = call.full(operand)
    shape, kept = value._spec.shape, call.count + 1
    return reshaped(value, (prod(shape[:kept]), *shape[kept:]))


def unfolded(call: Call, result: Any) -> Any:
    """The reverse of `folded`, for a tensor or a tuple of them. No level may be empty."""
    if isinstance(result, tuple):
        return tuple([unfolded(call, each) for each in result])
    shape = result._spec.shape
    return reshaped(result, (*call.sizes, shape[0] // call.size, *shape[1:]))


def folding(names: str, operands: int = 1, least: int = 1) -> None:
    """Ops that treat the slices of their first operands apart, such as images or channels.

    least: the dimensions that a sample must have.
    """

    @nested_rule(names)
    def apply(call: Call, *args: Any, **kwargs: Any) -> Any:
        tensors, options = args[:operands], args[operands:]
        if len(tensors) < operands or not call.size:
            return LOOP
        for each in tensors:
            if not isinstance(each, Tensor) or each._spec.ndim < least:
                return LOOP
        if Batched in map(type, (*options, *kwargs.values())):
            return LOOP
        return unfolded(call, call(*[folded(call, each) for each in tensors], *options, **kwargs))


def level_order(levels: Levels, operand: Tensor) -> tuple[list[int], list[int]]:
    """The places of the levels that the operand has, and of those that it lacks."""
    own, places = levels_of(operand), range(len(levels))
    return [at for at in places if levels[at] in own], [
        at for at in places if levels[at] not in own
    ]


def unpermuted(tensor: Tensor, order: list[int]) -> Tensor:
    """The reverse of `permuted`."""
    return permuted(tensor, sorted(range(len(order)), key=order.__getitem__))


def permuted(tensor: Tensor, order: list[int]) -> Tensor:
    """With its first dimensions in that order."""
    if order == sorted(order):
        return tensor
    return tensor.permute(*order, *range(len(order), tensor._spec.ndim))
