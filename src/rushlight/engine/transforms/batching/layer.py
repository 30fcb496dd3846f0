"""The levels of `vmap` that are open, and the layer that sends their calls to batching rules."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from rushlight.core.devices import strided
from rushlight.core.storage import clock
from rushlight.core.tensor import Tensor
from rushlight.engine.interception import layers
from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.records import Entry, Op
from rushlight.engine.transforms.batching.batched import Batched, Levels, check_open, union
from rushlight.engine.transforms.batching.loop import LOOP, is_write, loop

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Expander = Callable[[Tensor, Levels], Tensor]

_PLAIN = frozenset({Tensor, int, float, bool, slice, type(None)})

KINDS: dict[str, Callable[..., Any]] = {}  # for the ops of a kind that have no rule of their own
UNEXPANDED: set[Op] = set()  # the expander is not shown their operands


class _State(threading.local):
    levels: Levels = ()  # those that are open
    # Is shown each tensor operand that lacks some of its call's levels, unless the op writes to it,
    # and returns what the rule gets instead. The ops that it calls are not batched.
    expander: Expander | None = None


state = _State()


class Level:
    """One call of a mapped function. It is open inside its `with` block."""

    __slots__ = ("_outer", "_was_pushed", "is_open", "order", "randomness", "size")

    def __init__(self, size: int, randomness: str = "error") -> None:
        self.size, self.randomness = size, randomness
        self.order = next(clock)  # the graph's nodes are on the same clock
        self.is_open = False

    def __enter__(self) -> Level:
        self._outer, self.is_open = state.levels, True
        state.levels = (*self._outer, self)
        self._was_pushed = _ON_STACK in layers.thread.stack
        if not self._was_pushed:
            layers.push(layers.BATCHING, batching)
        return self

    def __exit__(self, *exception: object) -> None:
        state.levels, self.is_open = self._outer, False
        if self._was_pushed:
            return
        if self._outer:  # a rule opened this level, and the layer is still in use around that
            layers.thread.stack = tuple(each for each in layers.thread.stack if each != _ON_STACK)
        else:
            layers.pop(batching)


def watching(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """From inside a rule, call a function whose ops are to be batched."""
    outer = layers.thread.stack
    if _ON_STACK not in outer:
        layers.thread.stack = layers.with_layer(outer, *_ON_STACK)
    try:
        return function(*args, **kwargs)
    finally:
        layers.thread.stack = outer


def _expand(given: Any, expander: Expander, levels: Levels) -> Any:
    kind = type(given)
    if kind is Batched:
        return given if given.levels == levels else expander(given, levels)
    if kind is tuple or kind is list:
        return kind([_expand(each, expander, levels) for each in given])
    return expander(given, levels) if isinstance(given, Tensor) else given


def batching(entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """The layer."""
    levels: Levels = ()
    has_sparse = False
    for given in (*args, *kwargs.values()) if kwargs else args:
        kind = type(given)
        if kind is Batched:
            if given.levels is not levels:
                levels = union(levels, given.levels) if levels else given.levels
        elif kind in _PLAIN:
            continue
        elif isinstance(given, (tuple, list)):
            for each in given:
                if type(each) is Batched and each.levels is not levels:
                    levels = union(levels, each.levels)
        elif isinstance(given, Tensor) and given._spec.layout is not strided:
            has_sparse = True
    op = entry.op
    if not levels:
        return op.batch(entry, levels, args, kwargs) if op.is_always_shown else DECLINED  # type: ignore[misc]
    for level in levels:
        if not level.is_open:
            check_open(levels)
    rule = op.batch or KINDS.get(op.kind)
    if rule is None and op.is_composite:
        return DECLINED
    if kwargs and "out" in kwargs:
        kwargs = kwargs.copy()
        if (out := kwargs.pop("out")) is not None:
            return watching(_into, out, entry, args, kwargs)
    is_alone = not kwargs and len(args) == 1 and type(args[0]) is Batched
    if not is_alone and (expander := state.expander) and op not in UNEXPANDED:
        kept = 1 if is_write(entry) else 0
        args = args[:kept] + _expand(args[kept:], expander, levels)
        kwargs = kwargs and {key: _expand(each, expander, levels) for key, each in kwargs.items()}
    if rule and not has_sparse and (result := rule(entry, levels, args, kwargs)) is not LOOP:
        return result
    return loop(entry, levels, args, kwargs)


def _into(out: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """`out=`, which can't be resized here."""
    result = layers.proceed(entry, args, kwargs)
    pairs = zip(out, result, strict=True) if isinstance(result, tuple) else [(out, result)]
    for target, part in pairs:
        if target._spec.shape != part._spec.shape:
            raise RuntimeError(f"vmap: out= must have the shape of the result, {part._spec}")
        target.copy_(part)
    return type(result)(out) if isinstance(result, tuple) else out


_ON_STACK = (layers.BATCHING, batching)
layers.mark_selective(batching, Batched)
