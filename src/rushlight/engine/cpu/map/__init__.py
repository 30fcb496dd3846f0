"""Pointwise formulas and copies."""
