"""Layers for quantized models."""
