"""Quantization: `ao.quantization.quantize_dynamic`, and the layers that it makes."""
