"""Layers whose weights are integers."""
