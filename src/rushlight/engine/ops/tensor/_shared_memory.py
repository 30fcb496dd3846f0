"""Moves storages to shared memory, and makes `multiprocessing` pass them by handle."""

from __future__ import annotations

import ctypes
import sys
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import CPU, strided
from rushlight.core.spec import Spec
from rushlight.core.storage import BORROWED, Storage
from rushlight.core.tensor import Tensor, make
from rushlight.engine.cpu.shared_memory import Segment, allocate
from rushlight.engine.interception.overrides import new_leaf
from rushlight.engine.ops.tensor.storages import StorageBase, TypedStorage, UntypedStorage

_READ_AND_WRITE = 6  # rights to a mapping, on Windows


def is_shared(block: StorageBase) -> bool:
    return isinstance(block._storage.owner, Segment)


def share(block: StorageBase) -> None:
    """Copy the bytes to a segment. Every tensor over them follows."""
    if block.device is not CPU:
        raise RuntimeError(f"share_memory_: memory on the {block.device} device can't be shared")
    if is_shared(block):
        return
    source = block._storage.current_memory()
    segment, address = allocate(source.nbytes)
    ctypes.memmove(address, source.address, source.nbytes)
    if not is_shared(block):  # each queue sends on a thread of its own, and one may have won
        block._storage.move(segment, address, source.nbytes, BORROWED)


def ticket_for(handle: int) -> Any:
    """What to pickle, so that another process can `detach` a copy of the handle from it."""
    if sys.platform != "win32":
        return reduction.DupFd(handle)
    child = get_spawning_popen()
    return reduction.DupHandle(handle, _READ_AND_WRITE, child and child.pid)


def _reduce_segment(segment: Segment) -> tuple[Any, ...]:
    if (child := get_spawning_popen()) is not None:  # it may inherit the handle only later
        vars(child).setdefault("_segments", []).append(segment)
    facts = segment.nbytes, segment.identity, segment.size_class
    return _rebuild_segment, (ticket_for(segment.handle), *facts)


def _rebuild_segment(ticket: Any, *facts: Any) -> Segment:
    try:
        handle = ticket.detach()
    except (EOFError, OSError) as error:
        error.add_note("A process that sends a tensor must live until it has been received.")
        raise
    return Segment.adopt(handle, *facts)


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
    if spec.device is not CPU or spec.layout is not strided or tensor.is_conj() or tensor.is_neg():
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
    return new_leaf(tensor, requires_grad)


def register(cls: type[Tensor]) -> None:
    """Pass instances of the class, and of the subclasses that it has so far, in shared memory."""
    ForkingPickler.register(cls, _reduce_tensor)
    for subclass in cls.__subclasses__():
        register(subclass)


ForkingPickler.register(Segment, _reduce_segment)
ForkingPickler.register(TypedStorage, _reduce_storage)
ForkingPickler.register(UntypedStorage, _reduce_storage)
register(Tensor)
