"""Batching rules for random ops, which follow each open level's `randomness`.

The samples of a level that is "different" are drawn as one tensor, so the stream is PyTorch's.
"""

from __future__ import annotations

from math import prod
from typing import Any

from rushlight.core.shapes import as_shape
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.interception.layers import proceed
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    aligned,
    expanded,
    levels_of,
    sizes_of,
    value_of,
    wrap,
)
from rushlight.engine.transforms.batching.declaring import raw_rule
from rushlight.engine.transforms.batching.layer import Args, Kwargs, state, watching


def differing_levels(name: str) -> Levels:
    """The open levels whose samples each get their own numbers. Raises if one allows none."""
    if any(level.randomness == "error" for level in state.levels):
        raise RuntimeError(
            f"vmap: {name} draws random numbers; pass randomness='same' or 'different' to vmap, or "
            "draw them outside"
        )
    return tuple([level for level in state.levels if level.randomness == "different"])


def _wrapped(result: Tensor, levels: Levels) -> Tensor:
    return wrap(result, levels) if levels else result


def _levels_for(entry: Entry, kwargs: Kwargs) -> Levels:
    levels = differing_levels(entry.op.name)
    if levels and kwargs.get("out") is not None:
        raise RuntimeError(f"vmap: {entry.op.name} takes no out= with randomness='different'")
    return levels


def _check_shared(name: str, operands: Any, levels: Levels) -> None:
    if any(level not in levels for each in operands for level in levels_of(each)):
        raise RuntimeError(
            f"vmap: {name} can't draw the same numbers from a distribution that differs among the "
            "samples; use randomness='different'"
        )


def _sized(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs, size: Args) -> Any:
    """`args` come before the size, which is `size` unless it came by keyword."""
    if kwargs.get("size") is not None:
        kwargs = kwargs | {"size": sizes_of(levels) + as_shape(entry.op.name, [kwargs["size"]])}
        return _wrapped(proceed(entry, args + size, kwargs), levels)
    shape = sizes_of(levels) + as_shape(entry.op.name, size)
    return _wrapped(proceed(entry, (*args, shape), kwargs), levels)


@raw_rule("rand randn", always=True, expands=False)
def _factory(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    return _sized(entry, _levels_for(entry, kwargs), (), kwargs, args)


@raw_rule("randint", always=True, expands=False)
def _randint(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    levels = _levels_for(entry, kwargs)
    if "size" not in kwargs and not (args and isinstance(args[-1], (tuple, list))):
        return proceed(entry, args, kwargs)  # which raises
    return _sized(entry, levels, args[:-1], kwargs, args[-1:])


@raw_rule("randperm", always=True, expands=False)
def _randperm(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    if not (levels := _levels_for(entry, kwargs)):
        return proceed(entry, args, kwargs)
    sizes = sizes_of(levels)
    rows = FUNCTIONS["stack"]([proceed(entry, args, kwargs) for _ in range(prod(sizes) or 1)])
    drawn = rows[: prod(sizes)].view(*sizes[::-1], rows._spec.shape[1])  # the innermost is slowest
    return wrap(drawn.permute(*reversed(range(len(sizes))), -1).contiguous(), levels)


def model_for(input: Tensor, levels: Levels) -> Tensor:
    """A plain tensor that is like the input, with just these levels."""
    own = levels_of(input)
    kept = tuple([level for level in own if level in levels])
    if kept == own:
        return expanded(input, levels) if levels else input
    return value_of(input).new_empty(sizes_of(levels) + input._spec.shape)


def _first(args: Args, kwargs: Kwargs) -> tuple[Any, Args, Kwargs]:
    if args:
        return args[0], args[1:], kwargs
    return kwargs.get("input"), args, {key: x for key, x in kwargs.items() if key != "input"}


@raw_rule("rand_like randn_like randint_like", always=True, expands=False)
def _like(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    levels = _levels_for(entry, kwargs)
    input, args, kwargs = _first(args, kwargs)
    return _wrapped(proceed(entry, (model_for(input, levels), *args), kwargs), levels)


@raw_rule(
    "uniform_ normal_ log_normal_ exponential_ cauchy_ geometric_ random_ bernoulli_",
    always=True,
    expands=False,
)
def _fill(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    name, levels, input = entry.op.name, _levels_for(entry, kwargs), args[0]
    if not set(levels) <= set(levels_of(input)):
        raise RuntimeError(
            f"vmap: {name} can't write different numbers for each sample into a tensor that the "
            "samples share"
        )
    _check_shared(name, (*args[1:], *kwargs.values()), levels)

    def lined(each: Any) -> Any:
        return aligned(each, levels, input._spec.ndim) if type(each) is Batched else each

    target = model_for(input, levels)
    proceed(entry, (target, *map(lined, args[1:])), {key: lined(x) for key, x in kwargs.items()})
    if levels != levels_of(input):
        watching(input.copy_, _wrapped(target, levels))
    return input


@raw_rule(
    "bernoulli normal poisson binomial _standard_gamma _sample_dirichlet reparameterized",
    always=True,
    expands=False,
)
def _sample(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    """The tensors hold the distribution's parameters."""
    name, levels = entry.op.name, _levels_for(entry, kwargs)
    operands = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    if name == "normal" and (len(args) > 2 or kwargs.get("size") is not None):
        return _sized(entry, levels, args[:2], kwargs, args[2:])
    if name == "bernoulli" and (len(args) > 1 or kwargs.get("p") is not None):
        return _like(entry, own, args, kwargs)
    _check_shared(name, operands, levels)
    if not levels:
        return proceed(entry, args, kwargs)
    ndim = max([each._spec.ndim for each in operands], default=0)

    def lined(each: Any) -> Any:
        if not isinstance(each, Tensor):
            return each
        value = aligned(each, levels, ndim)
        return value.expand(sizes_of(levels) + value._spec.shape[len(levels) :])

    named = {key: lined(each) for key, each in kwargs.items()}
    return wrap(proceed(entry, tuple(map(lined, args)), named), levels)


@raw_rule("multinomial", always=True, expands=False)
def _multinomial(entry: Entry, own: Levels, args: Args, kwargs: Kwargs) -> Any:
    levels = _levels_for(entry, kwargs)
    input, args, kwargs = _first(args, kwargs)
    _check_shared("multinomial", [input], levels)
    if not levels:
        return proceed(entry, (input, *args), kwargs)
    if input._spec.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: expected a vector or a matrix, not {input._spec}")
    weights = expanded(input, levels)
    picks = proceed(entry, (weights.flatten(0, -2), *args), kwargs)
    return wrap(picks.view(*weights._spec.shape[:-1], picks._spec.shape[-1]), levels)
