"""Questions about kinds of tensor that rushlight does not have. The answer is always no."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.ops.registry import attach, method

for _kind in (
    "ipu",
    "maia",
    "mkldnn",
    "mps",
    "mtia",
    "nested",
    "quantized",
    "vulkan",
    "xla",
    "xpu",
):
    attach(f"is_{_kind}", False)


@method
def is_pinned(input: Tensor, device: Any = None) -> bool:
    """Whether the memory is page-locked for an accelerator."""
    return False


@method
def pin_memory(input: Tensor, device: Any = None) -> Tensor:
    """A copy in page-locked memory, which needs an accelerator."""
    raise RuntimeError("pin_memory needs an accelerator, and none is in use")
