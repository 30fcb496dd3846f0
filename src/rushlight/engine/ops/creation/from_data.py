"""Tensors from Python and NumPy data."""

from __future__ import annotations

from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU, as_device, defaults
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.tensor import Tensor, alias
from rushlight.engine.backend.arrays import Array, adopter, from_array, is_on_gpu, list_reader
from rushlight.engine.dispatch.registry import export, method
from rushlight.engine.ops.creation.sequences import as_list, is_sequence, read_sequence, unwrapped
from rushlight.engine.ops.shape.copying import clone, convert
from rushlight.engine.ops.tensor.interop import from_dlpack, frombuffer
from rushlight.engine.ops.tensor.storages import StorageBase
from rushlight.lazy import np


def _shareable(array: Array) -> Array:
    """The array itself if a tensor can lie over its memory, otherwise a copy of which that holds."""
    dtypes.from_numpy(array.dtype)
    if array.dtype.isnative and not any(stride % array.itemsize for stride in array.strides):
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _over_array(array: Array) -> Tensor:
    try:
        return from_array(array)
    except ValueError:
        return from_array(_shareable(array))


def _copy_of(data: Any, dtype: dtypes.dtype | None) -> Tensor:
    """For data that the native reader declined. The result is on the device of the data."""
    is_foreign = type(data) is not list and not isinstance(data, Tensor)
    data = from_array(data) if is_foreign and is_on_gpu(data) else unwrapped(data)
    if isinstance(data, StorageBase):
        data = data.elements()
    elif isinstance(data, np.ndarray):
        data = _over_array(data)
    if isinstance(data, Tensor):
        detached = data if data._node is None else data.detach()
        return convert(detached, as_dtype(dtype, data._spec.dtype), copy=True)
    if type(data) not in (list, tuple) and is_sequence(type(data)):
        data = as_list(data)
        result: Tensor | None = list_reader(dtype)(data)
        if result is not None:
            return result
    return read_sequence(data, None if dtype is None else as_dtype(dtype))


def _placed(input: Tensor, dtype: dtypes.dtype | None, device: Any) -> Tensor:
    spec = input._spec
    where = spec.device if device is None and defaults.device is CPU else as_device(device)
    if where is spec.device and (dtype is None or dtype is spec.dtype):
        return input
    return convert(input, as_dtype(dtype, spec.dtype), where)


def tensor(
    data: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, array, tensor or nested sequence of them."""
    if pin_memory:
        return tensor(data, dtype=dtype, device=device).pin_memory().requires_grad_(requires_grad)
    result: Tensor | None = list_reader(dtype)(data)
    if result is None:
        result = _placed(_copy_of(data, dtype), None, device)
    elif (defaults.device if device is None else as_device(device)) is not CPU:
        result = _placed(result, None, device)
    return result.requires_grad_(requires_grad) if requires_grad else result


@planner
def _sharer(cls: type) -> Launch | None:
    """From an array of this class to a tensor over its memory; None if it is no array."""
    if issubclass(cls, (Tensor, list)) or not issubclass(cls, np.ndarray):
        return None
    return adopter() if cls is np.ndarray else from_array


def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history wherever that is possible."""
    if share := _sharer(type(data)):
        try:
            shared: Tensor = share(data)
        except ValueError:
            shared = from_array(_shareable(data))
        is_placed = dtype is None and device is None and defaults.device is CPU
        return shared if is_placed else _placed(shared, dtype, device)
    if isinstance(data, Tensor):
        return _placed(data, dtype, device)
    if type(data) is not list and is_on_gpu(data):
        return _placed(from_array(data), dtype, device)
    return tensor(data, dtype=dtype, device=device)


def _shared_with(obj: Any, dtype: dtypes.dtype | None) -> Tensor | None:
    """A tensor over the object's own memory, if it has any to offer."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.ndarray):
        return from_array(obj) if _shareable(obj) is obj else None
    if isinstance(obj, StorageBase):
        return obj.elements()
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj)
    if is_on_gpu(obj):
        return from_array(obj)
    try:
        memoryview(obj)
    except TypeError:
        return None
    return None if isinstance(obj, np.generic) else frombuffer(obj, dtype=as_dtype(dtype))


def asarray(
    obj: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """As `as_tensor`, but it also takes buffers and DLPack, and `copy` demands or forbids a copy."""
    shared = _shared_with(obj, dtype)
    result = (
        tensor(obj, dtype=dtype, device=device)
        if shared is None
        else _placed(shared, dtype, device)
    )
    if copy is False and result is not shared:
        problem = RuntimeError if isinstance(obj, np.generic) else ValueError
        raise problem(
            f"asarray: copy=False, but this {type(obj).__name__} can't share its memory with a "
            f"{result.dtype} tensor on {result.device}"
        )
    if copy and result is shared:
        result = clone(result)
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else alias(result)


# Unwrapped: on small data the wrapper would cost as much as the conversion.
export("tensor", tensor)
export("as_tensor", as_tensor)
export("asarray", asarray)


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
