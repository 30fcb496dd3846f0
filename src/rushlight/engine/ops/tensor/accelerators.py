"""Moving tensors to a GPU, and the host memory that a GPU can reach."""

from __future__ import annotations

from typing import Any

from rushlight.core.devices import CPU, as_device, defaults, strided
from rushlight.core.strides import like
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import routine
from rushlight.engine.dispatch.registry import attach, method
from rushlight.engine.ops.shape.reinterpreting import check_resolved
from rushlight.engine.runtime import tracing


@method
def cuda(
    input: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> Tensor:
    """The tensor on a CUDA device, by default the current one."""
    where = as_device(device, defaults.gpu)
    if where.type != "cuda":
        raise RuntimeError(f"cuda: expected a CUDA device, not {where}")
    return input.to(where, non_blocking=non_blocking, memory_format=memory_format)


@method
def is_pinned(input: Tensor, device: Any = None) -> bool:
    """Whether the memory is page-locked for an accelerator."""
    tracing.refuse("it asks whether a tensor is pinned")
    return input._spec.layout is strided and hasattr(input._storage.owner, "page_locked")


@method
def pin_memory(input: Tensor, device: Any = None) -> Tensor:
    """The tensor in page-locked memory, from which a GPU can copy while the host works on."""
    spec = input._spec
    if spec.device is not CPU or spec.layout is not strided:
        raise RuntimeError(f"pin_memory: expected a dense CPU tensor, not one on {spec.device}")
    return input if is_pinned(input) else routine("cuda", "memory.pinned")(like(spec)).copy_(input)


@method
def record_stream(input: Tensor, s: Any) -> None:
    """Keep the memory from being reused until the work that is queued on a stream has run."""
    if not input.is_cuda:
        raise NotImplementedError(f"record_stream: a tensor on {input.device} is on no stream")
    routine("cuda", "memory.share_with_stream")(input.untyped_storage().elements(), s.cupy_stream)


def _array_interface(input: Tensor) -> dict[str, Any]:
    spec = input._spec
    if spec.device.type != "cuda" or spec.layout is not strided:
        raise AttributeError(f"a tensor on {spec.device} has no __cuda_array_interface__")
    if input.requires_grad:
        raise RuntimeError("__cuda_array_interface__: this tensor requires grad; detach() it")
    check_resolved("__cuda_array_interface__", input)
    return routine("cuda", "arrays.interface")(input)


attach("__cuda_array_interface__", property(_array_interface))
