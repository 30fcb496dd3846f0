"""What an op without a batching rule does: it runs once for each sample."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.layers import proceed
from rushlight.engine.interception.records import Entry
from rushlight.engine.ops.shape.joining import stack
from rushlight.engine.transforms.batching.batched import (
    Batched,
    Levels,
    levels_of,
    merged,
    sizes_of,
    wrap,
)

LOOP: Any = object()  # what a rule returns for a call that it leaves to the loop


@cache
def is_write(entry: Entry) -> bool:
    """Whether the op writes to its first argument."""
    name = entry.op.name
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def check_destination(name: str, target: Any, levels: Levels) -> None:
    if levels_of(target) != levels:
        raise RuntimeError(
            f"vmap: {name} can't write a value for each sample into a tensor that the samples "
            "share; use the out-of-place op, or make the destination from a mapped tensor, as with "
            "x.new_zeros(...)"
        )


def _samples(given: Any, levels: Levels, count: int) -> Sequence[Any]:
    """What each call gets of one argument."""
    if type(given) is Batched:
        if 0 in sizes_of(levels):  # a stand-in, from which to learn the results' shapes
            return [merged(given, levels).sum(0, dtype=given._spec.dtype)]
        return merged(given, levels).unbind(0)
    if isinstance(given, (tuple, list)) and any(type(each) is Batched for each in given):
        rows = zip(*[_samples(each, levels, count) for each in given], strict=True)
        return [list(row) if isinstance(given, list) else row for row in rows]
    return [given] * count


def stacked(name: str, results: Sequence[Any], levels: Levels) -> Any:
    """One result from that of each sample."""
    first, sizes = results[0], sizes_of(levels)
    if isinstance(first, Tensor):
        if any(each._spec.shape != first._spec.shape for each in results):
            raise RuntimeError(f"vmap: {name} gives results whose shapes depend on the samples")
        whole = stack(results)[:0] if 0 in sizes else stack(results)
        return wrap(whole if len(sizes) == 1 else whole.reshape(sizes + first._spec.shape), levels)
    if isinstance(first, (tuple, list)):
        return type(first)([stacked(name, part, levels) for part in zip(*results, strict=True)])
    if first is not None:
        raise RuntimeError(f"vmap: {name} gives a Python value, which can't differ among samples")
    return None


def loop(entry: Entry, levels: Levels, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, places = entry.op.name, list(product(*map(range, sizes_of(levels))))
    writes = is_write(entry) or kwargs.get("inplace") is True
    if writes:
        check_destination(name, args[0], levels)
        if not places:
            return args[0]
    count = max(len(places), 1)
    columns = [_samples(each, levels, count) for each in args[writes:]]
    named = {key: _samples(each, levels, count) for key, each in kwargs.items()}
    results = []
    for at in range(count):
        own = [column[at] for column in columns]
        if writes:
            own.insert(0, args[0].value[places[at]])
        results.append(proceed(entry, (*own,), {key: each[at] for key, each in named.items()}))
    return args[0] if writes else stacked(name, results, levels)
