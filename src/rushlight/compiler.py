"""Hints for a compiler, and questions about it. `compat/probed.py` has the names."""
