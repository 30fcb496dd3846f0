"""Ops that change a tensor's own shape or memory."""

from __future__ import annotations

from typing import Any

from rushlight import backends
from rushlight.core.devices import contiguous_format, memory_format
from rushlight.core.shapes import as_shape
from rushlight.core.spec import dense_strides
from rushlight.core.storage import OWNED
from rushlight.core.strides import order_of
from rushlight.core.tensor import Tensor, make, rebind
from rushlight.ops.registry import method


def _grow(tensor: Tensor, elements: int) -> None:
    """Move the storage to a larger block. Its other tensors follow, since they share the object."""
    storage, spec = tensor._storage, tensor._spec
    if storage.access != OWNED:
        raise RuntimeError(
            "resize_: this tensor's memory belongs to another object, and can't grow"
        )
    larger = backends.empty(spec.fresh(shape=[elements]))._storage
    kept = spec.fresh(shape=[storage.nbytes // spec.dtype.itemsize])
    make(kept, larger).copy_(make(kept, storage))
    previous = storage.owner  # freeing it may run code, so that must come last
    storage.owner, storage.address, storage.nbytes = larger.owner, larger.address, larger.nbytes
    del previous


@method
def resize_(input: Tensor, *size: Any, memory_format: memory_format = contiguous_format) -> Tensor:
    """Read the storage in a new shape, growing it if need be. New elements are uninitialised."""
    shape = as_shape("resize_", size)
    if shape == input._spec.shape and memory_format is contiguous_format:
        return input
    if input.requires_grad:
        raise RuntimeError("resize_: can't resize a tensor that requires gradients")
    spec = input._spec.viewed(shape, dense_strides(shape, order_of(memory_format, len(shape))))
    needed = input._offset + spec.numel
    if spec.numel and needed * spec.dtype.itemsize > input._storage.nbytes:
        _grow(input, needed)
    if input._storage.access == OWNED:
        input._storage.note_write()
    rebind(input, spec, input._storage, input._offset)
    return input
