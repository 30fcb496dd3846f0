"""What the processor offers."""

from functools import cache


@cache
def get_cpu_capability() -> str:
    """The vector instructions that kernels use: "AVX512", "AVX2" or "DEFAULT"."""
    from rushlight.engine.language import jit

    return {64: "AVX512", 32: "AVX2"}.get(jit.host().vector_bytes, "DEFAULT")
