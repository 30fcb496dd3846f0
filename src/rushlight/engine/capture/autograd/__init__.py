"""Backward passes through the results of a compiled call."""
