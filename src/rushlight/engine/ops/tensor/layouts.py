"""The doors from strided tensors to `rushlight.sparse`, which loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.devices import sparse_csc, sparse_csr, strided
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import (
    attach,
    attribute,
    export,
    function,
    method,
    sparse_form,
)


@function
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse tensor with `values[k]` at `indices[:, k]`. The indices are always checked."""
    if pin_memory:
        raise RuntimeError("sparse_coo_tensor: pin_memory=True needs an accelerator")
    result: Tensor = sparse_form("construct")(indices, values, size, dtype, device, is_coalesced)
    return result.requires_grad_() if requires_grad else result


@function
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    layout: Any = None,
    **options: Any,
) -> Tensor:
    """A tensor of the layout `sparse_csr` or `sparse_csc`. The indices' ranges are always checked.

    It takes `dtype`, `device`, `requires_grad` and `check_invariants`, which also checks their order.
    """
    construct = sparse_form("construct compressed")
    return construct(layout, compressed_indices, plain_indices, values, size, **options)


@function
def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """A sparse matrix whose row i has the entries from `crow_indices[i]` to `crow_indices[i + 1]`."""
    return _compressed(sparse_csr, crow_indices, col_indices, values, size, **options)


@function
def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """A sparse matrix whose column j has the entries from `ccol_indices[j]` to `ccol_indices[j + 1]`."""
    return _compressed(sparse_csc, ccol_indices, row_indices, values, size, **options)


def _compressed(own: Any, *parts: Any, layout: Any = None, **options: Any) -> Tensor:
    if layout not in (None, own):
        raise RuntimeError(f"the layout of a {own} tensor can't be {layout}")
    return sparse_compressed_tensor(*parts, layout=own, **options)


@method
def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: Any = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The non-zero elements, or slices over all but the first `sparse_dim` dimensions."""
    return sparse_form("to_sparse")(
        input, sparse_dim, layout=layout, blocksize=blocksize, dense_dim=dense_dim
    )


@method
def to_sparse_coo(input: Tensor) -> Tensor:
    """The tensor in the layout `sparse_coo`."""
    return to_sparse(input)


@method
def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The tensor in the layout `sparse_csr`. Dimensions before its matrices' are a batch."""
    return to_sparse(input, layout=sparse_csr, dense_dim=dense_dim)


@method
def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The tensor in the layout `sparse_csc`. Dimensions before its matrices' are a batch."""
    return to_sparse(input, layout=sparse_csc, dense_dim=dense_dim)


@method
def to_dense(input: Tensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    """The tensor in the strided layout."""
    if input.layout is not strided:
        return input.to_dense(dtype, masked_grad=masked_grad)
    return input if dtype is None else input.to(dtype)


@method
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor of the elements at the indices that `mask` stores."""
    return sparse_form("sparse_mask")(input, mask)


@method
def sparse_dim(input: Tensor) -> int:
    """The number of dimensions that are addressed by stored indices."""
    return 0 if input.layout is strided else input.sparse_dim()


@method
def dense_dim(input: Tensor) -> int:
    """The number of dimensions that are stored in full."""
    return input._spec.ndim if input.layout is strided else input.dense_dim()


@attribute
def is_sparse_csr(input: Tensor) -> bool:
    """Whether the layout is `sparse_csr`."""
    return input._spec.layout is sparse_csr


@function(aliases="dsmm")
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An old name of `mm`."""
    return input.mm(mat2)


def _of_sparse(name: str, input: Tensor) -> Any:
    """Sparse tensors override these methods, and come here only by `Tensor.name(input)`."""
    if input.layout is strided:
        raise NotImplementedError(f"{name} needs a sparse tensor, but this one is strided")
    return getattr(input, name)()


@method
def coalesce(input: Tensor) -> Tensor:
    """A sparse tensor with its indices sorted, and the values of repeated ones summed."""
    return _of_sparse("coalesce", input)


@method
def is_coalesced(input: Tensor) -> bool:
    """Whether a sparse tensor's indices are known to be sorted and distinct."""
    return _of_sparse("is_coalesced", input)


@method
def indices(input: Tensor) -> Tensor:
    """A coalesced sparse tensor's indices, a column for each entry."""
    return _of_sparse("indices", input)


@method
def values(input: Tensor) -> Tensor:
    """A coalesced sparse tensor's values, with their history."""
    return _of_sparse("values", input)


@method
def crow_indices(input: Tensor) -> Tensor:
    """Where each row of a `sparse_csr` tensor starts among the entries, and where the last ends."""
    return _of_sparse("crow_indices", input)


@method
def col_indices(input: Tensor) -> Tensor:
    """The column of each entry of a `sparse_csr` tensor."""
    return _of_sparse("col_indices", input)


@method
def ccol_indices(input: Tensor) -> Tensor:
    """Where each column of a `sparse_csc` tensor starts among the entries, and where the last ends."""
    return _of_sparse("ccol_indices", input)


@method
def row_indices(input: Tensor) -> Tensor:
    """The row of each entry of a `sparse_csc` tensor."""
    return _of_sparse("row_indices", input)


@method
def _indices(input: Tensor) -> Tensor:
    """A sparse tensor's indices as they are stored."""
    return _of_sparse("_indices", input)


@method
def _values(input: Tensor) -> Tensor:
    """A sparse tensor's values as they are stored, with no history."""
    return _of_sparse("_values", input)


@method
def _nnz(input: Tensor) -> int:
    """The number of entries that a sparse tensor stores."""
    return _of_sparse("_nnz", input)


def _refusing(layout: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> Tensor:
        """Raises, since there are no layouts of blocks."""
        raise NotImplementedError(f"the layout torch.{layout} is not supported; use sparse_csr")

    return refuse


for _layout in ("sparse_bsr", "sparse_bsc"):
    export(f"{_layout}_tensor", _refusing(_layout))
    attach(f"to_{_layout}", _refusing(_layout))
