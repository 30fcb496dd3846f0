"""`func.rearrange` under its former name."""

from rushlight.func import rearrange

__all__ = ["rearrange"]
