"""How batching rules are declared. Each helper takes the names of ops, separated by spaces.

An op's name is its key in `OPS`, such as "conv2d", "add_" or "linalg.solve". The op need not have
loaded. A rule runs with the layer off, so it computes on plain tensors, with any ops. Autocast has
already cast the operands, and `out=` has been taken away. From the least work to the most:

`composed(names)`: the op is written with public ops, and just runs on the Batched operands. It must
    not hand them to a launch, a `Fused` layer or another op's private function.
`leading(names)`: the op treats any leading dimensions of its first operand as a batch.
`@rule(names)`: a function `(call, *args, **kwargs)` with the op's own parameters, which sees one
    batch dimension, of `call.size`. An operand is either plain, or Batched with that dimension
    first in its `value`; its `_spec` is a sample's in both cases. The rule returns plain tensors
    with that dimension first. Several levels are merged for it, which may copy, so it suits neither
    views nor writes:

        @rule("pixel_shuffle")
        def _shuffle(call, input, upscale_factor):
            return call(input.value, upscale_factor)

`@nested_rule(names)`: the same, but nothing is merged. The results have `call.count` leading
    dimensions, of `call.sizes`. `call.full(x)` gives any operand so, and `aligned(x, call.levels)`
    gives it with size 1 where it lacks a level.
`@raw_rule(names)`: a function `(entry, levels, args, kwargs)`, which wraps its own results.

Any rule may return LOOP, to have this call run once for each sample, or DECLINED, to have it run as
if `composed`. `watching(function, *args)` runs other code, such as a composed twin, on Batched
operands; a rule may return the Batched tensors that it gets from that. Operands can reach a rule by
keyword, and all the entries of an op share its rule: `call.entry.path` tells them apart.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import SYNONYMS
from rushlight.engine.interception.layers import DECLINED, proceed, show_always, thread
from rushlight.engine.interception.records import OPS, Entry, Function
from rushlight.engine.ops.shape.views import reshaped
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    expanded,
    merged,
    sizes_of,
    wrap,
)
from rushlight.engine.transforms.batching.layer import UNEXPANDED, Args, Kwargs, Level
from rushlight.engine.transforms.batching.loop import LOOP

_Function = TypeVar("_Function", bound=Function)


class Call:
    """What a rule is told about its call. Calling it runs the op on other, plain, arguments."""

    __slots__ = ("count", "entry", "levels")

    def __init__(self, entry: Entry, levels: Levels) -> None:
        self.entry = entry
        self.levels = levels
        self.count = len(levels)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if thread.stack:
            return proceed(self.entry, args, kwargs)
        run = self.entry.implementation
        return run(*args, **kwargs) if kwargs else run(*args)

    @property
    def sizes(self) -> tuple[int, ...]:
        return sizes_of(self.levels)

    @property
    def size(self) -> int:
        return prod(sizes_of(self.levels))

    def full(self, operand: Tensor) -> Tensor:
        """A plain tensor with the batch first. An operand that the samples share gets stride 0."""
        return expanded(operand, self.levels)

    def dim(self, dim: int, ndim: int) -> int:
        """Where a dimension of a sample that has `ndim` lies among those of the batch."""
        if type(dim) is int and 0 <= dim < ndim:
            return dim + self.count
        return wrap_dim(self.entry.op.name, dim, ndim) + self.count


def raw_rule(
    names: str, always: bool = False, expands: bool = True
) -> Callable[[_Function], _Function]:
    """always: it also gets calls with no Batched operand, for which `levels` is empty.
    expands: whether the layer's expander is shown the operands first.
    """

    def declare(function: _Function) -> _Function:
        for name in names.split():
            OPS[name].batch = function
            if always:
                show_always(OPS[name])
            if not expands:
                UNEXPANDED.add(OPS[name])
        return function

    return declare


def _translator(function: Function) -> Callable[[Kwargs], Kwargs]:
    """Gives NumPy's keywords, such as `axis`, the names that the rule has for them."""
    own = function.__code__.co_varnames[: function.__code__.co_argcount]
    known = {key: name for key, name in SYNONYMS.items() if key not in own}

    def translate(kwargs: Kwargs) -> Kwargs:
        if known.keys().isdisjoint(kwargs):
            return kwargs
        return {known.get(key, key): value for key, value in kwargs.items()}

    return translate


def _wrapped(result: Any, levels: Levels) -> Any:
    if type(result) is Batched:
        return result
    if isinstance(result, Tensor):
        return wrap(result, levels)
    if isinstance(result, (tuple, list)):
        return type(result)([_wrapped(each, levels) for each in result])
    return result


def nested_rule(names: str, expands: bool = True) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        translate = _translator(function)

        @raw_rule(names, expands=expands)
        def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
            if kwargs:
                return _wrapped(function(Call(entry, levels), *args, **translate(kwargs)), levels)
            result = function(Call(entry, levels), *args)
            return wrap(result, levels) if type(result) is Tensor else _wrapped(result, levels)

        return function

    return declare


def _at_one_level(given: Any, levels: Levels, single: Levels) -> Any:
    if type(given) is Batched:
        return wrap(merged(given, levels), single)
    if isinstance(given, (tuple, list)) and any(type(each) is Batched for each in given):
        return type(given)([_at_one_level(each, levels, single) for each in given])
    return given


def _at_all_levels(result: Any, levels: Levels, single: Levels) -> Any:
    if isinstance(result, Tensor):
        value = expanded(result, single) if type(result) is Batched else result
        return wrap(reshaped(value, sizes_of(levels) + value._spec.shape[1:]), levels)
    if isinstance(result, (tuple, list)):
        return type(result)([_at_all_levels(each, levels, single) for each in result])
    return result


def rule(names: str, expands: bool = True) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        translate = _translator(function)

        @raw_rule(names, expands=expands)
        def apply(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
            kwargs = kwargs and translate(kwargs)
            if len(levels) == 1:
                return _wrapped(function(Call(entry, levels), *args, **kwargs), levels)
            single = (Level(prod(sizes_of(levels))),)
            single[0].is_open = True
            own = [_at_one_level(each, levels, single) for each in args]
            named = {key: _at_one_level(each, levels, single) for key, each in kwargs.items()}
            return _at_all_levels(function(Call(entry, single), *own, **named), levels, single)

        return function

    return declare


def runs_composed(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    return DECLINED


def composed(names: str) -> None:
    raw_rule(names, expands=False)(runs_composed)


def leading(names: str, least: int = 0) -> None:
    """least: the dimensions that a sample must have. Calls with other Batched operands loop."""

    @nested_rule(names, expands=True)
    def apply(call: Call, input: Any = None, *args: Any, **kwargs: Any) -> Any:
        if type(input) is not Batched or input._spec.ndim < least:
            return LOOP
        if Batched in map(type, (*args, *kwargs.values())):
            return LOOP
        result = call(input.value, *args, **kwargs)
        return input if result is input.value else result


def refused(names: str, reason: str) -> None:
    """These ops raise on a Batched operand."""

    @raw_rule(names, expands=False)
    def refuse(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
        raise RuntimeError(f"vmap: can't use {entry.op.name} on a mapped tensor: {reason}")
