"""Making tensors of the layouts `sparse_csr` and `sparse_csc`, and converting to and from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import devices, dtypes
from rushlight.core.devices import sparse_coo, sparse_csc, sparse_csr, strided
from rushlight.core.shapes import Shape, as_shape
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend.arrays import Array, to_array
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.records import OPS
from rushlight.engine.ops.sparse.conversions import to_coo
from rushlight.engine.ops.sparse.entries import (
    STORED_ONLY,
    coalesce,
    is_tracked,
    labelled,
    passed_on,
    values_at,
)
from rushlight.engine.ops.sparse.patterns import adopted, keys_of
from rushlight.engine.ops.sparse.tensor import (
    CompressedTensor,
    SparseTensor,
    assemble,
    assemble_compressed,
    unsupported,
)


def _line_dims(layout: devices.layout, batch_dim: int) -> tuple[int, int]:
    """The dimension that counts the lines, and the one that runs along each."""
    return (batch_dim, batch_dim + 1) if layout is sparse_csr else (batch_dim + 1, batch_dim)


def line_lengths(input: CompressedTensor) -> Array:
    """How many entries each line has. Users can write to the starts, so these are checked."""
    starts, count = to_array(input._starts), input._places._spec.shape[-1]
    lengths = np.diff(starts)
    in_range = starts.min(initial=0) >= 0 and lengths.min(initial=0) >= 0
    if not in_range or starts[..., 0].any() or (starts[..., -1] != count).any():
        raise RuntimeError(
            f"the compressed indices of a {input.layout} tensor must run from 0 to its number of "
            f"entries, {count}, and never fall"
        )
    return lengths


def coords_of(input: CompressedTensor) -> Tensor:
    """The entries' indices as the coordinate layout has them, in their stored order."""
    lengths, batch_dim = line_lengths(input), input._batch_dim
    across, along = _line_dims(input.layout, batch_dim)
    coords = np.empty((batch_dim + 2, input._places._spec.numel), np.int64)
    if coords.size:
        grid = np.indices(lengths.shape).reshape(batch_dim + 1, -1)
        for dim, numbers in zip((*range(batch_dim), across), grid, strict=True):
            coords[dim] = np.repeat(numbers, lengths.reshape(-1))
        coords[along] = to_array(input._places).reshape(-1)
    return adopted(coords)


def as_coo(input: Any) -> Any:
    """A compressed tensor in the coordinate layout, over the same values. Others pass through."""
    if not isinstance(input, CompressedTensor):
        return input
    entries = alias(input._entries.flatten(0, input._batch_dim))
    coalesced = input._coalesced and input.layout is sparse_csr
    result = assemble(coords_of(input), entries, input._spec.shape, coalesced)
    return record(result, labelled(passed_on, "ToSparseBackward1"), (input,))


def compress(
    input: SparseTensor,
    layout: devices.layout,
    index_dtype: dtypes.dtype = dtypes.int64,
    label: str = "ToSparseBackward1",
) -> CompressedTensor:
    """From the coordinate layout. Sparse dimensions before the last two become the batch."""
    shape, batch_dim = input._spec.shape, input.sparse_dim() - 2
    if batch_dim < 0:
        raise RuntimeError(f"{layout} needs 2 sparse dimensions, but {input._spec} has fewer")
    batch, (across, along) = shape[:batch_dim], _line_dims(layout, batch_dim)
    by_lines = input.detach() if layout is sparse_csr else input.detach().transpose(across, along)
    ordered = coalesce(by_lines)  # type: ignore[arg-type]
    lines = (*batch, shape[across])
    numbers = to_array(keys_of("to_sparse", ordered._coords[:-1], lines))
    starts = np.zeros((*batch, shape[across] + 1), np.int64)
    np.bincount(numbers, minlength=math.prod(lines)).reshape(lines).cumsum(-1, out=starts[..., 1:])
    count = int(starts.max(initial=0))
    if (starts[..., -1] != count).any():
        raise RuntimeError(f"every matrix of a {layout} batch needs the same number of entries")
    places = ordered._coords[-1].to(index_dtype, copy=True).view(*batch, count)
    entries = ordered._entries.unflatten(0, (*batch, count))
    result = assemble_compressed(
        layout, adopted(starts).to(index_dtype), places, entries, shape, True
    )
    if input._node is not None:
        record(result, labelled(passed_on, label), (input,))
    return result


def canonical(input: CompressedTensor) -> CompressedTensor:
    """With each line's places sorted and distinct."""
    return input if input._coalesced else compress(as_coo(input), input.layout, input._places.dtype)


def _to_sparse(
    input: Tensor, sparse_dim: int | None, *, layout: Any, blocksize: Any, dense_dim: int | None
) -> Tensor:
    if layout not in (None, sparse_coo, sparse_csr, sparse_csc):
        raise unsupported("to_sparse", f"the layout {layout}")
    if blocksize is not None:
        raise unsupported("to_sparse", "a blocksize")
    if isinstance(input, CompressedTensor) and dense_dim not in (None, input.dense_dim()):
        raise unsupported("to_sparse", "changing the dense_dim() of a sparse tensor")
    if layout in (None, sparse_coo):
        if isinstance(input, CompressedTensor):
            return to_coo(as_coo(input), sparse_dim, None).clone()
        return to_coo(input, sparse_dim, dense_dim)
    if sparse_dim is not None:
        raise TypeError(f"to_sparse: the layout {layout} takes no sparse_dim")
    if input.layout is layout:
        return input
    if isinstance(input, CompressedTensor):
        return compress(as_coo(input), layout, input._places.dtype)
    return compress(to_coo(input, None, dense_dim), layout)


