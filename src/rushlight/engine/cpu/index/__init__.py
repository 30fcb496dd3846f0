"""Reads and writes through index tensors."""
