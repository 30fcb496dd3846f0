"""Small functions that PyTorch keeps private, but that libraries call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.devices import CPU, device
from rushlight.core.tensor import Tensor
from rushlight.engine.interception import layers


def _assert_async(input: Tensor, assert_msg: str = "an asserted tensor is zero") -> None:
    """Raise RuntimeError if the tensor's one element is zero. This waits for its device."""
    if not input.is_meta and not input:
        raise RuntimeError(assert_msg)


def _shape_as_tensor(input: Tensor) -> Tensor:
    """The sizes, on the CPU."""
    return rushlight.tensor(input.shape, dtype=dtypes.int64, device=CPU)


def _softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype
) -> Tensor:
    """The gradient of a softmax's input."""
    weighted = grad_output * output
    return (weighted - output * weighted.sum(dim, keepdim=True)).to(input_dtype)


def _int_mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices of int8, in int32."""
    if input.dtype not in (dtypes.int8, dtypes.uint8) or mat2.dtype is not dtypes.int8:
        raise RuntimeError(f"_int_mm takes int8 matrices, not {input.dtype} and {mat2.dtype}")
    return input.int().mm(mat2.int())


def _get_accelerator() -> device:
    """The kind of accelerator, or else the CPU."""
    return rushlight.accelerator.current_accelerator() or CPU


def _get_available_device_type() -> str | None:
    """The kind of accelerator, if there is one."""
    return "cuda" if rushlight.cuda.is_available() else None


def _get_device_module(device_type: str) -> Any:
    return rushlight.get_device_module(device_type)


def _get_default_device() -> str:
    """The kind of device of the default tensor type, which `set_default_device` does not change."""
    return "cpu"


def _is_alias_of(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors lie over one storage."""
    if first.numel() and not first.is_meta:  # `.data` has a twin of the storage
        return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    return first._storage is second._storage


def _has_compatible_shallow_copy_type(input: Tensor, other: Tensor) -> bool:
    """Whether `input.data = other` is allowed."""
    return (input.layout, input.is_meta) == (other.layout, other.is_meta)


def _is_torch_function_mode_enabled() -> bool:
    return any(rank == layers.MODES for rank, _ in layers.thread.stack)


def _element_size(dtype: dtypes.dtype) -> int:
    return dtype.itemsize


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """All the elements in one vector. A lone contiguous tensor is not copied."""
    rows = [each.contiguous().view(-1) for each in tensors]
    return rows[0] if len(rows) == 1 else rushlight.cat(rows)


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views of a vector, in the shapes of the tensors that it was flattened from."""
    views, start = [], 0
    for each in tensors:
        views.append(flat.narrow(0, start, each.numel()).view(each.shape))
        start += each.numel()
    return tuple(views)


def _take_tensors(tensors: Iterable[Tensor], size_limit: int) -> Iterator[list[Tensor]]:
    """Batches of dense tensors of one type, each within `size_limit` bytes if it can be."""
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        batch, used = filling.get(tensor.type(), ([], 0))
        if used and used + tensor.nbytes > size_limit:
            yield batch
            batch, used = [], 0
        batch.append(tensor)
        filling[tensor.type()] = batch, used + tensor.nbytes
    for batch, _ in filling.values():
        yield batch
