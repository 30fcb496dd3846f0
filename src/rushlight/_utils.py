"""What pickles call. Saved files name these functions, so their names and arguments are fixed."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from rushlight._private_functions import _element_size as _element_size
from rushlight._private_functions import _flatten_dense_tensors as _flatten_dense_tensors
from rushlight._private_functions import (
    _get_available_device_type as _get_available_device_type,
)
from rushlight._private_functions import _get_device_module as _get_device_module
from rushlight._private_functions import _take_tensors as _take_tensors
from rushlight._private_functions import _unflatten_dense_tensors as _unflatten_dense_tensors
from rushlight._quantized_tensor import QuantizedTensor
from rushlight.core import dtypes
from rushlight.core.devices import META, as_device, sparse_coo, strided
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.backend.arrays import to_array
from rushlight.engine.ops.creation import from_data
from rushlight.engine.ops.tensor.pickling import _set_obj_state as _set_obj_state
from rushlight.engine.ops.tensor.pickling import (
    rebuild_compressed_tensor as rebuild_compressed_tensor,
)
from rushlight.engine.ops.tensor.pickling import rebuild_sparse_tensor as rebuild_sparse_tensor
from rushlight.engine.ops.tensor.pickling import rebuild_tensor as rebuild_tensor
from rushlight.engine.ops.tensor.storages import StorageBase
from rushlight.lazy import np

# PyTorch's files call what follows. Their arguments may come from a hostile file, so each is checked.

UNSWAPPED = "_is_big_endian"  # marks loaded bytes whose element size is not yet known


def swap_bytes(storage: Any, dtype: dtypes.dtype) -> None:
    """Reverse the bytes of each number in a storage."""
    memory, width = storage.untyped().elements(), dtype.element.bytes
    if not memory.is_meta:
        on_cpu = memory.cpu()
        to_array(on_cpu)[: len(memory) // width * width].view(f"u{width}").byteswap(inplace=True)
        memory.copy_(on_cpu)


def _expect(value: Any, cls: Any, what: str) -> Any:
    if not isinstance(value, cls):
        raise TypeError(f"a saved tensor can't have {type(value).__name__} as its {what}")
    return value


def _spec(dtype: Any, size: Any, stride: Any, device: Any) -> Spec:
    numbers = (*_expect(size, (tuple, list), "size"), *_expect(stride, (tuple, list), "stride"))
    if len(size) != len(stride) or len(size) > MAX_DIMS:
        raise ValueError(f"a saved tensor has {len(size)} sizes and {len(stride)} strides")
    for number in numbers:
        if type(number) is not int or not 0 <= number < 1 << 63:
            raise ValueError("a saved tensor's sizes and strides must be integers from 0 to 2**63")
    return Spec(_expect(dtype, dtypes.dtype, "dtype"), size, stride, device)


def _leaf(tensor: Tensor, requires_grad: Any) -> Tensor:
    return tensor.requires_grad_() if _expect(requires_grad, int, "requires_grad") else tensor


def _resolved(storage: Any, dtype: dtypes.dtype, metadata: Any) -> Any:
    """A copy of the memory with PyTorch's lazy conjugation and negation applied, made once."""
    wanted = [flag for flag in ("conj", "neg") if _expect(metadata, dict, "metadata").get(flag)]
    key, copies = (dtype, *wanted), vars(storage).setdefault("_resolved", {})
    if key not in copies:
        values = storage.over(storage._storage, dtype, storage.device).elements()
        for flag in wanted:
            values = getattr(values, flag)()
        copies[key] = values._storage
    return copies[key]


def _rebuild_tensor_v3(
    storage: Any,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: Any,
    dtype: dtypes.dtype,
    metadata: Any = None,
) -> Tensor:
    spec = _spec(dtype, size, stride, _expect(storage, StorageBase, "storage").device)
    if type(storage_offset) is not int or not 0 <= storage_offset < 1 << 63:
        raise ValueError("a saved tensor's offset must be an integer from 0 to 2**63")
    elements = storage._storage.nbytes // dtype.itemsize
    if spec.numel and storage_offset + spec.last >= elements:
        raise RuntimeError(
            f"a saved tensor of size {list(size)}, strides {list(stride)} and offset "
            f"{storage_offset} reaches outside its storage of {elements} elements"
        )
    if vars(storage).pop(UNSWAPPED, False):
        swap_bytes(storage, dtype)
    memory = storage._storage if metadata is None else _resolved(storage, dtype, metadata)
    return _leaf(make(spec, memory, min(storage_offset, elements)), requires_grad)


