"""Hints for a compiler, and questions about it. `compat/probed.py` has the names."""

from rushlight.exports import extend

extend(__name__)
