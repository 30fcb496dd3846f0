"""Making sparse tensors, and converting them to and from strided ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.devices import META, sparse_coo
from rushlight.core.plans import Launch, planner
from rushlight.core.shapes import Shape, Size, as_shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.graph.nodes import Needs, rule
from rushlight.engine.graph.recording import record
from rushlight.engine.interception.records import OPS
from rushlight.engine.ops.creation.creating import read_size
from rushlight.engine.ops.shape.copying import filler
from rushlight.engine.ops.sparse.entries import build, coalesce, reads_stored_only, sparse_mask
from rushlight.engine.ops.sparse.patterns import is_increasing, keys_of
from rushlight.engine.ops.sparse.tensor import (
    SparseBase,
    SparseTensor,
    assemble,
    handles,
    unsupported,
)

_NAME = "sparse_coo_tensor"


def blank(shape: Shape, like: Tensor, sparse_dim: int | None = None) -> SparseTensor:
    """A sparse tensor with no entries, of the dtype and device of a strided one."""
    sparse_dim = len(shape) if sparse_dim is None else sparse_dim
    coords = like.new_empty(sparse_dim, 0, dtype=dtypes.int64)
    return assemble(coords, like.new_empty(0, *shape[sparse_dim:]), shape, True)


def construct(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    as_tensor = FUNCTIONS["as_tensor"]
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError(f"{_NAME}: expected indices and values, or a size alone")
        shape = as_shape(_NAME, [size if indices is None else indices])
        return blank(shape, as_tensor([], dtype=dtype, device=device))
    values = as_tensor(values, dtype=dtype, device=device)
    coords = as_tensor(indices, dtype=dtypes.int64, device=values.device)
    if values.is_sparse or coords.is_sparse:
        raise unsupported(_NAME, "sparse indices or values")
    values = values if values._spec.ndim else values.unsqueeze(0)
    if coords._spec.ndim != 2 or coords._spec.shape[1] != values._spec.shape[0]:
        raise RuntimeError(
            f"{_NAME}: the indices must be a matrix with a column for each value, but they are "
            f"{coords._spec} and the values are {values._spec}"
        )
    (sparse_dim, count), dense_shape = coords._spec.shape, values._spec.shape[1:]
    if size is None:
        highest = to_array(coords).max(1, initial=-1).tolist()
        size = (*(index + 1 for index in highest), *dense_shape)
    shape = as_shape(_NAME, [size])
    if len(shape) < sparse_dim or shape[sparse_dim:] != dense_shape or min(shape, default=0) < 0:
        raise RuntimeError(
            f"{_NAME}: the size {list(shape)} does not fit indices {coords._spec} and values "
            f"{values._spec}"
        )
    if values._spec.device is not META:
        keys = keys_of(_NAME, coords, shape[:sparse_dim])
        if is_coalesced and not is_increasing(to_array(keys)):
            raise RuntimeError(f"{_NAME}: is_coalesced is set, but indices repeat or are unsorted")
    coalesced = count < 2 if is_coalesced is None else is_coalesced
    own = alias(values) if values._node is None else values
    return build(alias(coords), own, shape, coalesced, shares=True)


OPS["construct"].sparse = construct


def legacy(name: str, dtype: dtypes.dtype, *args: Any, size: Any = None) -> SparseTensor:
    """`sparse.FloatTensor(indices, values, size)` or `sparse.FloatTensor(*sizes)`."""
    if not (args and isinstance(args[0], Tensor)):
        return construct(None, None, as_shape(name, args or [size or (0,)]), dtype)
    if not 2 <= len(args) <= 3 - (size is not None) or not isinstance(args[:2][-1], Tensor):
        raise TypeError(f"{name}: expected sizes, or tensors of indices and values and a size")
    if args[0].dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: the indices must be int64, not {args[0].dtype}")
    return construct(args[0], args[1], args[2] if args[2:] else size)


@handles("new")
def _new(input: SparseTensor, *args: Any, size: Any = None) -> SparseTensor:
    return legacy("new", input.dtype, *args, size=size)


def _made(shape: Shape, model: Tensor | None, sparse_dim: int | None, **options: Any) -> Tensor:
    layout = options.pop("layout", None) or getattr(model, "layout", sparse_coo)
    requires_grad = options.pop("requires_grad", False)
    if options.get("out") is not None:
        raise unsupported("a sparse factory", "out=")
    if options.pop("memory_format", None) not in (None, devices.preserve_format):
        raise unsupported("a sparse factory", "memory_format")
    if model is not None:
        options["dtype"] = options.get("dtype") or model.dtype
        options["device"] = options.get("device") or model.device
    if layout not in (sparse_coo, devices.sparse_csr, devices.sparse_csc):
        return FUNCTIONS["zeros"](shape, layout=layout, requires_grad=requires_grad, **options)
    zeros = blank(shape, FUNCTIONS["empty"](0, **options), sparse_dim)
    return zeros.to_sparse(layout=layout).requires_grad_(requires_grad)


@handles("zeros empty", mixed=True)
def _zeros(*size: Any, **options: Any) -> Tensor:
    return _made(read_size("zeros", size, options), None, None, **options)


@handles("zeros_like empty_like", mixed=True, cls=SparseBase)
def _zeros_like(input: Tensor, **options: Any) -> Tensor:
    sparse_dim = input.ndim - input.dense_dim()  # a compressed tensor's batch counts too
    return _made(input._spec.shape, input, sparse_dim or None, **options)


@handles("new_zeros new_empty", mixed=True, cls=SparseBase)
def _new_zeros(input: Tensor, *size: Any, **options: Any) -> Tensor:
    return _made(read_size("new_zeros", size, options), input, None, **options)


@rule("ToSparseBackward1")
def _to_sparse_backward(grad: Tensor, needs: Needs) -> tuple[Tensor]:
    return (grad.to_dense(),)


def to_coo(input: Tensor, sparse_dim: int | None, dense_dim: int | None) -> SparseTensor:
    """From a strided tensor, or one in the coordinate layout already."""
    spec = input._spec
    if dense_dim is not None:
        sparse_dim = spec.ndim - dense_dim
    if isinstance(input, SparseTensor):
        if sparse_dim not in (None, input.sparse_dim()):
            raise unsupported("to_sparse", "changing the sparse_dim() of a sparse tensor")
        return input
    sparse_dim = spec.ndim if sparse_dim is None else sparse_dim
    if not min(spec.ndim, 1) <= sparse_dim <= spec.ndim:
        raise RuntimeError(f"to_sparse: {spec} can't have {sparse_dim} sparse dimensions")
    source = alias(input)
    kept = source != 0
    if sparse_dim < spec.ndim:
        kept = kept.flatten(sparse_dim).any(-1)
    result = assemble(kept.nonzero().t().contiguous(), source[kept], spec.shape, True)
    if input._node is not None:
        record(result, _to_sparse_backward, (input,))
    return result


@rule("ToDenseBackward0")
def _to_dense_backward(grad: Tensor, needs: Needs, mask: SparseTensor | None) -> tuple[Tensor]:
    if mask is None or reads_stored_only(needs[0]):
        return (grad,)
    return (sparse_mask(grad, coalesce(mask)),)


@planner
def _strided(spec: Spec) -> Spec:
    return spec.fresh()


@planner
def _zeros_for(spec: Spec, entries: Spec) -> Launch:
    """Fills a strided tensor in which the sparse dimensions are flattened into one."""
    places = Size(spec.shape[: spec.ndim - entries.ndim + 1]).numel()
    return filler(spec.fresh(shape=(places, *entries.shape[1:])), bool, False)


@handles("to_dense")
def to_dense(input: SparseTensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    if dtype is not None:
        raise unsupported("to_dense", "a dtype for a sparse tensor")
    entries = input._entries
    zeros = _zeros_for(input._spec, entries._spec)(False)
    if entries._spec.numel:
        zeros.index_add_(0, keys_of("to_dense", input._coords, input._sparse_shape), entries)
    result = make(_strided(input._spec), zeros._storage)
    if input._node is None:
        return result
    return record(
        result, _to_dense_backward, (input,), None if masked_grad is False else input.detach()
    )
