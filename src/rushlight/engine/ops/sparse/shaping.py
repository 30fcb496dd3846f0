"""Transposing, selecting from and joining sparse tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.shapes import Shape, as_shape, wrap_dim, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph.recording import record
from rushlight.engine.ops.sparse.entries import build, labelled, parts, permuted_backward
from rushlight.engine.ops.sparse.patterns import adopted, pairings
from rushlight.engine.ops.sparse.tensor import (
    SparseBase,
    SparseTensor,
    assemble,
    handles,
    unsupported,
    writer,
)


def _replaced(shape: Shape, dim: int, *sizes: int) -> Shape:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def _permuted(name: str, input: SparseTensor, order: Sequence[int], label: str) -> Tensor:
    coords, entries, sparse_dim = input._coords, input._entries, len(input._sparse_shape)
    leading = list(order[:sparse_dim])
    if max(leading, default=-1) >= sparse_dim:
        raise unsupported(name, "exchanging a sparse dimension with a dense one")
    unmoved = leading == sorted(leading)
    coords = adopted(to_array(coords).take(leading, 0))
    if len(order) > sparse_dim + 1:
        entries = entries.permute(0, *(dim - sparse_dim + 1 for dim in order[sparse_dim:]))
    shape = tuple(input._spec.shape[dim] for dim in order)
    result = assemble(coords, entries.clone(), shape, input._coalesced and unmoved)
    return record(result, labelled(permuted_backward, label), (input,), tuple(order))


@handles("permute")
def permute(input: SparseTensor, *order: Any, dims: Any = None) -> Tensor:
    listed = as_shape("permute", order if dims is None else [dims])
    if len(listed) != input.ndim:
        raise RuntimeError(f"permute: {list(listed)} is no order of {input._spec}'s dimensions")
    return _permuted("permute", input, wrap_dims("permute", listed, input.ndim), "PermuteBackward0")


def _swapped(name: str, input: SparseTensor, dim0: int, dim1: int) -> Tensor:
    a, b = wrap_dim(name, dim0, input.ndim), wrap_dim(name, dim1, input.ndim)
    order = [b if dim == a else a if dim == b else dim for dim in range(input.ndim)]
    return _permuted(name, input, order, f"{name.title()}Backward0")


@handles("transpose swapaxes")
def transpose(input: SparseTensor, dim0: int, dim1: int) -> Tensor:
    return _swapped("transpose", input, dim0, dim1)


@handles("t")
def t(input: SparseTensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but got {input._spec}")
    return _swapped("t", input, 0, -1)


handles("T")(lambda input: permute(input, *reversed(range(input.ndim))))
handles("mT")(lambda input: transpose(input, -2, -1))
handles("t_")(writer("t_", t))
handles("transpose_")(writer("transpose_", transpose))


@handles("unsqueeze")
def unsqueeze(input: SparseTensor, dim: int) -> Tensor:
    dim, shape = wrap_dim("unsqueeze", dim, input.ndim + 1), input._spec.shape
    coords, values, _ = parts(input)
    if dim <= len(coords):
        coords = adopted(np.insert(to_array(coords), dim, 0, 0))
    else:
        values = values.unsqueeze(dim - len(coords) + 1)
    shape = (*shape[:dim], 1, *shape[dim:])
    return build(coords, values.clone(), shape, False, "UnsqueezeBackward0")


def _dimension(name: str, input: SparseTensor, dim: int) -> tuple[int, int]:
    if not input.ndim:
        raise IndexError(f"{name}: the tensor has no dimensions")
    dim = wrap_dim(name, dim, input.ndim)
    return dim, input._spec.shape[dim]


@handles("select")
def select(input: SparseTensor, dim: int, index: int) -> Tensor:
    (dim, size), index = _dimension("select", input, dim), as_int(index)
    if not -size <= index < size:
        raise IndexError(
            f"select: index {index} is out of range for dimension {dim} of size {size}"
        )
    coords, values, coalesced = parts(input)
    shape = _replaced(input._spec.shape, dim)
    if dim >= len(coords):
        values = values.select(dim - len(coords) + 1, index).clone()
        return build(coords, values, shape, coalesced, "SelectBackward0")
    array = to_array(coords)
    kept = np.flatnonzero(array[dim] == index % size)
    values = values.index_select(0, adopted(kept))
    if len(coords) == 1:
        return values.sum(0, dtype=values.dtype)
    coords = adopted(np.delete(array.take(kept, 1), dim, 0))
    return build(coords, values, shape, coalesced or len(kept) < 2, "SelectBackward0")


@handles("__getitem__", cls=SparseBase)
def _getitem(input: SparseBase, key: Any) -> Tensor:
    keys = list(key) if isinstance(key, tuple) else [key]
    unnamed = input.ndim - sum(each is not None and each is not ... for each in keys)
    if unnamed < 0:
        raise IndexError(f"too many indices for {input._spec}")
    result: Tensor = input
    dim = 0
    for each in keys:
        if each is ...:
            dim, unnamed = dim + unnamed, 0
        elif each is None:
            result, dim = result.unsqueeze(dim), dim + 1
        elif isinstance(each, slice) and each == slice(None):
            dim += 1
        elif _is_integer(each):
            result = result.select(dim, int(each))
        else:
            raise unsupported("indexing a sparse tensor", "more than integers, None, ... and :")
    return result


def _is_integer(key: Any) -> bool:
    if isinstance(key, Tensor):
        return not key.ndim and key.dtype in (dtypes.int32, dtypes.int64)
    return isinstance(key, (int, np.integer)) and not isinstance(key, bool)


@handles("unbind")
def unbind(input: SparseTensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, at) for at in range(_dimension("unbind", input, dim)[1]))


@handles("__iter__")
def _iterate(input: SparseTensor) -> Iterator[Tensor]:
    return (select(input, 0, at) for at in range(len(input)))


@handles("index_select")
def index_select(input: SparseTensor, dim: int, index: Tensor) -> Tensor:
    dim, size = _dimension("index_select", input, dim)
    if index._spec.ndim != 1 or index.dtype not in (dtypes.int32, dtypes.int64):
        raise IndexError(f"index_select: the index must be a vector of integers, not {index._spec}")
    coords, values, coalesced = parts(input)
    shape = _replaced(input._spec.shape, dim, len(index))
    if dim >= len(coords):
        values = values.index_select(dim - len(coords) + 1, index)
        return build(coords, values, shape, coalesced, "IndexSelectBackward0")
    if len(stray := index[(index < -size) | (index >= size)]):
        raise IndexError(f"index_select: index {int(stray[0])} is out of range for the size {size}")
    wanted = index.long() % (size or 1)
    if coalesced and not dim:
        places, kept = pairings(wanted, coords[0])
    else:
        wanted, order = wanted.sort(stable=True)
        kept, places = pairings(coords[dim], wanted)
        places = order.index_select(0, places)
    coords = coords.index_select(1, kept)
    coords[dim] = places
    return build(coords, values.index_select(0, kept), shape, False, "IndexSelectBackward0")


@handles("narrow_copy")
def narrow_copy(input: SparseTensor, dim: int, start: int, length: int) -> Tensor:
    dim, size = _dimension("narrow_copy", input, dim)
    if start < 0 or length < 0 or start + length > size:
        raise RuntimeError(f"narrow_copy: {length} places from {start} exceed the size {size}")
    coords, values, coalesced = parts(input)
    if dim >= len(coords):
        values = values.narrow_copy(dim - len(coords) + 1, start, length)
    else:
        array = to_array(coords)
        kept = np.flatnonzero((array[dim] >= start) & (array[dim] < start + length))
        array = array.take(kept, 1)
        array[dim] -= start
        coords, values = adopted(array), values.index_select(0, adopted(kept))
    shape = _replaced(input._spec.shape, dim, length)
    return build(coords, values, shape, coalesced, "NarrowCopyBackward0")


def _joined(name: str, tensors: Sequence[Any], dim: int) -> Tensor:
    if not all(isinstance(each, SparseTensor) for each in tensors):
        raise unsupported(name, "joining sparse and strided tensors")
    first = tensors[0]
    dim, sparse_dim = _dimension(name, first, dim)[0], first.sparse_dim()
    if (
        len({(_replaced(each._spec.shape, dim), each.ndim, each.sparse_dim()) for each in tensors})
        > 1
    ):
        listed = [(each._spec, each.sparse_dim()) for each in tensors]
        raise RuntimeError(f"{name}: sparse shapes and sparse_dim() don't fit together: {listed}")
    total, start = sum(each.shape[dim] for each in tensors), 0
    all_coords, all_values = [], []
    for each in tensors:
        coords, values, _ = parts(each)
        if dim < sparse_dim:
            coords = coords.clone()
            coords[dim] += start
        else:
            inner = dim - sparse_dim + 1
            padded = values.new_zeros(_replaced(values._spec.shape, inner, total))
            padded.narrow(inner, start, each.shape[dim]).copy_(values)
            values = padded
        all_coords.append(coords)
        all_values.append(values)
        start += each.shape[dim]
    coords, values = FUNCTIONS["cat"](all_coords, 1), FUNCTIONS["cat"](all_values)
    shape = _replaced(first._spec.shape, dim, total)
    return build(coords, values, shape, False, f"{name.title()}Backward0")


@handles("cat", mixed=True)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _joined("cat", tensors, dim)


@handles("stack", mixed=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _joined("stack", [each.unsqueeze(dim) for each in tensors], dim)


@handles("vstack", mixed=True)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([each.unsqueeze(0) if each.ndim == 1 else each for each in tensors])


@handles("hstack", mixed=True)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(tensors, int(tensors[0].ndim > 1))
