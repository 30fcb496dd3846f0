"""A stable sort of int64 keys that calls no library, so it waits for nothing and fits in a graph."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.core.element_types import I64
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda.arrays import sorter
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.searching import first_where
from rushlight.engine.cuda.thread import Size, Thread, divided
from rushlight.engine.language.control import loop
from rushlight.engine.language.memory import Variable
from rushlight.engine.language.values import select, smaller
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import joined

_FIRST_RUN, _WAYS = 64, 8
MOST_KEYS = _FIRST_RUN * _WAYS**4  # of more, CuPy's radix sort moves fewer bytes


class _Runs(NamedTuple):
    old: Size  # the length of the runs that are sorted already
    new: Size


def merge_kernel(thread: Thread, is_first: bool) -> None:
    """Each key counts those that precede it in the old runs that make up its new one."""
    merged, order, keys = (thread.pointer(I64) for _ in range(3))
    origins = None if is_first else thread.pointer(I64)
    old, new = thread.named(_Runs)
    for item in thread.items():
        key, start = keys[item], item - divided(item, new)[1]
        place, stop = Variable(start), smaller(start + new, thread.count)
        for run in loop(start, stop, old):

            def follows(at: Any, run: Any = run, key: Any = key, item: Any = item) -> Any:
                other = keys[run + at]
                return select(other == key, run + at >= item, other > key)

            if is_first:
                place.value += (~follows(0)).to(I64)
            else:
                place.value += first_where(smaller(old, stop - run), follows)
        merged[place.value], order[place.value] = key, origins[item] if origins else item


def stable_order(keys: Spec) -> Launch:
    """From a contiguous vector to the positions of its elements, smallest first."""
    if keys.numel > MOST_KEYS:
        return sorter(keys)
    passes, runs = list[Launch](), _Runs(1, _FIRST_RUN)
    while not passes or runs.old < keys.numel:
        call = Call("argsort", [keys, keys], [keys, keys] if passes else [keys])
        passes.append(bind(call, (merge_kernel, not passes), runs, items=keys.numel))
        runs = _Runs(runs.new, runs.new * _WAYS)

    def launch(*tensors: Tensor) -> Tensor:
        for merge in passes:
            tensors = merge(*tensors)
        return tensors[1]

    return joined([keys], launch)
