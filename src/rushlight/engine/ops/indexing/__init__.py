"""Reads and writes through indices and masks."""
