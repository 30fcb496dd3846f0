"""Sharing memory with other array libraries."""

from rushlight.ops.interop import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
