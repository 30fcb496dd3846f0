"""Kernels: scalar maths that every device shares, and each device's loops."""
