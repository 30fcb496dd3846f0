"""What programs permit matrix products on CUDA to do, and the routine that obeys them."""

from typing import Any

allow_tf32 = False
allow_fp16_accumulation = False
allow_fp16_reduced_precision_reduction = True
allow_bf16_reduced_precision_reduction = True
fp32_precision = "none"


def product(*arguments: Any) -> Any:
    """See `blas.product`. Programs import this module for its settings, so it must load quickly."""
    from rushlight.backends.cuda import blas

    return blas.product(*arguments)
