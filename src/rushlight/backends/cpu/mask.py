"""Plans work on the true elements of a contiguous mask. No plan depends on how many there are.

A census is the mask, the number of hits in each of its blocks, and their total. The other launches
take one, and have `int` as the result of their Call, as its size comes from a tensor's values.
"""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends import Call, allocator
from rushlight.backends.conjugated import resolved
from rushlight.backends.cpu.launch import bind
from rushlight.compiler.types import UNSIGNED
from rushlight.core import dtypes
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.kernels.cpu import mask as kernels

_ITEM_BYTES = 1 << 16


def _counts(mask: Spec) -> Any:
    """A lone block has none before it, so a number stands in for the counts."""
    return mask.fresh(dtypes.int64, [_blocks(mask)]) if _blocks(mask) > 1 else int


def _blocks(mask: Spec) -> int:
    return max(-(-mask.numel // kernels.BLOCK), 1)


@planner
def _result(dtype: dtypes.dtype, hits: int, row: Shape, by_columns: bool) -> tuple[Any, ...]:
    """A result's spec, and the allocator of a size that nearby numbers of hits share."""
    spec = Spec(dtype, (hits, *row), (1, hits or 1) if by_columns else None)
    grain = 1 << max(spec.nbytes.bit_length() - 4, 6)
    return spec, spec.nbytes, allocator(Spec(dtypes.uint8, [-(-spec.nbytes // grain) * grain]))


def allocate(dtype: dtypes.dtype, hits: int, row: Shape, by_columns: bool) -> Tensor:
    """A tensor of so many rows, without a new plan for each number of them."""
    spec, nbytes, new = _result(dtype, hits, row, by_columns)
    result: Tensor = new()
    result._spec, result._storage.nbytes = spec, nbytes
    return result


def census(call: Call) -> Launch:
    (mask,) = call.operands
    counts = _counts(mask)
    tally = bind(
        Call(call.name, [counts], [mask]),
        (kernels.tally,),
        [mask.numel],
        items=_blocks(mask),
        nanoseconds=mask.numel * 0.02,
    )
    if counts is int:
        return lambda mask: (mask, 0, tally(mask))
    total = bind(Call(call.name, [int], [counts]), (kernels.total,), [counts.numel])
    return lambda mask: (mask, counts := tally(mask), total(counts))


def _mover(name: str, whole: Spec, mask: Spec, packs: bool) -> tuple[Launch, int]:
    """The launch, and the words in a row."""
    word, counts = UNSIGNED[min(whole.dtype.itemsize, 8)], _counts(mask)
    width = math.prod(whole.shape[mask.ndim :]) * whole.dtype.itemsize // word.bytes
    operands = [mask, counts, int, int, int]
    span = max(min(_ITEM_BYTES // (width * word.bytes or 1), kernels.BLOCK), 1)
    launch = bind(
        Call(name, [], [whole, *operands]) if packs else Call(name, [whole], operands, True),
        (kernels.move, word, width != 1, packs),
        [mask.numel, span, width],
        items=-(-mask.numel // span),
        nanoseconds=mask.numel * (0.3 * (width != 1) + 0.05 + 0.02 * width * word.bytes),
    )
    return launch, width


def pack(call: Call) -> Launch:
    """The rows of a contiguous tensor at which the mask over its leading dimensions is true."""
    whole, mask = call.operands
    launch, width = _mover(call.name, whole, mask, True)
    dtype, row = whole.dtype, whole.shape[mask.ndim :]

    def run(whole: Tensor, mask: Tensor, counts: Any, hits: int) -> Tensor:
        result = allocate(dtype, hits, row, False)
        launch(whole, mask, counts, hits, result._storage.address, width)
        return result

    return run


def unpack(call: Call) -> Launch:
    """The reverse of `pack`, from contiguous values: enough rows, or one that `repeats`."""
    (whole,), (mask,) = call.results, call.operands
    launch, width = _mover(call.name, whole, mask, False)

    def run(
        whole: Tensor, mask: Tensor, counts: Any, hits: int, values: Tensor, repeats: bool
    ) -> Tensor:
        values = resolved(values)
        owner = values._storage.owner  # another thread may move the storage meanwhile
        address = address_of(values)
        if -values._spec.nbytes < address - address_of(whole) < whole._spec.nbytes:
            address = address_of(owner := values.clone())
        launch(whole, mask, counts, hits, address, 0 if repeats else width)
        del owner
        return whole

    return run


def coordinates(call: Call) -> Launch:
    """A row for each hit, laid out by columns."""
    (mask,) = call.operands
    counts, row = _counts(mask), (mask.ndim,)
    launch = bind(
        Call(call.name, [], [mask, counts, int, int]),
        (kernels.coordinates, mask.ndim),
        [mask.numel, kernels.BLOCK, *mask.shape],
        items=_blocks(mask) if mask.ndim else 0,
        nanoseconds=mask.numel * 0.15 * mask.ndim,
    )

    def run(mask: Tensor, counts: Any, hits: int) -> Tensor:
        result = allocate(dtypes.int64, hits, row, True)
        launch(mask, counts, hits, result._storage.address)
        return result

    return run
