"""Checks that Python would do the same again, and repeats its effects."""
