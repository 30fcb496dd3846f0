"""Settings for cuDNN, which does convolutions and 16-bit attention on a GPU."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from rushlight import backends
from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.engine.cuda import runtime
from rushlight.engine.cuda.cudnn import library, settings

enabled = True
deterministic = False
allow_tf32 = True
fp32_precision = "none"
conv = SimpleNamespace(fp32_precision="none")
# These are only remembered: cuDNN's heuristics choose each engine, and it runs no recurrent layer.
benchmark = False
benchmark_limit: int | None = None
depthwise_kernel = "auto"
rnn = SimpleNamespace(fp32_precision="none")


def _flags() -> tuple[bool, bool, bool]:
    """The narrowest `fp32_precision` that is set may forbid TF32, and so may `allow_tf32`."""
    precision = fp32_precision if conv.fp32_precision == "none" else conv.fp32_precision
    if precision == "none":
        precision = backends.fp32_precision
    return bool(enabled), bool(allow_tf32) and precision != "ieee", bool(deterministic)


settings.read_flags = _flags


def is_available() -> bool:
    """Whether there is a GPU, and a cuDNN that rushlight can call."""
    return runtime.device_count() > 0 and library.frontend() is not None


def version() -> int | None:
    """cuDNN's version, such as 91900 for 9.19, or None if it is not available."""
    return library.frontend().backend_version() if is_available() else None


def is_acceptable(tensor: Tensor) -> bool:
    """Whether cuDNN would be asked to convolve this tensor."""
    is_float = tensor.dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32)
    return bool(enabled) and tensor.is_cuda and is_float and is_available()


@contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
    depthwise_kernel: str = "auto",
) -> Iterator[None]:
    """Make all of these settings for the length of a block."""
    chosen: dict[str, Any] = {
        "enabled": enabled,
        "benchmark": benchmark,
        "benchmark_limit": benchmark_limit,
        "deterministic": deterministic,
        "allow_tf32": allow_tf32,
        "fp32_precision": fp32_precision,
        "depthwise_kernel": depthwise_kernel,
    }
    own = vars(sys.modules[__name__])
    before = {name: own[name] for name in chosen}
    own.update(chosen)
    try:
        yield
    finally:
        own.update(before)
