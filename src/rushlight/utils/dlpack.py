"""Sharing memory with other array libraries."""

from rushlight.engine.ops.tensor.interop import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
