"""Tensors in memory that other processes can map."""

from __future__ import annotations

from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import method


@method
def share_memory_(input: Tensor) -> Tensor:
    """Move the storage to shared memory, so that other processes see writes to it."""
    from rushlight.engine.ops.tensor import _shared_memory

    if input._spec.device.type != "cuda":
        _shared_memory.share(input.untyped_storage())
        _shared_memory.register(type(input))
    return input


@method
def is_shared(input: Tensor) -> bool:
    """Whether the storage is in shared memory."""
    from rushlight.engine.ops.tensor import _shared_memory

    if input._spec.device is not CPU:
        return input._spec.device.type == "cuda"
    return _shared_memory.is_shared(input.untyped_storage())
