"""Questions about kinds of tensor that rushlight does not have. The answer is always no."""

from __future__ import annotations

from rushlight.engine.dispatch.registry import attach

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
    attach(f"is_{_kind}", property(lambda input: False, doc="Always false."))
