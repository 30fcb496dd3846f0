"""The CUDA backend. Programs make its settings here, whether or not they have a GPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rushlight.engine.cuda import matmul_settings
from rushlight.engine.cuda.cudnn.settings import attention as _attention

matmul = matmul_settings


def _switch(kind: str) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    return lambda enabled: _attention.update({kind: enabled}), lambda: _attention[kind]


# These say whether attention on a GPU may use cuDNN. The composed route always may serve.
enable_flash_sdp, flash_sdp_enabled = _switch("flash")
enable_math_sdp, math_sdp_enabled = _switch("math")
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _switch("mem_efficient")
enable_cudnn_sdp, cudnn_sdp_enabled = _switch("cudnn")


@contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    """Make the four choices of attention algorithm for the length of a block."""
    before = _attention.copy()
    chosen = enable_flash, enable_math, enable_mem_efficient, enable_cudnn
    _attention.update(zip(before, chosen, strict=True))
    try:
        yield
    finally:
        _attention.update(before)


def is_built() -> bool:
    """Whether CuPy, on which the CUDA backend runs, is installed."""
    return "cupy" in sys.modules or find_spec("cupy") is not None


def is_flash_attention_available() -> bool:
    """Whether the FlashAttention library is in use."""
    return False
