"""Work on the true elements of a contiguous mask.

A census is the mask, its running sum, and its total, for which the host waits. The other launches
take one, and have `int` as the result of their Call, as its size comes from a tensor's values.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rushlight.core.dtypes import int64
from rushlight.core.element_types import BOOL, I64, Type
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cuda import scans, transfers
from rushlight.engine.cuda.launch import bind
from rushlight.engine.cuda.thread import Size, Thread, divided
from rushlight.engine.formulas.reductions import SUM
from rushlight.engine.language.control import when
from rushlight.engine.planning.pointwise import word_of
from rushlight.engine.runtime.program import Call


class _Rows(NamedTuple):
    width: Size
    stride: Size  # between packed rows; 0 if one repeats
    hits: Size


def move_kernel(thread: Thread, word: Type, packs: bool) -> None:
    """Between the rows that a mask selects, and adjacent ones. `counts` is the mask's running sum."""
    target, source = thread.pointer(word), thread.pointer(word)
    mask, counts = thread.pointer(BOOL), thread.pointer(I64)
    sizes = thread.named(_Rows)
    for item in thread.items():
        row, column = divided(item, sizes.width)
        hit = counts[row] - 1
        with when(mask[row] & (hit >= 0) & (hit < sizes.hits)):  # the mask may have changed
            packed = hit * sizes.stride + column
            target[packed if packs else item] = source[item if packs else packed]


def coordinates_kernel(thread: Thread, rank: int) -> None:
    result, mask, counts = thread.pointer(I64), thread.pointer(BOOL), thread.pointer(I64)
    hits, *shape = thread.sizes(rank + 1)
    for item in thread.items():
        hit, rest = counts[item] - 1, item
        with when(mask[item] & (hit >= 0) & (hit < hits)):
            for dim in reversed(range(rank)):
                rest, result[hits * dim + hit] = divided(rest, shape[dim])


def _counts(mask: Spec) -> Spec:
    return mask.fresh(int64, [mask.numel])


def census(call: Call) -> Launch:
    (mask,) = call.operands
    accumulate = scans.scan(Call(call.name, [_counts(mask)], [mask]), 0, SUM)

    def launch(tensor: Tensor) -> tuple[Tensor, Tensor, int]:
        counts = accumulate(tensor)
        last = address_of(counts) + int64.itemsize * (mask.numel - 1)
        return tensor, counts, transfers.read_word(mask.device, last) if mask.numel else 0

    return launch


@planner
def _mover(
    name: str, whole: Spec, mask: Spec, hits: int, values: Spec | None, repeats: bool
) -> Launch:
    """Packs, or else unpacks `values`."""
    row, operands = whole.shape[mask.ndim :], [mask, _counts(mask)]
    if values is None:
        call = Call(name, [whole.fresh(shape=(hits, *row))], [whole, *operands])
    else:
        call = Call(name, [whole], [values, *operands], in_place=True)
    width, kernel = math.prod(row), (move_kernel, word_of(whole), values is None)
    sizes = _Rows(width, 0 if repeats else width, hits)
    return bind(call, kernel, sizes, items=whole.numel if hits else 0)


def pack(call: Call) -> Launch:
    """The rows of a contiguous tensor at which the mask over its leading dimensions is true."""

    def launch(whole: Tensor, mask: Tensor, counts: Tensor, hits: int) -> Any:
        move = _mover(call.name, call.operands[0], call.operands[1], hits, None, False)
        return move(whole, mask, counts)

    return launch


def unpack(call: Call) -> Launch:
    """The reverse of `pack`, from contiguous values: enough rows, or one that `repeats`."""

    def launch(
        whole: Tensor, mask: Tensor, counts: Tensor, hits: int, values: Tensor, repeats: bool
    ) -> Any:
        move = _mover(call.name, call.results[0], call.operands[0], hits, values._spec, repeats)
        return move(whole, values, mask, counts)

    return launch


def coordinates(call: Call) -> Launch:
    """A row for each hit, laid out by columns."""
    (spec,) = call.operands

    def launch(mask: Tensor, counts: Tensor, hits: int) -> Any:
        result = Spec(int64, (hits, spec.ndim), (1, hits or 1), spec.device)
        return bind(
            Call(call.name, [result], [spec, _counts(spec)]),
            (coordinates_kernel, spec.ndim),
            [hits, *spec.shape],
            items=spec.numel if result.numel else 0,
        )(mask, counts)

    return launch
