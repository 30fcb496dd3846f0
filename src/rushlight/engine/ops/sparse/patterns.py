"""Checking, sorting and matching indices, which are int64 tensors with a column for each entry."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor, make
from rushlight.engine import backend
from rushlight.engine.backend import Call
from rushlight.engine.backend.arrays import Array, from_array, to_array
from rushlight.engine.dispatch.registry import FUNCTIONS


def adopted(array: Array) -> Tensor:
    return from_array(array, OWNED)


def _check(name: str, shape: Shape, coords: Tensor) -> None:
    array = to_array(coords).view(np.uint64)  # a negative index reads as a huge one
    for dim, size in enumerate(shape if array.size else ()):
        if (index := int(array[dim].max())) >= size:
            raise RuntimeError(
                f"{name}: the sparse index {index - (index >> 63 << 64)} is out of range for "
                f"dimension {dim}, of size {size}"
            )


@planner
def _locator(name: str, coords: Spec, shape: Shape) -> Launch:
    def ranked(coords: Tensor) -> Tensor:
        _check(name, shape, coords)
        ranks = np.unique(to_array(coords), axis=1, return_inverse=True)[1]
        return adopted(ranks.reshape(-1).astype(np.int64))

    def refuse(coords: Tensor) -> NoReturn:
        _check(name, shape, coords)
        raise RuntimeError(f"{name}: the sparse indices changed while they were being read")

    if math.prod(shape) >> 63:
        return ranked
    call = Call(name, [coords.fresh(shape=coords.shape[1:])], [coords])
    return backend.plan("sparse.positions", call, shape, refuse)


def keys_of(name: str, coords: Tensor, shape: Shape) -> Tensor:
    """Check the indices, and give numbers that compare as they do: row-major places, if those fit."""
    return _locator(name, coords._spec, shape)(coords)


def is_increasing(keys: Array) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _sorted(keys: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The keys, which may be overwritten, in order; and their stable ranking."""
    count = keys._spec.numel
    bits = (count - 1).bit_length()
    if count < 256 or limit.bit_length() + bits > 64:
        return keys.sort(stable=True)
    # Sorting numbers is several times as fast as ranking them, so each key carries its position.
    packed = to_array(keys).view(np.uint64)
    packed <<= bits
    packed |= np.arange(count, dtype=np.uint64)
    packed.sort()
    order = keys & ((1 << bits) - 1)
    packed >>= bits
    return keys, order


@planner
def _run_finder(keys: Spec) -> Launch:
    return backend.plan("sparse.runs", Call("coalesce", [keys, keys, keys.viewed(())], [keys] * 2))


def runs(name: str, coords: Tensor, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The entries' numbers in sorted order, the run of equal indices that each of those is in, and
    the first entry of each run."""
    keys, order = _sorted(keys_of(name, coords, shape), math.prod(shape))
    leaders, ranks, count = _run_finder(keys._spec)(keys, order)
    return order, ranks, _first(leaders, count.item())


@planner
def _shortened(spec: Spec, count: int) -> Spec:
    return spec.viewed((*spec.shape[:-1], count), spec.strides)


def _first(tensor: Tensor, count: int) -> Tensor:
    return make(_shortened(tensor._spec, count), tensor._storage, tensor._offset)


def packed_rows(coords: Tensor) -> Tensor:
    return coords if coords._spec.strides[1] == 1 else coords.contiguous()


def groups(name: str, coords: Tensor, shape: Shape) -> tuple[Tensor, int]:
    """For each entry, a number that those with its index share; and a bound on the numbers."""
    if math.prod(shape) <= coords._spec.shape[1]:
        return keys_of(name, coords, shape), math.prod(shape)
    order, ranks, leaders = runs(name, coords, shape)
    return ranks.index_copy(0, order, ranks), len(leaders)


def same(coords: Tensor, other: Tensor) -> bool:
    if coords is other:
        return True
    return coords._spec.shape == other._spec.shape and coords.equal(other)


def matches(name: str, wanted: Tensor, coalesced: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """The numbers of those wanted entries that the coalesced indices hold, and their places there."""
    split = wanted._spec.shape[1]
    keys = keys_of(name, FUNCTIONS["cat"]([wanted, coalesced], 1), shape)
    sought, known = keys[:split], keys[split:]
    if not len(known):
        return known, known
    order = None
    if not is_increasing(to_array(sought)):  # searches in order stay in the cache
        sought, order = _sorted(sought, math.prod(shape))
    places = FUNCTIONS["searchsorted"](known, sought).clamp_(max=len(known) - 1)
    found = (known.index_select(0, places) == sought).nonzero().view(-1)
    return found if order is None else order.index_select(0, found), places.index_select(0, found)


@planner
def _merger(left: Spec, right: Spec, *entries: Spec) -> Launch:
    (rank, left_count), right_count = left.shape, right.shape[1]
    room = left_count + right_count
    results = [left.fresh(shape=shape) for shape in ((rank, room), (), [left_count], [right_count])]
    if entries:
        results[2:] = [entries[0].fresh(shape=[room])]
    return backend.plan("sparse.merge", Call("add", results, [left, right, *entries]))


def merged(coords: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Two lists of indices zipped into one, and where the entries of each went.

    If both are coalesced, so is the result.
    """
    coords, other = packed_rows(coords), packed_rows(other)
    both, count, places, other_places = _merger(coords._spec, other._spec)(coords, other)
    return _first(both, count.item()), places, other_places


def merged_sum(coords: Tensor, other: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of `merged`, and the sums of their entries: contiguous reals of one dtype."""
    coords, other = packed_rows(coords), packed_rows(other)
    launch = _merger(coords._spec, other._spec, left._spec, right._spec)
    both, count, sums = launch(coords, other, left, right)
    count = count.item()
    return _first(both, count), _first(sums, count)


def pairings(keys: Tensor, ordered: Tensor) -> tuple[Tensor, Tensor]:
    """The two positions of every pair of equal numbers, where the second vector is sorted."""
    starts = FUNCTIONS["searchsorted"](ordered, keys)
    counts = FUNCTIONS["searchsorted"](ordered, keys, right=True) - starts
    firsts = FUNCTIONS["repeat_interleave"](counts)
    shifts = (starts + counts - counts.cumsum(0)).index_select(0, firsts)
    return firsts, shifts.add_(adopted(np.arange(len(firsts))))
