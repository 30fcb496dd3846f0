"""Layers of the op seam, which change or watch the ops that run inside a block."""
