"""The doors from strided tensors to `rushlight.sparse`, which loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
def to_dense(input: Tensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    """The tensor in the strided layout."""
    if input.is_sparse:
        return input.to_dense(dtype, masked_grad=masked_grad)
    return input if dtype is None else input.to(dtype)


@method
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor of the elements at the indices that `mask` stores."""
    return sparse_form("sparse_mask")(input, mask)


@method
def sparse_dim(input: Tensor) -> int:
    """The number of dimensions that are addressed by stored indices."""
    return input.sparse_dim() if input.is_sparse else 0


@method
def dense_dim(input: Tensor) -> int:
    """The number of dimensions that are stored in full."""
    return input._spec.ndim - input.sparse_dim()


@attribute
def is_sparse_csr(input: Tensor) -> bool:
    """False, since there is no such layout here."""
    return False


@function(aliases="dsmm")
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An old name of `mm`."""
    return input.mm(mat2)


def _of_sparse(name: str, input: Tensor) -> Any:
    """Sparse tensors override these methods, and come here only by `Tensor.name(input)`."""
    if not input.is_sparse:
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
        """Raises, since `sparse_coo` is the only sparse layout."""
        raise NotImplementedError(f"the layout torch.{layout} is not supported; use sparse_coo")

    return refuse


for _layout in ("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"):
    export(f"{_layout}_tensor", _refusing(_layout))
    attach(f"to_{_layout}", _refusing(_layout))
