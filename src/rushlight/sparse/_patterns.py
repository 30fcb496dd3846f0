"""Checking, sorting and matching indices, which are int64 tensors with a column for each entry."""

from __future__ import annotations

import math

import numpy as np

from rushlight import backends
from rushlight.backends import Call
from rushlight.backends.arrays import Array, from_array, to_array
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape
from rushlight.core.spec import Spec
from rushlight.core.storage import OWNED
from rushlight.core.tensor import Tensor


def adopted(array: Array) -> Tensor:
    return from_array(array, OWNED)


def checked(name: str, coords: Array, shape: Shape) -> Array:
    if coords.size:
        highest = coords.view(np.uint64).max(1).tolist()  # a negative index reads as a huge one
        for dim, (index, size) in enumerate(zip(highest, shape, strict=True)):
            if index >= size:
                raise RuntimeError(
                    f"{name}: the sparse index {index - (index >> 63 << 64)} is out of range for "
                    f"dimension {dim}, of size {size}"
                )
    return coords


def keys_of(name: str, coords: Array, shape: Shape) -> Array:
    """A new array of integers that compare as the entries do: row-major positions, if those fit."""
    checked(name, coords, shape)
    if not coords.size:
        return np.zeros(coords.shape[1], np.int64)
    if math.prod(shape) >> 63:
        return np.unique(coords, axis=1, return_inverse=True)[1].reshape(-1).astype(np.int64)
    keys = coords[0].copy()
    for dim in range(1, len(shape)):
        keys *= shape[dim]
        keys += coords[dim]
    return keys


def is_increasing(keys: Array) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _sorted(keys: Array, limit: int) -> tuple[Array, Array]:
    """The keys, which may be overwritten, in order; and their stable ranking."""
    bits = (len(keys) - 1).bit_length()
    if len(keys) < 256 or limit.bit_length() + bits > 64:
        order = keys.argsort(kind="stable")
        return keys[order], order
    # Sorting numbers is several times as fast as ranking them, so each key carries its position.
    packed = keys.view(np.uint64)
    packed <<= bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = keys & ((1 << bits) - 1)
    packed >>= bits
    return keys, order


def runs(name: str, coords: Tensor, shape: Shape) -> tuple[Array, Array]:
    """The entries' numbers in sorted order, and which of those start a run of equal indices."""
    keys, order = _sorted(keys_of(name, to_array(coords), shape), math.prod(shape))
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return order, starts


def groups(name: str, coords: Tensor, shape: Shape) -> tuple[Tensor, int]:
    """For each entry, the rank of its index among the distinct ones; and how many those are."""
    order, starts = runs(name, coords, shape)
    ranks = np.empty_like(order)
    ranks[order] = starts.cumsum() - 1
    return adopted(ranks), int(np.count_nonzero(starts))


def same(coords: Tensor, other: Tensor) -> bool:
    if coords is other:
        return True
    if coords._spec.shape != other._spec.shape:
        return False
    a, b = to_array(coords), to_array(other)
    return bool((a[:, :16] == b[:, :16]).all() and (a == b).all())


def _joined(name: str, coords: Tensor, other: Tensor, shape: Shape) -> tuple[Array, Array]:
    both = np.concatenate([to_array(coords), to_array(other)], 1)
    return both, keys_of(name, both, shape)


def matches(name: str, wanted: Tensor, coalesced: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """The numbers of those wanted entries that the coalesced indices hold, and their places there."""
    split = wanted._spec.shape[1]
    keys = _joined(name, wanted, coalesced, shape)[1]
    sought, known = keys[:split], keys[split:]
    if not len(known):
        return adopted(known), adopted(known)
    if is_increasing(sought):
        places = known.searchsorted(sought)
    else:  # searches in order stay in the cache
        ordered, order = _sorted(sought.copy(), math.prod(shape))
        places = np.empty_like(order)
        places[order] = known.searchsorted(ordered)
    found = np.flatnonzero(known.take(places, mode="clip") == sought)
    return adopted(found), adopted(places[found])


@planner
def _merger(keys: Spec, split: int) -> Launch:
    return backends.plan("sparse.merge", Call("add", [keys, keys.fresh(shape=())], [keys]), split)


def merged(name: str, coords: Tensor, other: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Two lists of indices zipped into one, and the place there of each entry of both.

    If both are coalesced, so is the result.
    """
    both, keys = map(adopted, _joined(name, coords, other, shape))
    places, count = _merger(keys._spec, coords._spec.shape[1])(keys)
    return both.new_empty(len(shape), count.item()).index_copy_(1, places, both), places
