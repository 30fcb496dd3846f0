"""Sharing memory with NumPy, with Python's buffers, and through DLPack."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from operator import index
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU, as_device, strided
from rushlight.core.dtypes import as_dtype
from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED, Storage
from rushlight.core.tensor import Tensor, alias, make
from rushlight.engine.backend.arrays import Array, adopter, from_array, viewer
from rushlight.engine.dispatch.registry import export, function, method
from rushlight.engine.graph.recording import is_recorded
from rushlight.engine.ops.shape.copying import clone, convert
from rushlight.engine.ops.shape.reinterpreting import check_resolved
from rushlight.lazy import np

_DLPACK_KINDS = {"cpu": 1, "cuda": 2}


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor over the array's memory."""
    result: Tensor | None = adopter()(ndarray)
    if result is not None:
        return result
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(ndarray).__name__}")
    return from_array(ndarray)


export("from_numpy", from_numpy)  # unwrapped, since it takes no tensor


@planner
def _array_maker(spec: Spec) -> Launch:
    if spec.layout is not strided:
        raise TypeError("numpy: a sparse tensor is no array; call to_dense() first")
    if spec.device is not CPU:
        raise TypeError(f"numpy: a tensor on {spec.device} is not in main memory; call cpu() first")
    if spec.dtype is dtypes.bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16; call float() first")
    return viewer(spec)


@method(direct=True)
def numpy(input: Tensor, *, force: bool = False) -> Any:
    """An array over the tensor's memory. `force` first detaches it and moves it to the CPU.

    The storage can no longer grow, since the array would be left behind.
    """
    if force:
        input = input.detach().cpu().resolve_conj().resolve_neg()
    elif input._node is not None and is_recorded(input):
        raise RuntimeError("numpy: this tensor requires grad; use tensor.detach().numpy()")
    array, storage = _array_maker(input._spec)(input), input._storage
    if type(storage) is not Storage:
        check_resolved("numpy", input)
        storage = storage.origin
    if storage.access:
        storage.expose()
    else:
        storage.access = BORROWED  # which says as much, in less time
    return array


@method(direct=True)
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    array = numpy(input)
    return array if dtype is None and not copy else np.array(array, dtype, copy=copy)


@method(direct=True)
def __array_wrap__(
    input: Tensor, array: Any, context: Any = None, return_scalar: bool = False
) -> Tensor:
    array = np.asarray(array)
    return from_array(array.view(np.uint8) if array.dtype == bool else array)


def bytes_of(name: str, buffer: Any) -> Array:
    """A flat array of bytes over a buffer, which can't be resized or closed meanwhile."""
    try:
        return np.frombuffer(memoryview(buffer), np.uint8)
    except (TypeError, BufferError):
        raise ValueError(f"{name}: {type(buffer).__name__} offers no contiguous buffer") from None


@function
def frombuffer(
    buffer: Any,
    *,
    dtype: dtypes.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A vector over a buffer's memory: `count` elements, or all, after `offset` bytes."""
    memory, dtype = bytes_of("frombuffer", buffer), as_dtype(dtype)
    count, offset = index(count), index(offset)
    length = len(memory) - offset if count < 0 else count * dtype.itemsize
    if offset < 0 or length <= 0 or offset + length > len(memory) or length % dtype.itemsize:
        raise ValueError(
            f"frombuffer: a buffer of {len(memory)} bytes does not hold "
            f"{'a whole, positive number of' if count <= 0 else count} {dtype} elements "
            f"after an offset of {offset}"
        )
    storage = from_array(memory[offset : offset + length])._storage
    return make(Spec(dtype, [length // dtype.itemsize]), storage).requires_grad_(requires_grad)


@cache
def _dlpack() -> Any:
    return import_module("rushlight.engine.backend.dlpack")


@method(direct=True)
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    where = input._spec.device
    if where.type not in _DLPACK_KINDS:
        raise ValueError(f"DLPack has no name for the device {where}")
    return _DLPACK_KINDS[where.type], where.index or 0


@method(direct=True)
def __dlpack__(
    input: Tensor,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    spec = input._spec
    if input.requires_grad:
        raise BufferError("DLPack: this tensor requires grad; export tensor.detach()")
    if spec.layout is not strided or spec.device.type not in _DLPACK_KINDS:
        raise BufferError(f"DLPack: can't export a {spec.layout} tensor on {spec.device}")
    check_resolved("DLPack", input, BufferError)
    if spec.device is CPU and stream == -1:
        stream = None
    elsewhere = dl_device is not None and tuple(dl_device) != __dlpack_device__(input)
    if elsewhere or (spec.device is CPU and stream is not None):
        raise BufferError(f"DLPack: can't export to stream {stream} of device {dl_device}")
    if min(spec.strides, default=0) < 0:  # some consumers abort on these
        if copy is False:
            raise BufferError(
                "DLPack: a tensor with negative strides can only be exported as a copy"
            )
        input = convert(input, spec.dtype, copy=True)
    return _dlpack().export(input, max_version, copy, stream)


@function
def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule over the tensor's memory, which can be consumed once."""
    return __dlpack__(alias(tensor))


@function
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a DLPack capsule, or of an object that can make one."""
    shared: Tensor = _dlpack().adopt(ext_tensor)
    where = as_device(device, shared._spec.device)
    if copy is False and where is not shared._spec.device:
        raise ValueError(f"from_dlpack: moving to {where} takes a copy, but copy=False")
    return convert(clone(shared) if copy else shared, shared._spec.dtype, where)