def _rebuild_tensor_v2(
    storage: Any,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: Any,
    metadata: Any = None,
) -> Tensor:
    dtype = _expect(storage, StorageBase, "storage").dtype
    return _rebuild_tensor_v3(
        storage, storage_offset, size, stride, requires_grad, backward_hooks, dtype, metadata
    )


def _rebuild_tensor(
    storage: Any, storage_offset: int, size: Sequence[int], stride: Sequence[int]
) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


def _rebuild_qtensor(
    storage: Any,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    quantizer_params: Any,
    requires_grad: bool,
    backward_hooks: Any,
) -> QuantizedTensor:
    levels = _rebuild_tensor(storage, storage_offset, size, stride)
    return QuantizedTensor(levels, *_expect(quantizer_params, tuple, "quantizer"))


def _rebuild_meta_tensor_no_storage(
    dtype: dtypes.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool
) -> Tensor:
    spec = _spec(dtype, size, stride, META)
    return _leaf(make(spec, Storage(None, 0, spec.nbytes)), requires_grad)


def _rebuild_sparse_tensor(layout: Any, data: Any) -> Tensor:
    if _expect(layout, type(sparse_coo), "layout") is not sparse_coo:
        return _rebuild_compressed(layout, *_expect(data, tuple, "parts"))
    indices, values, size, *coalesced = _expect(data, tuple, "parts")
    if _expect(indices, Tensor, "indices").dtype is not dtypes.int64:
        raise TypeError(f"a saved tensor can't have indices of {indices.dtype}")
    _spec(dtypes.uint8, [0] * len(size), size, META)  # a sparse size may overflow a dense one
    is_coalesced = any(_expect(flag, (bool, type(None)), "is_coalesced") for flag in coalesced)
    entries = _expect(values, Tensor, "values").detach()
    return rebuild_sparse_tensor(None, indices, entries, size, is_coalesced, values.requires_grad)


def _rebuild_compressed(layout: Any, starts: Any, places: Any, values: Any, size: Any) -> Tensor:
    _spec(dtypes.uint8, [0] * len(size), size, META)
    indices = [_expect(each, Tensor, "indices") for each in (starts, places)]
    entries = _expect(values, Tensor, "values").detach()
    return rebuild_compressed_tensor(
        None, layout, indices[0], indices[1], entries, size, values.requires_grad
    )


def _as_class(tensor: Any, cls: Any, requires_grad: Any) -> Tensor:
    if not issubclass(_expect(cls, type, "class"), Tensor):
        raise TypeError(f"a saved tensor can't have the class {cls.__name__}")
    if _expect(tensor, Tensor, "data").layout is not strided:
        return _leaf(tensor._as_class(cls), requires_grad)
    return _leaf(make(tensor._spec, tensor._storage, tensor._offset, cls), requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    parameter = import_module("rushlight.nn.parameter").Parameter  # `nn` loads lazily
    return _as_class(data, parameter, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any
) -> Tensor:
    parameter = _rebuild_parameter(data, requires_grad, backward_hooks)
    _set_obj_state(parameter, state)
    return parameter


def _rebuild_from_type_v2(func: Any, new_type: type[Tensor], args: Any, state: Any) -> Tensor:
    plain = _expect(func(*args), Tensor, "data")
    tensor = _as_class(plain, new_type, plain.requires_grad)
    _set_obj_state(tensor, state)
    return tensor


def _rebuild_from_type(func: Any, new_type: type[Tensor], args: Any, attributes: Any) -> Tensor:
    tensor = _rebuild_from_type_v2(func, new_type, args, None)
    vars(tensor).update(attributes)
    return tensor


def _rebuild_device_tensor_from_cpu_tensor(
    data: Any, dtype: dtypes.dtype, device: Any, requires_grad: bool
) -> Tensor:
    """How a tensor is saved from a device that has no storages, such as XLA's."""
    if not isinstance(data, Tensor):
        data = from_data.tensor(_expect(data, np.ndarray, "data"), device="cpu")
    moved = data.detach().to(as_device(device), _expect(dtype, dtypes.dtype, "dtype"))
    return _leaf(moved, requires_grad)


_rebuild_device_tensor_from_numpy = _rebuild_xla_tensor = _rebuild_device_tensor_from_cpu_tensor