OPS["to_sparse"].sparse = _to_sparse


def _built_backward(grad: Tensor, needs: Needs, built: CompressedTensor) -> tuple[Tensor]:
    values = values_at(as_coo(grad), coords_of(built), grad._spec.shape)
    return (values.reshape(built._entries._spec.shape),)


STORED_ONLY.add(_built_backward)


def with_values(model: CompressedTensor, values: Tensor, label: str) -> CompressedTensor:
    """A tensor over the model's own indices, whose gradient flows to `values`."""
    result = model._over(model._pattern, alias(values))
    if is_tracked(values):
        record(result, labelled(_built_backward, label), (values,), result.detach())
    return result


@rule("ValuesBackward0")
def _values_backward(grad: Tensor, needs: Needs, model: CompressedTensor) -> tuple[Tensor]:
    if canonical(model)._nnz() < model._nnz():
        # The gradient has one number for each place, however many entries share it.
        raise unsupported("values", f"the gradient of a {model.layout} tensor whose indices repeat")
    return (with_values(model, grad, "SparseCompressedTensorBackward0"),)


def values_of(input: CompressedTensor) -> Tensor:
    """The values as they are stored, with their history."""
    if not is_tracked(input):
        return input._entries
    return record(alias(input._entries), _values_backward, (input,), input.detach())


def _read_indices(name: str, given: Any, device: devices.device) -> Tensor:
    indices: Tensor = FUNCTIONS["as_tensor"](given, device=device)
    if isinstance(given, (list, tuple)) and not indices.numel():
        indices = indices.long()
    if indices.dtype not in (dtypes.int32, dtypes.int64) or indices.layout is not strided:
        raise RuntimeError(
            f"{name}: indices must be strided, and int32 or int64; not {indices._spec}"
        )
    return indices


def _smallest_shape(layout: devices.layout, starts: Tensor, places: Tensor, dense: Shape) -> Shape:
    longest = np.diff(to_array(starts)).max(initial=0)
    lines, along = starts.shape[-1] - 1, int(max(to_array(places).max(initial=-1) + 1, longest))
    return (
        *starts.shape[:-1],
        *((lines, along) if layout is sparse_csr else (along, lines)),
        *dense,
    )


def _is_ordered(name: str, tensor: CompressedTensor) -> bool:
    """Check the indices' ranges, and say whether the places rise within every line."""
    line_lengths(tensor)
    places, starts = to_array(tensor._places), to_array(tensor._starts)
    size = tensor._spec.shape[_line_dims(tensor.layout, tensor._batch_dim)[1]]
    if not places.size:
        return True
    for place in (int(places.min()), int(places.max())):
        if not 0 <= place < size:
            raise RuntimeError(
                f"{name}: the sparse index {place} is out of range for the size {size}"
            )
    rises = np.empty((*places.shape[:-1], places.shape[-1] + 1), bool)
    np.greater(places[..., 1:], places[..., :-1], out=rises[..., 1:-1])
    np.put_along_axis(rises, starts, True, -1)  # a line's first entry follows nothing
    return bool(rises.all())


def construct(
    layout: Any,
    starts: Any,
    places: Any,
    values: Any,
    size: Sequence[int] | None,
    *,
    dtype: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    if layout not in (sparse_csr, sparse_csc):
        raise unsupported("sparse_compressed_tensor", f"the layout {layout}")
    name = f"{str(layout).removeprefix('torch.')}_tensor"
    if pin_memory:
        raise RuntimeError(f"{name}: pin_memory=True needs an accelerator")
    values = FUNCTIONS["as_tensor"](values, dtype=dtype, device=device)
    if values.layout is not strided:
        raise unsupported(name, "sparse values")
    starts, places = (_read_indices(name, each, values.device) for each in (starts, places))
    described = f"indices {starts._spec} and {places._spec}, and values {values._spec}"
    batch, dense = starts._spec.shape[:-1], values._spec.shape[places.ndim :]
    fit = starts.ndim == places.ndim > 0 and starts.shape[-1] and places.shape[:-1] == batch
    if not fit or starts.dtype is not places.dtype or values.shape[: places.ndim] != places.shape:
        raise RuntimeError(f"{name}: the {described} don't fit together")
    shape = (
        _smallest_shape(layout, starts, places, dense) if size is None else as_shape(name, [size])
    )
    if (
        shape != (*batch, *shape[len(batch) : len(batch) + 2], *dense)
        or len(shape) != len(batch) + 2 + len(dense)
        or shape[_line_dims(layout, len(batch))[0]] != starts.shape[-1] - 1
    ):
        raise RuntimeError(f"{name}: the size {list(shape)} does not fit the {described}")
    model = assemble_compressed(layout, starts, places, values, shape, False)
    model._coalesced = model.is_meta or _is_ordered(name, model)
    if check_invariants and not model._coalesced:
        raise RuntimeError(f"{name}: indices repeat or are unsorted within a row or a column")
    result = with_values(model, values, "SparseCompressedTensorBackward0")
    return result.requires_grad_() if requires_grad else result


OPS["construct compressed"].sparse = construct
