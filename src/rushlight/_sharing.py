"""Moves storages to shared memory, and makes `multiprocessing` pass them by descriptor."""

from __future__ import annotations

import ctypes
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

from rushlight.backends.cpu.segments import Segment, anonymous_file
from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED, Storage
from rushlight.core.tensor import Tensor, make
from rushlight.ops.storages import StorageBase, TypedStorage, UntypedStorage


def is_shared(block: StorageBase) -> bool:
    return isinstance(block._storage.owner, Segment)


def share(block: StorageBase) -> None:
    """Copy the bytes to a segment. Every tensor over them follows."""
    if block.device is not CPU:
        raise RuntimeError(f"share_memory_: memory on the {block.device} device can't be shared")
    if is_shared(block):
        return
    storage = block._storage
    segment = Segment.adopt(anonymous_file(storage.nbytes or 1))
    ctypes.memmove(segment.address, storage.address, storage.nbytes)
    storage.move(segment, segment.address, storage.nbytes, BORROWED)


def _reduce_segment(segment: Segment) -> tuple[Any, ...]:
    if (child := get_spawning_popen()) is not None:  # it inherits the descriptor only later
        vars(child).setdefault("_segments", []).append(segment)
    return _rebuild_segment, (DupFd(segment.descriptor),)


def _rebuild_segment(handle: Any) -> Segment:
    try:
        return Segment.adopt(handle.detach())
    except (EOFError, ConnectionError, FileNotFoundError) as error:
        error.add_note("A process that sends a tensor must live until it has been received.")
        raise


def _reduce_storage(block: StorageBase) -> tuple[Any, ...]:
    if block.device is not CPU:
        return block.__reduce__()
    share(block)
    storage = block._storage
    span = storage.address - storage.owner.address, storage.nbytes
    return _rebuild_storage, (type(block), block.dtype, storage.owner, *span)


def _rebuild_storage(
    cls: type[StorageBase], dtype: dtypes.dtype, segment: Segment, start: int, nbytes: int
) -> StorageBase:
    return cls.over(Storage(segment, segment.address + start, nbytes, BORROWED), dtype)


def check_sendable(tensor: Tensor) -> None:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "autograd can't follow a tensor into another process, and this one was computed by "
            f"{type(tensor.grad_fn).__name__}; detach() it first"
        )


def _reduce_tensor(tensor: Tensor) -> Any:
    check_sendable(tensor)
    spec = tensor._spec
    if spec.device is not CPU or spec.layout is not strided:
        return tensor.__reduce_ex__(4)
    layout = spec.dtype, spec.shape, spec.strides, tensor._offset
    arguments = type(tensor), tensor.untyped_storage(), *layout, tensor.requires_grad
    return rebuild_tensor, arguments, tensor.__getstate__()


def rebuild_tensor(
    cls: type[Tensor],
    block: StorageBase,
    dtype: dtypes.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    requires_grad: bool,
) -> Tensor:
    tensor = make(Spec(dtype, shape, strides), block._storage, offset, cls)
    return tensor.requires_grad_(requires_grad)


def register(cls: type[Tensor]) -> None:
    """Pass instances of the class, and of the subclasses that it has so far, in shared memory."""
    ForkingPickler.register(cls, _reduce_tensor)
    for subclass in cls.__subclasses__():
        register(subclass)


ForkingPickler.register(Segment, _reduce_segment)
ForkingPickler.register(TypedStorage, _reduce_storage)
ForkingPickler.register(UntypedStorage, _reduce_storage)
register(Tensor)
