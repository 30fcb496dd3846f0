"""Tensors in memory that other processes can map."""

from __future__ import annotations

from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import method


@method
def share_memory_(input: Tensor) -> Tensor:
    """Move the storage to shared memory, so that other processes see writes to it."""
    from rushlight import _sharing

    if input._spec.device.type != "cuda":
        _sharing.share(input.untyped_storage())
        _sharing.register(type(input))
    return input


@method
def is_shared(input: Tensor) -> bool:
    """Whether the storage is in shared memory."""
    from rushlight import _sharing

    if input._spec.device is not CPU:
        return input._spec.device.type == "cuda"
    return _sharing.is_shared(input.untyped_storage())
