"""Tensors from Python and NumPy data."""

from __future__ import annotations

from typing import Any

from rushlight.backends.arrays import from_array
from rushlight.core import dtypes
from rushlight.core.devices import CPU, as_device, defaults
from rushlight.core.dtypes import as_dtype
from rushlight.core.tensor import Tensor, alias
from rushlight.lazy import np
from rushlight.ops.copying import convert
from rushlight.ops.registry import function, method
from rushlight.ops.sequences import read_sequence


def _shareable(array: Any) -> Any:
    """The array itself if a tensor can lie over its memory, otherwise a copy of which that holds."""
    dtypes.from_numpy(array.dtype)
    whole = not any(stride % array.itemsize for stride in array.strides)
    if array.dtype.isnative and array.flags.aligned and whole:
        return array
    return array.astype(array.dtype.newbyteorder("="))


@function(direct=True)
def tensor(
    data: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, array, tensor or nested sequence of them."""
    if isinstance(data, Tensor):
        result = as_tensor(alias(data), dtype, device).clone()
    elif isinstance(data, np.ndarray):
        result = as_tensor(data, dtype, device).clone()
    else:
        result = read_sequence(data, dtype and as_dtype(dtype))
        result = convert(result, result.dtype, as_device(device))
    return result.requires_grad_() if requires_grad else result


@function(direct=True)
def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history wherever that is possible."""
    if isinstance(data, np.ndarray):
        data = from_array(_shareable(data))
    elif not isinstance(data, Tensor):
        return tensor(data, dtype=dtype, device=device)
    where = data.device if device is None and defaults.device is CPU else as_device(device)
    return convert(data, as_dtype(dtype, data.dtype), where)


@method
def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """As `tensor`, with this tensor's dtype and device unless others are given."""
    return tensor(
        data,
        dtype=dtype or input._spec.dtype,
        device=input._spec.device if device is None else device,
        requires_grad=requires_grad,
        pin_memory=pin_memory,
    )
