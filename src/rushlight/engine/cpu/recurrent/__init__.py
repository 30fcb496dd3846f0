"""Recurrent layers on a CPU.

Every tensor is contiguous; one that a cell has no use for is never touched.
"""
