"""Copies out of a flipped view, which need no loop of their own on a GPU."""

from rushlight.engine.cuda.map import copy

__all__ = ["copy"]
