"""Scaled dot-product attention on a CPU."""
