"""The older spelling of `ao.nn.quantized.dynamic`."""

from rushlight.ao.nn.quantized.dynamic import Linear

__all__ = ["Linear"]
